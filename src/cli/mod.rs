//! The command line of `gatehouse`: arguments, wiring and output.

mod audit;
mod callers;
mod check;
mod edit;
mod first_run;
mod hosts;
mod import;
mod replay;
mod running;
mod serve;
mod ssh_config;

use std::io::{self, Write};
use std::path::PathBuf;
use std::process::ExitCode;

use clap::{Parser, Subcommand};
use etcetera::BaseStrategy;

use crate::directory::{Directory, Home};
use crate::ssh::refusal::Refusal;
use crate::store::{Store, StoreError};
use crate::text::visible;

/// An SSH bastion for AI agents and the people who answer for them.
#[derive(Parser)]
#[command(name = "gatehouse", version)]
struct Arguments {
    /// The folder with gatehouse.toml, the keys and the database [default: ~/.local/state/gatehouse]
    #[arg(long, global = true, env = "GATEHOUSE_HOME", value_name = "FOLDER")]
    home: Option<PathBuf>,
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Run the gateway. With an empty home, set one up first
    Serve(serve::Arguments),
    /// Explain what a policy says to a command, without running it
    Check(check::Args),
    /// Add and test hosts
    #[command(subcommand)]
    Host(hosts::Command),
    /// Add hosts from your own ssh_config and known_hosts
    Import(import::Arguments),
    /// Print the ssh_config and known_hosts lines that a caller needs
    SshConfig(ssh_config::Arguments),
    /// Add people
    #[command(subcommand)]
    Person(callers::PersonCommand),
    /// Add AI clients
    #[command(subcommand)]
    Client(callers::ClientCommand),
    /// Enrol a person's authenticator, in place of any that they had
    Totp { person: String },
    /// Read or verify the audit log
    Audit(audit::Arguments),
    /// Play the recording of a terminal
    Replay(audit::Replay),
}

/// Why a command did not do its job.
#[derive(Debug, thiserror::Error)]
enum Failure {
    #[error(transparent)]
    Io(#[from] io::Error),
    #[error(transparent)]
    Store(#[from] StoreError),
    #[error(transparent)]
    Refused(#[from] Refusal),
    #[error("{0}")]
    Other(String),
}

type Outcome = Result<ExitCode, Failure>;

pub fn main() -> ExitCode {
    let (lines, status) = match run(Arguments::parse()) {
        Ok(status) => return status,
        Err(Failure::Io(error)) if error.kind() == io::ErrorKind::BrokenPipe => return ExitCode::FAILURE,
        Err(Failure::Refused(refusal)) => (refusal.lines, refusal.status as u8),
        Err(failure) => (vec![failure.to_string()], 1),
    };
    for line in lines {
        // There is nowhere left to report a failure to.
        let _ = writeln!(io::stderr(), "gatehouse: {}", visible(&line));
    }
    ExitCode::from(status)
}

fn run(Arguments { home, command }: Arguments) -> Outcome {
    let home = move || find_home(home);
    let mut runtime = match command {
        Command::Serve(_) => tokio::runtime::Builder::new_multi_thread(),
        _ => tokio::runtime::Builder::new_current_thread(),
    };
    let runtime = runtime.enable_all().build()?;
    let outcome = runtime.block_on(async {
        match command {
            Command::Serve(arguments) => serve::run(home()?, arguments).await,
            Command::Check(arguments) => check::run(home(), arguments).await,
            Command::Host(command) => hosts::run(&home()?, command).await,
            Command::Import(arguments) => import::run(&home()?, arguments).await,
            Command::SshConfig(arguments) => ssh_config::run(&home()?, arguments),
            Command::Person(command) => callers::person(&home()?, command).await,
            Command::Client(command) => callers::client(&home()?, command).await,
            Command::Totp { person } => callers::totp(&home()?, person).await,
            Command::Audit(arguments) => audit::run(&home()?, arguments).await,
            Command::Replay(arguments) => audit::replay(&home()?, &arguments),
        }
    });
    runtime.shutdown_background();
    outcome
}

fn find_home(given: Option<PathBuf>) -> io::Result<Home> {
    let usual = || Some(etcetera::base_strategy::Xdg::new().ok()?.state_dir()?.join("gatehouse"));
    Home::new(&given.or_else(usual).ok_or_else(|| io::Error::other("there is no home folder: give --home"))?)
}

/// The directory of a home that has been set up.
fn directory_of(home: &Home) -> Result<Directory, Failure> {
    check_set_up(home)?;
    Ok(Directory::load(home)?)
}

fn store_of(home: &Home) -> Result<Store, Failure> {
    if !home.database().exists() {
        check_set_up(home)?;
    }
    Ok(Store::open(&home.database())?)
}

fn check_set_up(home: &Home) -> Result<(), Failure> {
    if home.config().try_exists()? {
        return Ok(());
    }
    Err(Failure::Other(format!("there is no {}: run `gatehouse serve` first, or give --home", home.config().display())))
}
