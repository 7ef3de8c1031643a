//! Seccomp filters: no network, no new process, and no change of a file's attributes where no mount can stop it.

use std::collections::BTreeMap;

use seccompiler::{
    BackendError, BpfProgram, SeccompAction, SeccompCmpArgLen, SeccompCmpOp, SeccompCondition, SeccompFilter,
    SeccompRule, sock_filter,
};

use super::layout::{Layout, Writes};
use crate::agent::sandbox::{Means, Unavailable};
use crate::policy::Confinement;

/// Each system call with the cases in which it is refused. With no case it always is.
type Refusals = BTreeMap<i64, Vec<SeccompRule>>;

/// fchmodat2, setxattrat, removexattrat and file_setattr, which have these numbers on every architecture.
const NEWER_ATTRIBUTE_CALLS: [i64; 4] = [452, 463, 466, 469];
const ATTRIBUTE_CALLS: [i64; 10] = [
    libc::SYS_fchmod,
    libc::SYS_fchmodat,
    libc::SYS_fchown,
    libc::SYS_fchownat,
    libc::SYS_setxattr,
    libc::SYS_lsetxattr,
    libc::SYS_fsetxattr,
    libc::SYS_removexattr,
    libc::SYS_lremovexattr,
    libc::SYS_fremovexattr,
];
/// FS_IOC_SETFLAGS and FS_IOC_FSSETXATTR, which `chattr` uses.
const ATTRIBUTE_IOCTLS: [u64; 2] = [0x4008_6602, 0x401c_5820];

#[cfg(target_arch = "x86_64")]
mod legacy {
    pub const FORKS: [i64; 2] = [libc::SYS_fork, libc::SYS_vfork];
    pub const ATTRIBUTE_CALLS: [i64; 6] =
        [libc::SYS_chmod, libc::SYS_chown, libc::SYS_lchown, libc::SYS_utime, libc::SYS_utimes, libc::SYS_futimesat];
}
#[cfg(not(target_arch = "x86_64"))]
mod legacy {
    pub const FORKS: [i64; 0] = [];
    pub const ATTRIBUTE_CALLS: [i64; 0] = [];
}

pub fn filters(confinement: &Confinement, layout: &Layout, means: Means) -> Result<Vec<BpfProgram>, Unavailable> {
    build(confinement, layout, means).map_err(|error| Unavailable(format!("no seccomp filter can be made: {error}")))
}

fn build(confinement: &Confinement, layout: &Layout, means: Means) -> Result<Vec<BpfProgram>, BackendError> {
    let mut refused = Refusals::new();
    let mut filters = Vec::new();
    if confinement.no_network {
        refuse_network(&mut refused)?;
    }
    if confinement.no_subprocess {
        refused.extend(always(legacy::FORKS));
        let not_a_thread = case(0, SeccompCmpOp::MaskedEq(libc::CLONE_THREAD as u64), 0)?;
        refused.insert(libc::SYS_clone, vec![not_a_thread]);
        // A filter cannot read clone3's flags. Told that it does not exist, the C library uses clone.
        filters.push(compile(always([libc::SYS_clone3]).collect(), libc::ENOSYS)?);
    }
    if means == Means::LandlockAlone && !layout.is_writable("/".as_ref()) {
        refuse_attribute_changes(&mut refused, layout.writes)?;
    }
    if !refused.is_empty() {
        // A ring does the work of system calls without making them.
        refused.extend(always([libc::SYS_io_uring_setup]));
        filters.push(compile(refused, libc::EPERM)?);
    }
    Ok(filters)
}

/// Unix sockets too, because a local service could use the network for the command.
fn refuse_network(refused: &mut Refusals) -> Result<(), BackendError> {
    const TYPE_BITS: u64 = 0xf;
    refused.extend(always([libc::SYS_socket]));
    // One of a pair of datagram sockets can still send to any other. A raw Unix socket is a datagram socket.
    let of_type = |kind: i32| case(1, SeccompCmpOp::MaskedEq(TYPE_BITS), kind as u64);
    refused.insert(libc::SYS_socketpair, vec![of_type(libc::SOCK_DGRAM)?, of_type(libc::SOCK_RAW)?]);
    Ok(())
}

/// Landlock does not cover these, and a filter cannot tell one path from another.
fn refuse_attribute_changes(refused: &mut Refusals, writes: Writes) -> Result<(), BackendError> {
    refused.extend(always(ATTRIBUTE_CALLS).chain(always(NEWER_ATTRIBUTE_CALLS)).chain(always(legacy::ATTRIBUTE_CALLS)));
    let ioctls = ATTRIBUTE_IOCTLS.into_iter().map(|request| case(1, SeccompCmpOp::Eq, request));
    refused.insert(libc::SYS_ioctl, ioctls.collect::<Result<_, _>>()?);
    // A command that may write keeps `touch`, which passes no path and no time: it sets an open file's to the present.
    let is_given =
        |index| SeccompRule::new(vec![SeccompCondition::new(index, SeccompCmpArgLen::Qword, SeccompCmpOp::Ne, 0)?]);
    refused.insert(libc::SYS_utimensat, if writes == Writes::None { vec![] } else { vec![is_given(1)?, is_given(2)?] });
    Ok(())
}

fn always(calls: impl IntoIterator<Item = i64>) -> impl Iterator<Item = (i64, Vec<SeccompRule>)> {
    calls.into_iter().map(|call| (call, Vec::new()))
}

fn case(argument: u8, test: SeccompCmpOp, value: u64) -> Result<SeccompRule, BackendError> {
    SeccompRule::new(vec![SeccompCondition::new(argument, SeccompCmpArgLen::Dword, test, value)?])
}

fn compile(refused: Refusals, errno: i32) -> Result<BpfProgram, BackendError> {
    const X32_CALLS: u32 = 0x4000_0000;
    let action = SeccompAction::Errno(errno.unsigned_abs());
    let filter = SeccompFilter::new(refused, SeccompAction::Allow, action, std::env::consts::ARCH.try_into()?)?;
    // The compiler rejects other architectures, but x32 passes for x86-64 and has other numbers for the same calls.
    let instruction = |code: u32, skip_if_false, k| sock_filter { code: code as u16, jt: 0, jf: skip_if_false, k };
    let mut program = vec![
        instruction(libc::BPF_LD | libc::BPF_W | libc::BPF_ABS, 0, 0),
        instruction(libc::BPF_JMP | libc::BPF_JGE | libc::BPF_K, 1, X32_CALLS),
        instruction(libc::BPF_RET | libc::BPF_K, 0, libc::SECCOMP_RET_ERRNO | libc::ENOSYS.unsigned_abs()),
    ];
    program.extend(BpfProgram::try_from(filter)?);
    Ok(program)
}
