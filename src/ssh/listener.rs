//! Accepting connections, so that strangers cannot keep a real peer out.

use std::collections::{BTreeMap, HashMap};
use std::net::{IpAddr, Ipv6Addr, SocketAddr};
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::net::TcpListener;

use super::socket::{Socket, Switch};

/// Long enough to type a passphrase or touch a key.
const LOGIN_DEADLINE: Duration = Duration::from_secs(60);
/// Connections that have not logged in. Beyond it, the source with the most loses its oldest.
const MAX_STRANGERS: usize = 1024;
const PAUSE_AFTER_ERROR: Duration = Duration::from_millis(50);

/// Runs `serve` for each connection, for ever.
pub async fn accept<F>(listener: TcpListener, serve: impl Fn(Socket, SocketAddr) -> F)
where
    F: Future<Output = ()> + Send + 'static,
{
    let strangers = Arc::new(Mutex::new(Strangers::default()));
    for number in 0.. {
        let (stream, address) = match listener.accept().await {
            Ok(accepted) => accepted,
            Err(error) => {
                // Most likely descriptors have run out, and a stranger's will do.
                tracing::warn!(%error, "a connection could not be accepted");
                strangers.lock().evict();
                tokio::time::sleep(PAUSE_AFTER_ERROR).await;
                continue;
            }
        };
        let Ok(socket) = Socket::tcp(stream) else { continue };
        let (switch, source, strangers) = (socket.switch(), source_of(address), strangers.clone());
        strangers.lock().add(source, number, switch.clone());
        tokio::spawn(serve(socket, address));
        tokio::spawn(async move {
            expect_login(&switch).await;
            strangers.lock().remove(source, number);
        });
    }
}

/// Cuts the connection unless it logs in in time.
pub async fn expect_login(switch: &Switch) {
    tokio::select! {
        () = switch.logged_in() => {}
        () = switch.closed() => {}
        () = tokio::time::sleep(LOGIN_DEADLINE) => switch.cut(),
    }
}

#[derive(Default)]
struct Strangers {
    by_source: HashMap<IpAddr, BTreeMap<u64, Switch>>,
    count: usize,
}

impl Strangers {
    fn add(&mut self, source: IpAddr, number: u64, switch: Switch) {
        self.by_source.entry(source).or_default().insert(number, switch);
        self.count += 1;
        if self.count > MAX_STRANGERS {
            self.evict();
        }
    }

    fn evict(&mut self) {
        let oldest = self.by_source.iter().filter_map(|(source, waiting)| {
            Some((waiting.len(), std::cmp::Reverse(*waiting.first_key_value()?.0), *source))
        });
        if let Some(switch) = oldest.max().and_then(|(_, number, source)| self.remove(source, number.0)) {
            switch.cut();
        }
    }

    fn remove(&mut self, source: IpAddr, number: u64) -> Option<Switch> {
        let waiting = self.by_source.get_mut(&source)?;
        let switch = waiting.remove(&number)?;
        if waiting.is_empty() {
            self.by_source.remove(&source);
        }
        self.count -= 1;
        Some(switch)
    }
}

/// One subscriber has a whole IPv6 /64.
fn source_of(address: SocketAddr) -> IpAddr {
    match address.ip().to_canonical() {
        IpAddr::V6(address) => Ipv6Addr::from_bits(address.to_bits() & (u128::MAX << 64)).into(),
        address => address,
    }
}

#[cfg(test)]
mod tests {
    use futures_util::FutureExt;

    use super::*;

    #[test]
    fn a_flood_from_one_source_costs_only_that_source() {
        let (mut strangers, caller) = (Strangers::default(), Switch::default());
        strangers.add([192, 0, 2, 1].into(), 0, caller.clone());
        let flood: Vec<Switch> = (0..2 * MAX_STRANGERS).map(|_| Switch::default()).collect();
        for (number, switch) in (1..).zip(&flood) {
            strangers.add([192, 0, 2, 2].into(), number, switch.clone());
        }
        let is_cut = |switch: &Switch| switch.closed().now_or_never().is_some();
        assert!(!is_cut(&caller));
        assert_eq!(flood.iter().position(|switch| !is_cut(switch)), Some(MAX_STRANGERS + 1));
    }
}
