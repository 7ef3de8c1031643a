//! Stands between an SFTP client and a host's server. Requests stay pipelined, and file data is passed on as it is.

mod requests;

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use bytes::Bytes;
use parking_lot::Mutex;
use tokio::io::AsyncRead;
use tokio::sync::mpsc;

use self::requests::Requests;
use super::{caller_left, conclude};
use crate::gate::{Conversation, FileSession, Hosts, Outcome, Tally};
use crate::sftp::{self, Code, Located, Packets, Reply};
use crate::ssh::channel::{Event, Reader};
use crate::ssh::refusal::Refusal;
use crate::ssh::session::Output;
use crate::target::{Answered, Exchange, HostChannel};

/// Packets that may wait for the caller.
const QUEUE: usize = 4;

/// The caller's side of a session.
pub(in crate::front) struct Client<'a, R, C> {
    pub requests: R,
    /// Gets `Event::Data` with one whole packet each, and the host's `Event::Stderr`.
    pub replies: mpsc::Sender<Event>,
    pub conversation: &'a mut C,
}

/// What both directions work with.
struct Shared {
    host: Exchange<Then>,
    handles: Mutex<HashMap<Bytes, Arc<Opened>>>,
    replies: mpsc::Sender<Event>,
    bytes_in: AtomicU64,
    bytes_out: AtomicU64,
}

/// A file or folder that the host has open for the caller.
struct Opened {
    located: Located,
    reads: bool,
    writes: bool,
    /// None for a folder.
    tally: Option<Tally>,
}

/// What to do with an answer, besides passing it on.
enum Then {
    Nothing,
    Keep(Opened),
    CountRead(Arc<Opened>),
    /// The file's record waits for this answer, and notes a failure.
    Settle(Arc<Opened>),
    Record(Tally),
}

/// Serves a caller on an SSH channel.
pub(in crate::front) async fn serve(
    session: FileSession<'_>,
    hosts: &impl Hosts,
    input: &mut Reader,
    output: &Output,
    host: &mut HostChannel,
) -> Outcome {
    let (replies, mut queued) = mpsc::channel(QUEUE);
    let deliver = async move {
        let mut ready = Vec::new();
        while queued.recv_many(&mut ready, QUEUE).await > 0 {
            let mut packets = Vec::new();
            for event in ready.drain(..) {
                match event {
                    Event::Stderr(text) => output.stderr(text).await.ok()?,
                    Event::Data(packet) => packets.push(packet),
                    Event::Eof | Event::Reply(_) => {}
                }
            }
            for packets in sftp::gathered(packets) {
                output.stdout(packets).await.ok()?;
            }
        }
        Some(())
    };
    let client = Client { requests: input, replies, conversation: &mut &*output };
    tokio::join!(filter(session, hosts, client, host), deliver).0
}

/// Runs until the host closes its channel, the caller leaves or one of them breaks the protocol.
pub(in crate::front) async fn filter(
    session: FileSession<'_>,
    hosts: &impl Hosts,
    client: Client<'_, impl AsyncRead + Unpin + Send, impl Conversation>,
    host: &mut HostChannel,
) -> Outcome {
    let Client { requests, replies, conversation } = client;
    let (ledger, gone) = (session.ledger().clone(), session.gone().clone());
    let (handles, bytes_in, bytes_out) = Default::default();
    let shared = Shared { host: Exchange::new(host), handles, replies, bytes_in, bytes_out };
    let ended = tokio::select! {
        biased;
        ended = shared.pass_answers(&mut host.output) => ended,
        Err(refusal) = Requests::new(&shared, session, conversation, hosts).pass_all(requests) => Err(refusal),
        refusal = ledger.keep() => Err(refusal),
        () = gone.cancelled() => Err(caller_left()),
    };
    let (bytes_in, bytes_out) = (shared.bytes_in.load(Relaxed), shared.bytes_out.load(Relaxed));
    drop(shared);
    let outcome = Outcome { ending: host.output.ending().cloned(), bytes_in, bytes_out, note: None };
    conclude(outcome, ended.and(ledger.flush().await), conversation).await
}

impl Shared {
    async fn pass_answers(&self, from: &mut Reader) -> Result<(), Refusal> {
        let broken = |cause| {
            Refusal::unavailable(format!("the host does not speak SFTP, or its login prints something first: {cause}"))
        };
        let mut packets = Packets::default();
        while let Some(event) = from.event().await {
            match event {
                Event::Data(data) => packets.push(&data),
                Event::Stderr(_) => self.deliver(event).await?,
                Event::Reply(false) => return Err(Refusal::unavailable("the host has no SFTP subsystem")),
                Event::Eof | Event::Reply(true) => {}
            }
            while let Some(packet) = packets.take().map_err(broken)? {
                if let Some(Answered { packet, reply, then }) = self.host.route(packet).map_err(broken)? {
                    self.note(&reply, then);
                    self.answer(packet).await?;
                }
            }
        }
        Ok(())
    }

    fn note(&self, reply: &Reply, then: Then) {
        let failure = match reply {
            Reply::Status(status) if !matches!(status.code, Code::Ok | Code::Eof) => Some(status),
            _ => None,
        };
        // What never began is worth a record only if the host forbade it.
        let undo = |tally: &Tally| match failure {
            Some(status) if status.code == Code::PermissionDenied => tally.fail(&status.message),
            Some(_) => tally.cancel(),
            None => {}
        };
        match (then, reply) {
            (Then::Keep(opened), Reply::Handle(handle)) => {
                // A copy, so that the handle does not keep a whole buffer alive.
                self.handles.lock().insert(Bytes::copy_from_slice(handle), opened.into());
            }
            (Then::Keep(opened), _) => opened.tally.iter().for_each(undo),
            (Then::Record(tally), _) => undo(&tally),
            (Then::CountRead(opened), Reply::Data(data)) => opened.count_read(data.len() as u64),
            (Then::CountRead(opened) | Then::Settle(opened), _) => {
                opened.tally.iter().zip(failure).for_each(|(tally, status)| tally.fail(&status.message));
            }
            (Then::Nothing, _) => {}
        }
    }

    async fn answer(&self, packet: Bytes) -> Result<(), Refusal> {
        self.bytes_out.fetch_add(packet.len() as u64, Relaxed);
        self.deliver(Event::Data(packet)).await
    }

    async fn deliver(&self, event: Event) -> Result<(), Refusal> {
        self.replies.send(event).await.map_err(|_| caller_left())
    }
}

impl Opened {
    fn count_read(&self, bytes: u64) {
        self.tally.iter().for_each(|tally| tally.count_read(bytes));
    }

    fn count_written(&self, bytes: u64) {
        self.tally.iter().for_each(|tally| tally.count_changed(bytes));
    }
}
