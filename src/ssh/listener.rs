//! Accepting connections, so that strangers cannot keep a real peer out.

use std::net::{IpAddr, Ipv6Addr, SocketAddr};
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::net::TcpListener;
use tokio::time::timeout;

use super::socket::{Socket, Switch};
use super::strangers::Strangers;
use crate::counters::Counter;
use crate::quota::Limit;

/// A connection is slow once it has used one in this many parts of its time.
const SLOW_PART: u32 = 6;
const PAUSE_AFTER_ERROR: Duration = Duration::from_millis(50);

/// The limits on connections that have not logged in.
#[derive(Clone, Copy)]
pub struct LoginLimits {
    pub time: Duration,
    pub waiting: Limit,
    pub slow_per_source: Limit,
    /// On an HTTP port nobody logs in, so a connection that never does has not failed.
    pub is_expected: bool,
}

/// Runs `serve` for each connection, for ever.
pub async fn accept<F>(listener: TcpListener, limits: impl Fn() -> LoginLimits, serve: impl Fn(Socket, SocketAddr) -> F)
where
    F: Future<Output = ()> + Send + 'static,
{
    let (strangers, mut failing) = (Arc::new(Mutex::new(Strangers::default())), false);
    for number in 0.. {
        let (stream, address) = match listener.accept().await {
            Ok(accepted) => accepted,
            Err(error) => {
                if !std::mem::replace(&mut failing, true) {
                    tracing::warn!(%error, "a connection could not be accepted");
                }
                // Most likely descriptors have run out, and a stranger's will do.
                strangers.lock().evict();
                tokio::time::sleep(PAUSE_AFTER_ERROR).await;
                continue;
            }
        };
        failing = false;
        let Ok(socket) = Socket::tcp(stream) else { continue };
        let (switch, source, strangers, limits) = (socket.switch(), source_of(address), strangers.clone(), limits());
        strangers.lock().add(source, number, switch.clone(), limits.waiting);
        tokio::spawn(serve(socket, address));
        tokio::spawn(async move {
            let prompt = limits.time / SLOW_PART;
            if timeout(prompt, expect_login(&switch, limits.time)).await.is_err() {
                strangers.lock().note_slow(source, number, limits.slow_per_source);
            }
            let logged_in = expect_login(&switch, limits.time - prompt).await;
            let mut strangers = strangers.lock();
            strangers.remove(source, number);
            match (limits.is_expected, logged_in) {
                (false, _) => {}
                (true, true) => Counter::Logins.add("ok"),
                (true, false) => {
                    Counter::Logins.add("failed");
                    strangers.note_failure(source);
                }
            }
        });
    }
}

/// Cuts the connection unless it logs in in time. Says whether it did.
pub async fn expect_login(switch: &Switch, time: Duration) -> bool {
    tokio::select! {
        biased;
        () = switch.logged_in() => return true,
        () = switch.closed() => {}
        () = tokio::time::sleep(time) => switch.cut(),
    }
    false
}

/// One subscriber has a whole IPv6 /64.
fn source_of(address: SocketAddr) -> IpAddr {
    match address.ip().to_canonical() {
        IpAddr::V6(address) => Ipv6Addr::from_bits(address.to_bits() & (u128::MAX << 64)).into(),
        address => address,
    }
}
