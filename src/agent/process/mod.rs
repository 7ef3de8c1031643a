//! Starts a command as an account, on pipes or a terminal, within its confinement.

mod control;
mod modes;
mod terminal;

use std::collections::BTreeMap;
use std::io;
use std::os::fd::OwnedFd;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::Command;

use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::unix::pipe;
use tokio_util::sync::CancellationToken;

pub use self::control::{Control, Exit};
use super::account::{Account, agent_is_root};
use super::child;
use super::sandbox::{Sandbox, Unavailable};
use crate::policy::Confinement;
use crate::ssh::session::Terminal;

/// Where programs are looked for.
pub const SYSTEM_PATH: &str = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin";

#[derive(Clone, Debug)]
pub struct Launch {
    pub account: Account,
    pub argv: Vec<String>,
    /// Start a shell as a login shell: its name gets a leading dash.
    pub login: bool,
    /// The caller's allowed variables, on top of the minimal set.
    pub env: BTreeMap<String, String>,
    pub terminal: Option<Terminal>,
    pub confinement: Confinement,
}

pub struct Process {
    /// Dropping it gives the command end of file. A terminal has none.
    pub stdin: Box<dyn AsyncWrite + Send + Unpin>,
    /// Dropping it gives the command SIGPIPE. A terminal hangs up once both of its ends are dropped.
    pub stdout: Box<dyn AsyncRead + Send + Unpin>,
    /// None on a terminal.
    pub stderr: Option<Box<dyn AsyncRead + Send + Unpin>>,
    pub control: Control,
    pub exit: Exit,
}

#[derive(Debug, thiserror::Error)]
pub enum StartError {
    #[error("the program {0:?} was not found on this host")]
    NotFound(String),
    #[error("the program {program:?} cannot be run: {cause}")]
    NotRunnable { program: String, cause: io::Error },
    #[error(transparent)]
    Unconfined(#[from] Unavailable),
    #[error("the command was not started, because the host could not {step}: {cause}")]
    SetUp { step: String, cause: io::Error },
    #[error("the command was not started: {0}")]
    System(#[from] io::Error),
}

pub async fn start(launch: Launch) -> Result<Process, StartError> {
    tokio::task::spawn_blocking(move || start_blocking(&launch)).await.map_err(io::Error::other)?
}

fn start_blocking(launch: &Launch) -> Result<Process, StartError> {
    let (program, arguments) = launch.argv.split_first().ok_or_else(|| StartError::NotFound(String::new()))?;
    let Sandbox { limits, props } = Sandbox::prepare(&launch.confinement, &launch.account)?;

    let mut command = Command::new(program);
    command.args(arguments);
    if launch.login {
        command.arg0(format!("-{}", program.rsplit('/').next().unwrap_or(program)));
    }
    set_environment(&mut command, launch, props.temporary_folder());
    let ended = CancellationToken::new();
    let streams = match &launch.terminal {
        Some(terminal) => terminal.attach(&mut command, &launch.account, ended.clone())?,
        None => attach_pipes(&mut command, &launch.account)?,
    };
    let report = child::prepare(&mut command, &launch.account, launch.terminal.is_some(), limits)?;

    let child = tokio::process::Command::from(command).spawn().map_err(|cause| match report.failed_step() {
        Some(step) => StartError::SetUp { step, cause },
        None if cause.kind() == io::ErrorKind::NotFound => StartError::NotFound(program.clone()),
        None => StartError::NotRunnable { program: program.clone(), cause },
    })?;
    let (control, exit) = control::watch(child, streams.window, ended, props.clear_away())?;
    Ok(Process { stdin: streams.stdin, stdout: streams.stdout, stderr: streams.stderr, control, exit })
}

fn set_environment(command: &mut Command, launch: &Launch, temporary: Option<&Path>) {
    let Account { name, home, shell, .. } = &launch.account;
    command.env_clear();
    command.env("PATH", SYSTEM_PATH).env("HOME", home).env("USER", name).env("LOGNAME", name).env("SHELL", shell);
    command.envs(&launch.env);
    command.envs(temporary.map(|folder| ("TMPDIR", folder)));
    let term = launch.terminal.as_ref().map(|terminal| &terminal.term);
    command.envs(term.filter(|term| !term.is_empty()).map(|term| ("TERM", term)));
}

/// The agent's ends of a command's standard streams.
struct Streams {
    stdin: Box<dyn AsyncWrite + Send + Unpin>,
    stdout: Box<dyn AsyncRead + Send + Unpin>,
    stderr: Option<Box<dyn AsyncRead + Send + Unpin>>,
    window: terminal::Window,
}

fn attach_pipes(command: &mut Command, account: &Account) -> io::Result<Streams> {
    let pipe = || -> io::Result<(OwnedFd, OwnedFd)> {
        let (reader, writer) = io::pipe()?;
        let reader = reader.into();
        hand_over(&reader, account)?;
        Ok((reader, writer.into()))
    };
    let ((its_stdin, stdin), (stdout, its_stdout), (stderr, its_stderr)) = (pipe()?, pipe()?, pipe()?);
    command.stdin(its_stdin).stdout(its_stdout).stderr(its_stderr);
    Ok(Streams {
        stdin: Box::new(pipe::Sender::from_owned_fd(stdin)?),
        stdout: Box::new(pipe::Receiver::from_owned_fd(stdout)?),
        stderr: Some(Box::new(pipe::Receiver::from_owned_fd(stderr)?)),
        window: terminal::Window::default(),
    })
}

/// Only its owner can open a stream again by name, as `> /dev/stderr` does.
fn hand_over(stream: &OwnedFd, account: &Account) -> io::Result<()> {
    if agent_is_root() { std::os::unix::fs::fchown(stream, Some(account.uid), None) } else { Ok(()) }
}
