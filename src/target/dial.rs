//! Dialling an sshd and logging in, with a message of its own for each way that can fail.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use russh::keys::ssh_key::certificate::CertType;
use tokio::sync::Semaphore;

use super::upstream::{HandshakeError, Trust, Upstream};
use super::{DEADLINE, unreachable};
use crate::directory::{GatewayKeys, Host, Login, Sshd};
use crate::gate::Place;
use crate::ssh::address::Address;
use crate::ssh::keys::{Claim, Key, certify};
use crate::ssh::refusal::Refusal;
use crate::ssh::socket::Socket;

/// A certificate only has to last until the login is over.
const CERTIFICATE_LIFETIME: Duration = Duration::from_secs(300);

/// sshd starts to drop connections once 10 have not logged in, and others may be dialling too.
const MAX_DIALS: usize = 6;

/// The turns to log in at each machine, shared by all the hosts that are that machine or lie behind it.
#[derive(Default)]
pub(super) struct Turns(Mutex<HashMap<Vec<Address>, Arc<Semaphore>>>);

impl Turns {
    pub fn at(&self, host: &Host) -> Arc<Semaphore> {
        self.0.lock().entry(host.machine()).or_insert_with(|| Arc::new(Semaphore::new(MAX_DIALS))).clone()
    }
}

pub(super) struct DialError {
    pub refusal: Refusal,
    /// The host answered, and would count another try against the gateway's address.
    pub counts: bool,
}

impl From<Refusal> for DialError {
    fn from(refusal: Refusal) -> DialError {
        DialError { refusal, counts: false }
    }
}

/// The caller holds a turn at the host itself.
pub(super) async fn dial(place: &Place, keys: &GatewayKeys, turns: &Turns) -> Result<Upstream, DialError> {
    let Place { host, account, caller } = place;
    let sshd = host.sshd().ok_or_else(|| unreachable(&host.name, "it has no address"))?;
    let (socket, through) = connect(&host.name, &sshd.address, sshd.via.as_ref(), caller, keys, turns).await?;
    let (pinned, authorities) = (sshd.host_keys.clone(), sshd.host_authorities.clone());
    let trust = Trust::Pinned { keys: pinned, authorities, names: host.names().map(str::to_owned).collect() };
    let mut upstream =
        Upstream::handshake(socket, trust).await.map_err(|error| handshake_failure(&host.name, error))?;
    upstream.through = through;

    let id = format!("gatehouse:{caller}");
    let claim = Claim { kind: CertType::User, id: &id, principals: &[account], lifetime: CERTIFICATE_LIFETIME };
    let certificate = (sshd.login == Login::Certificate).then(|| certify(&keys.client, &claim, &keys.authority));
    let certificate = certificate.transpose().map_err(|error| unreachable(&host.name, error))?;
    if !upstream.log_in(account, &keys.client, certificate).await.map_err(|error| unreachable(&host.name, error))? {
        upstream.hang_up().await;
        return Err(DialError { refusal: refused_login(host, sshd, account), counts: true });
    }
    upstream.switch.log_in();
    Ok(upstream)
}

/// The key that an sshd shows, for a person to check before it is pinned.
pub async fn fetch_host_key(address: &Address, via: Option<&Arc<Host>>, keys: &GatewayKeys) -> Result<Key, Refusal> {
    let name = address.to_string();
    let fetch = async {
        let (socket, _through) = connect(&name, address, via, "operator", keys, &Turns::default()).await?;
        let upstream =
            Upstream::handshake(socket, Trust::Any).await.map_err(|error| handshake_failure(&name, error))?;
        upstream.hang_up().await;
        Ok::<_, DialError>(upstream.host_key.clone())
    };
    let fetched = tokio::time::timeout(DEADLINE, fetch).await.map_err(|_| unreachable(&name, "it did not answer"))?;
    fetched.map_err(|error| error.refusal)
}

async fn connect(
    name: &str,
    address: &Address,
    via: Option<&Arc<Host>>,
    caller: &str,
    keys: &GatewayKeys,
    turns: &Turns,
) -> Result<(Socket, Option<Box<Upstream>>), DialError> {
    let Some(via) = via else {
        let socket = address.connect().await.and_then(Socket::tcp);
        return Ok((
            socket.map_err(|error| unreachable(name, format!("connecting to {address} failed: {error}")))?,
            None,
        ));
    };
    let hop = Place { host: via.clone(), account: via.user.clone(), caller: caller.to_owned() };
    let turn = turns.at(via).acquire_owned().await;
    let through = Box::pin(dial(&hop, keys, turns)).await?;
    drop(turn);
    let channel = through.handle.channel_open_direct_tcpip(&address.host, address.port.into(), "127.0.0.1", 0).await;
    let channel =
        channel.map_err(|error| unreachable(name, format!("{} did not connect to {address}: {error}", via.name)))?;
    Ok((Socket::new(channel.into_stream()), Some(Box::new(through))))
}

fn handshake_failure(name: &str, error: HandshakeError) -> DialError {
    let shown = match error {
        HandshakeError::Failed(error) => return unreachable(name, format!("the SSH handshake failed: {error}")).into(),
        HandshakeError::WrongKey(Some(key)) => format!("it showed {}", key.fingerprint()),
        HandshakeError::WrongKey(None) => "it has no key of the pinned kind".to_owned(),
    };
    let refusal = Refusal::unavailable(format!("the host key of {name} has changed or is not trusted: {shown}")).then(
        "Someone may be in the middle. If the change is meant, the operator must update `host_keys` in gatehouse.toml.",
    );
    DialError { refusal, counts: true }
}

fn refused_login(host: &Host, sshd: &Sshd, account: &str) -> Refusal {
    let remedy = match sshd.login {
        Login::Key => "That account's authorized_keys must hold the gateway's hostkeys/client_ed25519.pub.",
        Login::Certificate => "Its TrustedUserCAKeys must hold the gateway's hostkeys/ca_ed25519.pub.",
    };
    Refusal::unavailable(format!("{} refused the gateway's key for the account `{account}`", host.name)).then(remedy)
}
