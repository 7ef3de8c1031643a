//! The sandbox on Linux: a mount namespace, Landlock, seccomp and fewer capabilities.

mod aliases;
mod capabilities;
mod layout;
mod mounts;
mod paths;
mod probe;
mod reservation;
mod rules;
mod search;
mod syscalls;

use std::fs::Permissions;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::fs::PermissionsExt;

use rustix::thread::CapabilitySet;
use seccompiler::BpfProgram;
use tempfile::TempDir;

use self::layout::Layout;
use self::mounts::Mounts;
pub use self::probe::probe;
pub use self::reservation::Reservation;
use super::{Means, Props, Sandbox, Unavailable};
use crate::agent::account::{Account, agent_is_root};
use crate::agent::child::{Failure, Limits, Step};
use crate::agent::sys;
use crate::policy::Confinement;

/// Everything that a child needs to confine itself.
#[derive(Default)]
pub struct Cage {
    mounts: Option<Mounts>,
    no_new_privileges: bool,
    landlock: Option<OwnedFd>,
    filters: Vec<BpfProgram>,
    /// The most that the command, and anything that it starts through sudo, may hold.
    capabilities: Option<CapabilitySet>,
}

pub fn prepare(confinement: &Confinement, account: &Account) -> Result<Sandbox, Unavailable> {
    if *confinement == (Confinement { no_elevation: true, ..Confinement::default() }) {
        let limits = Some(Cage { no_new_privileges: true, ..Cage::default() });
        return Ok(Sandbox { limits, ..Sandbox::default() });
    }
    prepare_with(probe()?, confinement, account)
}

fn prepare_with(means: Means, confinement: &Confinement, account: &Account) -> Result<Sandbox, Unavailable> {
    // Without CAP_SYS_ADMIN over the whole host, Landlock and seccomp demand it.
    let no_new_privileges = confinement.no_elevation || !agent_is_root() || means == Means::LandlockAlone;
    let temporary = confinement.writable.as_ref().map(|_| private_folder(account)).transpose()?;
    let may_be_root = account.uid == 0 || !no_new_privileges;
    let mut layout = Layout::of(confinement, account, may_be_root, temporary.as_ref().map(TempDir::path))?;
    let needs_mounts = means == Means::Namespaces && !layout.is_unrestricted();
    let mut reservation = layout.reservation.take();
    let listener = reservation.as_mut().filter(|_| needs_mounts).and_then(|it| it.listener().ok());
    let cage = Cage {
        mounts: needs_mounts.then(|| Mounts::plan(&layout, account, listener)).transpose()?,
        no_new_privileges,
        landlock: Some(rules::ruleset(&layout, means)?),
        filters: syscalls::filters(confinement, &layout, means)?,
        capabilities: Some(capabilities::kept(&layout, confinement)),
    };
    Ok(Sandbox { limits: Some(cage), props: Props { temporary, reservation } })
}

/// On disk rather than in memory, since `sort` spills into it precisely when memory is short.
fn private_folder(account: &Account) -> Result<TempDir, Unavailable> {
    let folder = tempfile::Builder::new()
        .prefix("gatehouse-")
        .permissions(Permissions::from_mode(0o700))
        .tempdir_in("/tmp")
        .map_err(|error| Unavailable(format!("its temporary folder cannot be made: {error}")))?;
    if agent_is_root() {
        std::os::unix::fs::lchown(folder.path(), Some(account.uid), Some(account.gid))?;
    }
    Ok(folder)
}

impl Limits for Cage {
    fn enter(&mut self) -> Result<(), Failure<'_>> {
        if let Some(mounts) = &mut self.mounts {
            mounts.enter()?;
        }
        if self.no_new_privileges {
            rustix::thread::set_no_new_privs(true).step("forbid new privileges")?;
        }
        if let Some(ruleset) = &self.landlock {
            sys::enforce_landlock(ruleset.as_fd()).step("enforce Landlock")?;
        }
        for filter in &self.filters {
            sys::enforce_seccomp(filter).step("enforce a seccomp filter")?;
        }
        if let Some(kept) = self.capabilities {
            capabilities::limit(kept).step("drop capabilities")?;
        }
        Ok(())
    }
}
