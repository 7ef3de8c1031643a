//! What a new process does to itself before it becomes the command.

use std::ffi::{CStr, CString};
use std::io::{self, Read, Write};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::net::UnixStream;
use std::path::Path;
use std::process::Command;

use rustix::fs::Mode;
use rustix::io::Errno;

use super::account::{Account, agent_is_root};
use super::sys;

/// Limits that a child puts on itself. Like `sys::BeforeExec`, `enter` may only make system calls.
pub trait Limits: Send + Sync + 'static {
    fn enter(&mut self) -> Result<(), Failure<'_>>;
}

/// A step that the kernel refused, told without allocating.
pub struct Failure<'a> {
    step: &'static str,
    path: &'a CStr,
    errno: Errno,
}

pub trait Step<T>: Sized {
    fn step_on<'a>(self, step: &'static str, path: &'a CStr) -> Result<T, Failure<'a>>;

    fn step(self, step: &'static str) -> Result<T, Failure<'static>> {
        self.step_on(step, c"")
    }
}

impl<T> Step<T> for Result<T, Errno> {
    fn step_on<'a>(self, step: &'static str, path: &'a CStr) -> Result<T, Failure<'a>> {
        self.map_err(|errno| Failure { step, path, errno })
    }
}

/// Makes `command` start as `account`, in its home and in a session of its own, within `limits`.
pub fn prepare(
    command: &mut Command,
    account: &Account,
    on_terminal: bool,
    limits: Option<impl Limits>,
) -> io::Result<Report> {
    let (report, reporter) = UnixStream::pair()?;
    report.set_nonblocking(true)?;
    let identity = Identity { home: c_path(&account.home)?, account: agent_is_root().then(|| account.clone()) };
    sys::before_exec(command, Child { identity, on_terminal, limits, reporter });
    Ok(Report(report))
}

/// The standard library passes on only the error number of a failed start. This tells which step it came from.
pub struct Report(UnixStream);

impl Report {
    /// None if every step worked, so that it was the program that could not be run.
    pub fn failed_step(mut self) -> Option<String> {
        let mut text = Vec::new();
        // The child has ended, so all of it is here, though another child may still hold the other end open.
        let _would_block = self.0.read_to_end(&mut text);
        (!text.is_empty()).then(|| String::from_utf8_lossy(&text).trim_end().to_owned())
    }
}

pub fn c_path(path: impl AsRef<Path>) -> io::Result<CString> {
    Ok(CString::new(path.as_ref().as_os_str().as_bytes())?)
}

struct Child<L> {
    identity: Identity,
    on_terminal: bool,
    limits: Option<L>,
    reporter: UnixStream,
}

struct Identity {
    /// None if the agent is not root, and so is the account already.
    account: Option<Account>,
    home: CString,
}

impl<L: Limits> sys::BeforeExec for Child<L> {
    fn run(&mut self) -> io::Result<()> {
        let Err(failure) = set_up(&self.identity, self.on_terminal, self.limits.as_mut()) else { return Ok(()) };
        for part in [failure.step.as_bytes(), b" ", failure.path.to_bytes()] {
            self.reporter.write_all(part)?;
        }
        Err(failure.errno.into())
    }
}

fn set_up<'a>(identity: &Identity, on_terminal: bool, limits: Option<&'a mut impl Limits>) -> Result<(), Failure<'a>> {
    // Until `exec` this is a copy of the agent, whose handlers must not run and whose memory must not be dumped.
    sys::block_signals(true).step("block signals")?;
    sys::restore_default_signals();
    rustix::process::setsid().step("start a session")?;
    if on_terminal {
        rustix::process::ioctl_tiocsctty(rustix::stdio::stdin()).step("take the terminal")?;
    }
    rustix::process::umask(Mode::WGRP | Mode::WOTH);
    if let Some(limits) = limits {
        limits.enter()?;
    }
    if let Some(account) = &identity.account {
        sys::become_user(account.uid, account.gid, &account.groups).step("become the account")?;
    }
    // After the mounts, because the inherited folder would lead beneath them. Like sshd, make do without a home.
    rustix::process::chdir(&identity.home).or_else(|_| rustix::process::chdir(c"/")).step("enter a folder")?;
    sys::close_others_on_exec();
    sys::block_signals(false).step("unblock signals")
}
