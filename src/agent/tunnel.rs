//! TCP connections and listeners that have been cleared.

use std::io;
use std::pin::pin;
use std::time::Duration;

use tokio::io::AsyncWriteExt;
use tokio::net::{TcpListener, TcpStream, lookup_host};
use tokio::time::timeout;

use super::machine::Cleared;
use super::streams::{feed, pour};
use crate::policy::may_connect;
use crate::ssh::channel::Reader;
use crate::ssh::link::Answer;
use crate::ssh::refusal::Refusal;
use crate::ssh::server::Connection;
use crate::ssh::session::{Output, Session};

const CONNECT_DEADLINE: Duration = Duration::from_secs(10);
/// How long the far end has to take the last bytes of a caller that has left.
const GRACE: Duration = Duration::from_secs(10);
const PAUSE_AFTER_ERROR: Duration = Duration::from_millis(50);
const FIRST_UNPRIVILEGED_PORT: u16 = 1024;

pub(super) async fn connect(cleared: &Cleared, port: u16, session: &mut Session) -> Result<(), Refusal> {
    let host = endpoint(cleared)?;
    let failed =
        |error: io::Error| Refusal::unavailable(format!("the host could not connect to {host} port {port}: {error}"));
    // What is checked is what is dialled, so a name cannot change its meaning in between.
    let allowed: Vec<_> =
        lookup_host((host, port)).await.map_err(failed)?.filter(|to| may_connect(&cleared.case, *to)).collect();
    if allowed.is_empty() {
        return Err(Refusal::unlisted_address(host));
    }
    let connected = timeout(CONNECT_DEADLINE, TcpStream::connect(allowed.as_slice())).await;
    let stream = connected.map_err(io::Error::from).flatten().map_err(failed)?;
    if session.output.reply(Ok(Answer::Started)).await.is_ok() {
        carry(stream, &mut session.input, &session.output).await;
    }
    Ok(())
}

/// Listens until the gateway closes the channel.
pub(super) async fn listen(
    cleared: &Cleared,
    port: u16,
    session: &mut Session,
    connection: &Connection,
) -> Result<(), Refusal> {
    let host = endpoint(cleared)?;
    if (1..FIRST_UNPRIVILEGED_PORT).contains(&port) && cleared.account.uid != 0 {
        return Err(Refusal::denied(format!("only root may listen on port {port}")));
    }
    let failed =
        |error: io::Error| Refusal::unavailable(format!("the host could not listen on {host} port {port}: {error}"));
    let listener = TcpListener::bind((host, port)).await.map_err(failed)?;
    let port = listener.local_addr().map_err(failed)?.port();
    // If the gateway has gone, its channel says so below.
    let _ = session.output.reply(Ok(Answer::Listening { port })).await;
    loop {
        let accepted = tokio::select! {
            accepted = listener.accept() => accepted,
            () = session.input.discard() => return Ok(()),
        };
        let Ok((stream, origin)) = accepted else {
            tokio::time::sleep(PAUSE_AFTER_ERROR).await;
            continue;
        };
        let (connection, host) = (connection.clone(), host.to_owned());
        tokio::spawn(async move {
            let origin = (&*origin.ip().to_string(), origin.port().into());
            if let Ok((mut input, output)) = connection.forward((&host, port), origin, None).await {
                carry(stream, &mut input, &output).await;
                let _ = output.close().await;
            }
        });
    }
}

fn endpoint(cleared: &Cleared) -> Result<&str, Refusal> {
    cleared.plan.endpoint.as_deref().ok_or_else(|| Refusal::denied("the request names no address"))
}

/// Until both directions have ended. Either may end long before the other.
async fn carry(mut stream: TcpStream, input: &mut Reader, output: &Output) {
    // Whatever is written has already waited its turn in an SSH packet.
    let _ = stream.set_nodelay(true);
    let (from, mut to) = stream.split();
    let mut poured = pin!(async {
        pour(from, |data| output.stdout(data)).await;
        let _ = output.eof().await;
    });
    let mut all_poured = false;
    {
        let mut fed = pin!(async {
            feed(input, &mut to).await;
            let _ = to.shutdown().await;
        });
        loop {
            tokio::select! {
                () = &mut fed => break,
                () = &mut poured, if !all_poured => all_poured = true,
                () = output.gone().cancelled() => return drop(timeout(GRACE, fed).await),
            }
        }
    }
    if !all_poured {
        tokio::select! {
            () = poured => {}
            () = input.discard() => {}
        }
    }
}
