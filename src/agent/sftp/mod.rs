//! The agent's SFTP server. A thread with the account's ids does the work, and this carries its packets.

mod exact;
mod listing;
mod server;

use std::sync::Arc;
use std::time::{Duration, Instant};

use bytes::Bytes;
use tokio::sync::mpsc;

use self::server::{Answer, Server};
use super::disk;
use super::machine::{Cleared, Machine};
use crate::policy::{Case, FileOperation, Files};
use crate::sftp::{Packets, Request};
use crate::ssh::channel::{Ending, Reader};
use crate::ssh::link;
use crate::ssh::refusal::Refusal;
use crate::ssh::session::{Gone, Output, Session};

/// Packets that may wait on each side of the thread.
const QUEUE: usize = 4;
/// How long one reading of the ceiling serves for requests that change nothing.
const CEILING_AGE: Duration = Duration::from_millis(50);

/// A request, and the rules that it is judged by.
struct Task {
    id: u32,
    request: Request,
    files: Arc<Files>,
}

/// Gives the session's ending, unless its caller left first.
pub(super) async fn serve(machine: &Machine, cleared: Cleared, session: &mut Session) -> Option<Ending> {
    let Session { input, output, .. } = session;
    let (tasks, mut next_task) = mpsc::channel::<Task>(QUEUE);
    let (answer, answers) = mpsc::channel(QUEUE);
    let home = Bytes::from(cleared.case.facts.home.clone());
    let served = disk::as_account(&cleared.account, move || {
        let mut server = Server::new(home);
        while let Some(Task { id, request, files }) = next_task.blocking_recv() {
            if answer.blocking_send(server.answer(id, request, &files)).is_err() {
                break;
            }
        }
    });
    output.reply(Ok(link::Answer::Started)).await.ok()?;
    let both_ways = async { tokio::join!(receive(machine, cleared.case, input, tasks), send(answers, output), served) };
    let fault = match output.gone().run_until_cancelled(both_ways).await? {
        (Ok(()), _, Ok(())) => return Some(Ending::Status(0)),
        (Err(refusal), ..) => refusal,
        (_, _, Err(error)) => Refusal::unavailable(format!("the agent cannot serve SFTP as this account: {error}")),
    };
    output.say(&fault.to_string()).await.ok()?;
    Some(Ending::Status(fault.status as u32))
}

async fn receive(machine: &Machine, mut case: Case, from: &mut Reader, to: mpsc::Sender<Task>) -> Result<(), Refusal> {
    let broken = |error: std::io::Error| Refusal::unavailable(error.to_string());
    let (mut packets, mut files) = (Packets::default(), Arc::new(Files::new(&case)));
    let mut ceiling_read = Instant::now();
    while let Some(packet) = packets.read(from).await.map_err(broken)? {
        let id = packet.id();
        let request = Request::decode(&packet.into_bytes()).map_err(|cause| broken(cause.into()))?;
        // A changed ceiling binds the next change at once, and reads in a moment, however old the session is.
        let is_stale = ceiling_read.elapsed() > CEILING_AGE;
        let is_due =
            |operation: &FileOperation| is_stale || !matches!(operation, FileOperation::Read | FileOperation::List);
        if request.clone().paths().iter().any(|used| used.operations.iter().any(is_due)) {
            ceiling_read = Instant::now();
            let ceiling = machine.ceiling()?;
            if !case.ceiling.as_ref().is_some_and(|known| Arc::ptr_eq(known, &ceiling)) {
                case.ceiling = Some(ceiling);
                files = Arc::new(Files::new(&case));
            }
        }
        if to.send(Task { id, request, files: files.clone() }).await.is_err() {
            break;
        }
    }
    Ok(())
}

/// Answers that are ready together go out together.
async fn send(mut answers: mpsc::Receiver<Answer>, to: &Output) -> Result<(), Gone> {
    let mut ready = Vec::new();
    while answers.recv_many(&mut ready, QUEUE).await > 0 {
        for notice in ready.iter().filter_map(|answer| answer.notice.as_ref()) {
            to.say(notice).await?;
        }
        for packets in crate::sftp::gathered(ready.drain(..).map(|answer| answer.packet)) {
            to.stdout(packets).await?;
        }
    }
    Ok(())
}
