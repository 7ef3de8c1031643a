//! What is left of root's capabilities in a confined command.

use rustix::io::{Errno, Result};
use rustix::thread::{CapabilitySet, CapabilitySets};

use super::layout::{Layout, Writes};
use crate::agent::account::agent_is_root;
use crate::policy::Confinement;

/// Enough to look at the whole host: other accounts' files, `ping`, `dmesg`, `sudo -u`.
const TO_OBSERVE: CapabilitySet = CapabilitySet::DAC_OVERRIDE
    .union(CapabilitySet::NET_RAW)
    .union(CapabilitySet::SYSLOG)
    .union(CapabilitySet::SETUID)
    .union(CapabilitySet::SETGID)
    .union(CapabilitySet::AUDIT_WRITE);

const TO_OWN_FILES: CapabilitySet = CapabilitySet::CHOWN.union(CapabilitySet::FOWNER).union(CapabilitySet::FSETID);

/// Ordinary administration. Absent from every set is what leads beneath a mount or into the kernel: SYS_ADMIN,
/// DAC_READ_SEARCH (`open_by_handle_at`), MKNOD, SYS_RAWIO, SYS_MODULE, SYS_BOOT, BPF and PERFMON.
const TO_ADMINISTER: CapabilitySet = CapabilitySet::KILL
    .union(CapabilitySet::SETPCAP)
    .union(CapabilitySet::SETFCAP)
    .union(CapabilitySet::LINUX_IMMUTABLE)
    .union(CapabilitySet::NET_ADMIN)
    .union(CapabilitySet::IPC_LOCK)
    .union(CapabilitySet::IPC_OWNER)
    .union(CapabilitySet::SYS_CHROOT)
    .union(CapabilitySet::SYS_NICE)
    .union(CapabilitySet::SYS_RESOURCE)
    .union(CapabilitySet::SYS_TIME);

pub fn kept(layout: &Layout, confinement: &Confinement) -> CapabilitySet {
    let working = TO_OBSERVE | TO_OWN_FILES | CapabilitySet::NET_BIND_SERVICE;
    match layout.writes {
        // The kernel asks for NET_ADMIN even to list firewall rules.
        Writes::None if !confinement.no_network => TO_OBSERVE | CapabilitySet::NET_ADMIN,
        Writes::None => TO_OBSERVE,
        Writes::Listed => working,
        Writes::Anywhere => working | TO_ADMINISTER,
    }
}

/// Runs in the child.
pub fn limit(kept: CapabilitySet) -> Result<()> {
    let kept = if agent_is_root() { bound(kept).map(|()| kept)? } else { CapabilitySet::empty() };
    let permitted = rustix::thread::capabilities(None)?.permitted & kept;
    let sets = CapabilitySets { effective: permitted, permitted, inheritable: CapabilitySet::empty() };
    rustix::thread::set_capabilities(None, sets)
}

/// Root regains its bounding set at every `exec`. Counts upwards, so as to drop capabilities newer than this program.
fn bound(kept: CapabilitySet) -> Result<()> {
    let all = (0..u64::BITS).map(|bit| CapabilitySet::from_bits_retain(1 << bit));
    for capability in all.filter(|capability| !kept.contains(*capability)) {
        match rustix::thread::remove_capability_from_bounding_set(capability) {
            Err(Errno::INVAL) => break,
            other => other?,
        }
    }
    Ok(())
}
