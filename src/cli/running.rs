//! The lock that a serving gateway holds on its home, through which other commands get it to reload.

use std::fs::{File, OpenOptions};
use std::io;
use std::os::unix::fs::{FileExt, OpenOptionsExt};
use std::time::Duration;

use rustix::fs::{FlockOperation, fcntl_lock};
use rustix::process::{Flock, FlockType, Pid, Signal, fcntl_getlk, kill_process};

use crate::directory::Home;

const RELOAD_DEADLINE: Duration = Duration::from_secs(10);
const RELOAD_POLL: Duration = Duration::from_millis(5);

/// The file holds the number of reloads so far.
pub(super) struct Lock {
    file: File,
    reloads: u64,
}

impl Lock {
    pub fn take(home: &Home) -> io::Result<Lock> {
        home.folder("")?;
        let file = OpenOptions::new().write(true).create(true).truncate(false).mode(0o600).open(home.lock())?;
        fcntl_lock(&file, FlockOperation::NonBlockingLockExclusive)
            .map_err(|_| io::Error::other(format!("another gateway is already serving {}", home.path().display())))?;
        file.set_len(0)?;
        Ok(Lock { file, reloads: 0 })
    }

    pub fn count_reload(&mut self) -> io::Result<()> {
        self.reloads += 1;
        self.file.write_all_at(self.reloads.to_string().as_bytes(), 0)
    }
}

/// Has the gateway that serves this home, if there is one, read its files again. Says whether there was one.
pub(super) async fn reload(home: &Home) -> io::Result<bool> {
    let Some(holder) = holder(home)? else { return Ok(false) };
    let not_reloaded = || io::Error::other("the change is saved, but the gateway has not reloaded: send it SIGHUP");
    let before = std::fs::read(home.lock())?;
    kill_process(holder.pid.ok_or_else(not_reloaded)?, Signal::HUP)?;
    let reloaded = async {
        while std::fs::read(home.lock())? == before {
            tokio::time::sleep(RELOAD_POLL).await;
        }
        Ok(true)
    };
    tokio::time::timeout(RELOAD_DEADLINE, reloaded).await.map_err(|_| not_reloaded())?
}

/// The process that serves this home.
pub(super) fn gateway(home: &Home) -> io::Result<Option<Pid>> {
    Ok(holder(home)?.and_then(|holder| holder.pid))
}

pub(super) fn is_serving(home: &Home) -> io::Result<bool> {
    Ok(holder(home)?.is_some())
}

/// The kernel names the holder, so a stale number can never be signalled.
fn holder(home: &Home) -> io::Result<Option<Flock>> {
    match File::open(home.lock()) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
        file => Ok(fcntl_getlk(&file?, &FlockType::WriteLock.into())?),
    }
}
