//! The system calls that have no safe wrapper. This is the only module that may hold `unsafe`.

#![allow(unsafe_code, reason = "each block wraps one system call and says why it is sound")]

use std::io;
use std::os::fd::OwnedFd;
use std::os::unix::process::CommandExt;
use std::process::Command;

use rustix::io::{Errno, Result};
use tokio::io::unix::AsyncFd;

/// Work for a child between `fork` and `exec`.
///
/// The parent has other threads, so `run` may only make system calls on data that was prepared before: it must not
/// allocate, take a lock or log.
pub trait BeforeExec: Send + Sync + 'static {
    fn run(&mut self) -> io::Result<()>;
}

pub fn before_exec(command: &mut Command, mut work: impl BeforeExec) {
    // SAFETY: `BeforeExec` is private to the agent, and its contract is that of `pre_exec`.
    unsafe { command.pre_exec(move || work.run()) };
}

/// Has large buffers go back to the system when they are freed. glibc would otherwise keep those that a stalled
/// transfer has outgrown, for each thread.
pub fn return_large_buffers() {
    #[cfg(target_env = "gnu")]
    // SAFETY: it only sets a number that the allocator reads.
    unsafe {
        libc::mallopt(libc::M_MMAP_THRESHOLD, 512 << 10);
    }
}

/// Lets the runtime wait on a descriptor.
pub fn register(descriptor: OwnedFd) -> io::Result<AsyncFd<OwnedFd>> {
    // SAFETY: the result owns the descriptor, and the agent never swaps it for another.
    Ok(unsafe { AsyncFd::register(descriptor) }?)
}

/// Blocks every signal, or none, in the calling thread.
pub fn block_signals(all: bool) -> Result<()> {
    let mut set = std::mem::MaybeUninit::<libc::sigset_t>::uninit();
    let initialise = if all { libc::sigfillset } else { libc::sigemptyset };
    // SAFETY: the first call initialises the set that the second reads.
    check(unsafe {
        initialise(set.as_mut_ptr());
        libc::sigprocmask(libc::SIG_SETMASK, set.as_ptr(), std::ptr::null_mut())
    })
}

/// An ignored signal would stay ignored across `exec`, as under `nohup`.
pub fn restore_default_signals() {
    const HIGHEST_SIGNAL: libc::c_int = 64;
    for signal in 1..=HIGHEST_SIGNAL {
        // SAFETY: the default action runs no code of ours. A number that cannot be set is refused harmlessly.
        unsafe { libc::signal(signal, libc::SIG_DFL) };
    }
}

/// Marks every descriptor but the standard three to be closed by `exec`.
pub fn close_others_on_exec() {
    #[cfg(target_os = "linux")]
    // SAFETY: takes no pointer and closes nothing yet.
    if unsafe { libc::syscall(libc::SYS_close_range, 3, libc::c_uint::MAX, libc::CLOSE_RANGE_CLOEXEC) } == 0 {
        return;
    }
    let limit = rustix::process::getrlimit(rustix::process::Resource::Nofile).current;
    for descriptor in 3..limit.and_then(|limit| libc::c_int::try_from(limit).ok()).unwrap_or(1 << 20) {
        // SAFETY: as above. A number that is not open is refused harmlessly.
        unsafe { libc::fcntl(descriptor, libc::F_SETFD, libc::FD_CLOEXEC) };
    }
}

/// Sets the real, effective and saved ids of a root process.
pub fn become_user(uid: u32, gid: u32, groups: &[u32]) -> Result<()> {
    // SAFETY: the pointer and the length describe one live slice.
    check(unsafe { libc::setgroups(groups.len() as _, groups.as_ptr()) })?;
    // SAFETY: takes no pointer.
    check(unsafe { libc::setgid(gid) })?;
    // SAFETY: takes no pointer.
    check(unsafe { libc::setuid(uid) })
}

fn check(result: impl Into<i64>) -> Result<()> {
    if result.into() < 0 { Err(Errno::from_io_error(&io::Error::last_os_error()).unwrap_or(Errno::IO)) } else { Ok(()) }
}

#[cfg(target_os = "linux")]
pub use linux::*;

#[cfg(target_os = "linux")]
mod linux {
    use std::ffi::CStr;
    use std::os::fd::{AsRawFd, BorrowedFd};

    use rustix::io::{Errno, Result};
    use rustix::thread::UnshareFlags;

    use super::check;

    /// Gives the calling thread its own copy of some of what it shares with others.
    pub fn unshare(what: UnshareFlags) -> Result<()> {
        // SAFETY: only a descriptor table of one's own is unsound, and that is left out.
        unsafe { rustix::thread::unshare_unsafe(what - UnshareFlags::FILES) }
    }

    /// Makes the mount at `path` read-only, and if `recursive` those beneath it too.
    pub fn make_read_only(path: &CStr, recursive: bool) -> Result<()> {
        let change = libc::mount_attr { attr_set: libc::MOUNT_ATTR_RDONLY, attr_clr: 0, propagation: 0, userns_fd: 0 };
        let flags = if recursive { libc::AT_RECURSIVE } else { 0 };
        let size = size_of_val(&change);
        // SAFETY: the kernel only reads the string and the structure, whose size it is told.
        check(unsafe {
            libc::syscall(libc::SYS_mount_setattr, libc::AT_FDCWD, path.as_ptr(), flags, &raw const change, size)
        })
    }

    /// Unlike the `landlock` crate's call, this one does not allocate.
    pub fn enforce_landlock(ruleset: BorrowedFd<'_>) -> Result<()> {
        // SAFETY: takes no pointer.
        check(unsafe { libc::syscall(libc::SYS_landlock_restrict_self, ruleset.as_raw_fd(), 0) })
    }

    /// Unlike the `seccompiler` crate's call, this one leaves `no_new_privs` alone.
    pub fn enforce_seccomp(filter: &[seccompiler::sock_filter]) -> Result<()> {
        let len = filter.len().try_into().map_err(|_| Errno::TOOBIG)?;
        let program = libc::sock_fprog { len, filter: filter.as_ptr().cast_mut().cast() };
        // SAFETY: both `sock_filter` types have the kernel's layout, and the kernel only reads `len` of them.
        check(unsafe { libc::syscall(libc::SYS_seccomp, libc::SECCOMP_SET_MODE_FILTER, 0, &raw const program) })
    }
}
