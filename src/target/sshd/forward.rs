//! TCP connections that a plain sshd makes for a caller.

use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;

use russh::Error;

use crate::gate::Order;
use crate::policy::may_connect;
use crate::shell::Dialect;
use crate::ssh::channel::Ending;
use crate::ssh::refusal::Refusal;
use crate::target::command_line::Shell;
use crate::target::pool::{Lease, Pool};
use crate::target::{HostChannel, endpoint, unreachable};

/// What a shell exits with when it has no such program.
const NOT_FOUND: Ending = Ending::Status(127);

pub(super) async fn connect(pool: &Arc<Pool>, order: &Order, shell: Shell) -> Result<(HostChannel, Lease), Refusal> {
    let ((host, port), name) = (endpoint(order)?, &order.place.host.name);
    let mut cause = "the name has no address".to_owned();
    for target in targets(pool, order, shell).await? {
        loop {
            let lease = pool.lease(&order.place).await?;
            match lease.upstream().handle.channel_open_direct_tcpip(&target, port.into(), "127.0.0.1", 0).await {
                Ok(channel) => return Ok((HostChannel::new(channel), lease)),
                Err(Error::ChannelOpenFailure(failure)) => {
                    lease.give_back();
                    cause = failure.description().to_owned();
                    break;
                }
                Err(_) if lease.reused => pool.forget_idle(),
                Err(error) => return Err(unreachable(name, error)),
            }
        }
    }
    Err(Refusal::unavailable(format!("{name} could not connect to {host} port {port}: {cause}")))
}

/// The host is asked what a name stands for, so that what is checked is what is dialled. One that cannot say is
/// given the name itself.
async fn targets(pool: &Arc<Pool>, order: &Order, shell: Shell) -> Result<Vec<String>, Refusal> {
    let (host, port) = endpoint(order)?;
    let can_say = matches!(shell.dialect(), Dialect::Bash | Dialect::Sh)
        && order.place.host.sshd().is_some_and(|sshd| sshd.home.is_none());
    let question = shell.argv(&["getent", "ahosts", host].map(str::to_owned));
    let Some(question) = question.filter(|_| can_say && host.parse::<IpAddr>().is_err()) else {
        return Ok(vec![host.to_owned()]);
    };
    if host.starts_with('-') {
        return Ok(Vec::new());
    }
    let (answer, ending) = pool.ask(&order.place, question).await?;
    if ending == Some(NOT_FOUND) {
        return Ok(vec![host.to_owned()]);
    }
    let mut found: Vec<IpAddr> =
        answer.lines().filter_map(|line| line.split_whitespace().next()?.parse().ok()).collect();
    found.dedup();
    let allowed = found.iter().filter(|address| may_connect(&order.case, SocketAddr::new(**address, port)));
    match allowed.map(ToString::to_string).collect::<Vec<_>>() {
        allowed if allowed.is_empty() && !found.is_empty() => Err(Refusal::unlisted_address(host)),
        allowed => Ok(allowed),
    }
}
