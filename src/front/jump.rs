//! ProxyJump and `-W`. The inner SSH session ends here too, so every request in it passes the gate.

use std::sync::Arc;

use tokio::sync::Semaphore;

use super::Line;
use super::visit::HostVisit;
use crate::directory::Host;
use crate::gate::{Destination, subject_of};
use crate::policy::Action;
use crate::ssh::address::Address;
use crate::ssh::keys::Key;
use crate::ssh::listener::expect_login;
use crate::ssh::refusal::Refusal;
use crate::ssh::server::{self, Door, Proof};
use crate::ssh::session::Tunnel;
use crate::ssh::socket::Socket;

/// Each inner connection can have channels of its own, so they are limited more tightly than channels are.
const MAX_JUMPS: usize = 128;

/// The jumps of one connection.
#[derive(Clone)]
pub(super) struct Jumps(Arc<Semaphore>);

impl Default for Jumps {
    fn default() -> Jumps {
        Jumps(Arc::new(Semaphore::new(MAX_JUMPS)))
    }
}

pub(super) async fn serve(line: Line, jumps: Jumps, tunnel: Tunnel) {
    let Tunnel { host, port, input, output, opening } = tunnel;
    let (gateway, to) = (line.gateway.clone(), Address::new(&host, port));
    let found = find(&line, &to).and_then(|host| {
        let turn = jumps.0.try_acquire_owned();
        let turn =
            turn.map_err(|_| Refusal::unavailable(format!("a connection may have {MAX_JUMPS} jumps at once")))?;
        let mut names: Vec<String> = host.names().map(str::to_ascii_lowercase).collect();
        names.sort();
        names.dedup();
        let config =
            gateway.identities.config(&gateway.gate.directory(), &names.iter().map(String::as_str).collect::<Vec<_>>());
        Ok((host, turn, config.map_err(|error| Refusal::unavailable(error.to_string()))?))
    });
    let (host, _turn, config) = match found {
        Ok(found) => found,
        Err(refusal) => {
            let entry = subject_of(&Action::Tunnel { host, port });
            return opening.refuse(&gateway.gate.turn_away(&line.origin, entry, refusal).await).await;
        }
    };
    opening.accept().await;
    let socket = Socket::new(tokio::io::join(input, output.writer()));
    let switch = socket.switch();
    let inner = Box::pin(server::serve(config, socket, InnerDoor { line, host: host.name.clone() }));
    output.gone().run_until_cancelled(async { tokio::join!(inner, expect_login(&switch)) }).await;
    // If this fails, the caller has closed it.
    let _ = output.close().await;
}

fn find(line: &Line, to: &Address) -> Result<Arc<Host>, Refusal> {
    let (caller, directory) = (line.gateway.gate.identify(&line.origin)?, line.gateway.gate.directory());
    match directory.jump_hosts(&caller, to).as_slice() {
        [] => Err(Refusal::denied(format!("{to} is no host that {} may reach", caller.name))),
        [first, _, ..] if !first.name.eq_ignore_ascii_case(&to.host) => {
            Err(Refusal::denied(format!("{to} is the address of several hosts; jump to one of them by its name")))
        }
        [host, ..] => Ok(Arc::clone(host)),
    }
}

/// The outer login says who calls, so the inner one needs no proof. Its user name only asks for an account.
struct InnerDoor {
    line: Line,
    host: String,
}

impl Door for InnerDoor {
    type Service = HostVisit;

    fn may_try(&self, _: &Key) -> bool {
        true
    }

    fn admit(&mut self, user: &str, _: Proof<'_>) -> Option<HostVisit> {
        let destination = Destination { host: self.host.clone(), account: Some(user.to_owned()) };
        Some(HostVisit::new(Line { destination, ..self.line.clone() }))
    }
}
