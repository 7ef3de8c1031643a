//! Makes the kernel enforce a `Confinement`, or refuses. docs/sandbox.md says what each means promises.

#[cfg(target_os = "linux")]
mod linux;
#[cfg(not(target_os = "linux"))]
mod unsupported;

use std::io;
use std::path::Path;

use tempfile::TempDir;

#[cfg(target_os = "linux")]
use self::linux as system;
pub use self::system::probe;
#[cfg(not(target_os = "linux"))]
use self::unsupported as system;
use super::account::Account;
use crate::policy::Confinement;

/// How this host confines a command's view of files.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Means {
    /// A private mount namespace, with Landlock.
    Namespaces,
    /// Landlock without a namespace: hidden names stay visible, and a folder that holds one takes no new entries.
    LandlockAlone,
}

/// Why a command cannot be confined as asked.
#[derive(Clone, Debug, thiserror::Error)]
#[error("this host cannot confine the command as its policy requires: {0}")]
pub struct Unavailable(String);

impl From<io::Error> for Unavailable {
    fn from(error: io::Error) -> Self {
        Self(error.to_string())
    }
}

/// One command's confinement, worked out in the agent so that the child only has to make system calls.
#[derive(Default)]
pub(super) struct Sandbox {
    pub limits: Option<system::Cage>,
    pub props: Props,
}

/// What is made on the host for one command, and removed after it.
#[derive(Default)]
pub(super) struct Props {
    temporary: Option<TempDir>,
    reservation: Option<system::Reservation>,
}

impl Sandbox {
    pub fn prepare(confinement: &Confinement, account: &Account) -> Result<Self, Unavailable> {
        if *confinement == Confinement::default() { Ok(Self::default()) } else { system::prepare(confinement, account) }
    }
}

impl Props {
    /// The command's private temporary folder, if its writes are limited.
    pub fn temporary_folder(&self) -> Option<&Path> {
        self.temporary.as_ref().map(TempDir::path)
    }

    /// Call this once the command has started, and await the result once it has ended.
    pub fn clear_away(self) -> impl Future<Output = ()> + Send {
        let reservation = self.reservation.map(system::Reservation::started);
        async move {
            if let Some(folder) = self.temporary {
                tokio::task::spawn_blocking(move || drop(folder));
            }
            if let Some(reservation) = reservation {
                reservation.release().await;
            }
        }
    }
}
