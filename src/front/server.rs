//! The SSH server that callers reach: the key says who calls, and the user name says where to.

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use tokio::net::TcpListener;

use super::visit::HostVisit;
use super::{Gateway, Line, console, jump, mcp, tunnel};
use crate::directory::{Caller, Credential};
use crate::gate::{Destination, Origin};
use crate::ssh::keys::Key;
use crate::ssh::listener;
use crate::ssh::server::{self, Connection, Door, Proof, Service};
use crate::ssh::session::{Session, Tunnel};
use crate::ssh::socket::Switch;

/// How long a revoked connection stays up, so that its requests can say why they end.
const LAST_WORDS: Duration = Duration::from_millis(400);

/// Serves callers for ever.
pub async fn serve(gateway: Arc<Gateway>, listener: TcpListener) {
    listener::accept(listener, |socket, from| {
        let gateway = gateway.clone();
        async move {
            let directory = gateway.gate.directory();
            let names: Vec<&str> = directory.names.iter().map(String::as_str).collect();
            let config = gateway.identities.config(&directory, &names);
            drop(directory);
            let switch = socket.switch();
            if let Err(error) = async { server::serve(config?, socket, Entrance { gateway, from, switch }).await }.await
            {
                tracing::debug!(%from, %error, "connection ended");
            }
        }
    })
    .await;
}

struct Entrance {
    gateway: Arc<Gateway>,
    from: SocketAddr,
    switch: Switch,
}

impl Door for Entrance {
    type Service = Visit;

    fn may_try(&self, key: &Key) -> bool {
        self.gateway.gate.directory().may_know(key)
    }

    fn admit(&mut self, user: &str, proof: Proof<'_>) -> Option<Visit> {
        let credential = match proof {
            Proof::None => return None,
            Proof::Key(key) => Credential::Key(key),
            Proof::Certificate(certificate) => Credential::Certificate(Arc::new(certificate.clone())),
        };
        let origin = Arc::new(Origin::new(credential, self.from));
        let caller = self.gateway.gate.identify(&origin).ok()?;
        let destination = Destination::from_user(user);
        // With an account in it, the name can only have been meant as a host.
        let to_host = destination.account.is_some()
            || self.gateway.gate.directory().host_for(&caller, &destination.host).is_some();
        tracing::debug!(caller = caller.name, from = %self.from, "logged in");
        let line = Line { gateway: self.gateway.clone(), origin, destination };
        tokio::spawn(cut_when_revoked(line.clone(), caller, self.switch.clone()));
        Some(if to_host { Visit::Host(HostVisit::new(line)) } else { Visit::Console(line, jump::Jumps::default()) })
    }
}

async fn cut_when_revoked(line: Line, caller: Arc<Caller>, switch: Switch) {
    tokio::select! {
        () = switch.closed() => {}
        () = line.gateway.gate.revoked(&line.origin, &caller) => {
            tracing::info!(caller = caller.name, "a connection is cut, since its key no longer stands");
            tokio::time::sleep(LAST_WORDS).await;
            switch.cut();
        }
    }
}

enum Visit {
    Host(HostVisit),
    /// The user name is no host. Sessions reach the console, and tunnels are jumps.
    Console(Line, jump::Jumps),
}

impl Service for Visit {
    fn session(&mut self, session: Session, connection: &Connection) {
        match self {
            Visit::Host(visit) => visit.session(session, connection),
            Visit::Console(line, _) if mcp::is_asked_for(&session) => {
                drop(tokio::spawn(mcp::serve(line.clone(), session)))
            }
            Visit::Console(line, _) => drop(tokio::spawn(console::serve(line.clone(), session))),
        }
    }

    fn tunnel(&mut self, tunnel: Tunnel) {
        match self {
            Visit::Host(visit) => visit.tunnel(tunnel),
            Visit::Console(line, jumps) => drop(tokio::spawn(jump::serve(line.clone(), jumps.clone(), tunnel))),
        }
    }

    async fn listen(&mut self, host: &str, port: u16, connection: &Connection) -> Option<u16> {
        match self {
            Visit::Host(visit) => visit.listen(host, port, connection).await,
            Visit::Console(line, _) => {
                tunnel::refuse_listen(line, host, port, "-R needs a host as the user name").await
            }
        }
    }

    fn stop_listening(&mut self, host: &str, port: u16) -> bool {
        match self {
            Visit::Host(visit) => visit.stop_listening(host, port),
            Visit::Console(..) => false,
        }
    }

    async fn socket_refused(&mut self, path: &str) {
        match self {
            Visit::Host(visit) => visit.socket_refused(path).await,
            Visit::Console(line, _) => tunnel::refuse_socket(line, path).await,
        }
    }
}
