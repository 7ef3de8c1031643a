//! Only what exists can be covered. So a missing ~/.ssh is made for as long as a command could make it and add a key.

use std::collections::BTreeMap;
use std::fs::DirBuilder;
use std::io;
use std::os::fd::OwnedFd;
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};

use parking_lot::Mutex;
use rustix::fs::inotify;

use super::paths::NamePattern;
use crate::agent::account::Account;
use crate::agent::sys;
use crate::policy::Confinement;

/// The folders that were made here, and how many sandboxes cover each. Removing one would lift its covers.
static HELD: Mutex<BTreeMap<PathBuf, usize>> = Mutex::new(BTreeMap::new());

pub struct Reservation {
    folder: PathBuf,
    /// Hears when the sandbox's scratch file system is gone, and with it the last process that was started inside.
    sandbox_end: Option<OwnedFd>,
    /// Something may still run in the sandbox, so the folder must stay.
    in_use: bool,
}

impl Reservation {
    /// None if the folder is not protected, is the account's own, or cannot be made by the account.
    pub fn take(confinement: &Confinement, account: &Account, may_write_home: bool) -> Option<Self> {
        let folder = account.home.join(".ssh");
        if !confinement.hidden.iter().chain(&confinement.read_only).any(|pattern| names(pattern, &folder)) {
            return None;
        }
        let mut held = HELD.lock();
        let is_missing = folder.symlink_metadata().is_err();
        let is_made = is_missing && may_write_home && make(&folder, account).is_ok();
        if !is_made && !held.contains_key(&folder) {
            return None;
        }
        *held.entry(folder.clone()).or_default() += 1;
        Some(Self { folder, sandbox_end: None, in_use: false })
    }

    /// For the child to watch its scratch file system with.
    pub fn listener(&mut self) -> io::Result<OwnedFd> {
        let listener = inotify::init(inotify::CreateFlags::CLOEXEC | inotify::CreateFlags::NONBLOCK);
        // With no way to hear of the end, the folder stays for good.
        self.in_use = listener.is_err();
        self.sandbox_end.insert(listener?).try_clone()
    }

    /// Call this once the command has started. It keeps the folder even if the agent stops before the sandbox ends.
    pub fn started(mut self) -> Self {
        self.in_use |= self.sandbox_end.is_some();
        self
    }

    /// Gives the folder up when nothing that the command started is left.
    pub async fn release(mut self) {
        let Some(listener) = self.sandbox_end.take() else { return };
        let has_ended = rustix::io::ioctl_fionread(&listener).is_ok_and(|bytes| bytes > 0);
        self.in_use = !has_ended && async { sys::register(listener)?.readable().await.map(drop) }.await.is_err();
    }
}

impl Drop for Reservation {
    fn drop(&mut self) {
        let mut held = HELD.lock();
        let Some(holders) = held.get_mut(&self.folder).filter(|_| !self.in_use) else { return };
        *holders -= 1;
        if *holders == 0 {
            held.remove(&self.folder);
            // This fails if the account has put something in it meanwhile, and then it should stay.
            drop(std::fs::remove_dir(&self.folder));
        }
    }
}

fn names(pattern: &str, folder: &Path) -> bool {
    let pattern = Path::new(pattern);
    pattern.iter().count() == folder.iter().count()
        && pattern.iter().zip(folder).all(|(part, name)| NamePattern::new(&part.to_string_lossy()).matches(name))
}

fn make(folder: &Path, account: &Account) -> io::Result<()> {
    let make = || account.assume_on_this_thread().and_then(|()| DirBuilder::new().mode(0o700).create(folder));
    std::thread::scope(|scope| scope.spawn(make).join()).map_err(|_| io::ErrorKind::Other)?
}
