//! `copy_between_hosts`, `transfer_start` and `transfer_status`. A file streams through the gateway, and is kept nowhere.

use std::sync::Arc;

use bytes::Bytes;
use ring::digest::{Context as Hasher, SHA256};
use schemars::JsonSchema;
use serde::Deserialize;
use tokio::sync::{oneshot, watch};
use tokio_util::sync::{CancellationToken, DropGuard};

use super::{Arguments, Nature};
use crate::front::mcp::context::{Context, LONGEST_WAIT, done};
use crate::front::mcp::handles::{Handle, Kept, Slot};
use crate::front::mcp::reply::{Answer, Reply};
use crate::front::mcp::sftp::{BATCH_BYTES, Draft, Remote, size_of};
use crate::gate::{Call, Opened};
use crate::policy::{FileOperation, Tool};
use crate::sftp::{self, Located, OpenFlags};

pub struct Transfer {
    /// The handle's own request is the one to the destination.
    source: Opened,
    progress: watch::Receiver<Progress>,
    _stops: DropGuard,
}

#[derive(Default)]
struct Progress {
    size: u64,
    copied: u64,
    verified: u64,
    end: Option<Answer>,
}

impl Kept for Transfer {
    const KIND: &str = "transfer";

    fn is_busy(&self) -> bool {
        self.spent().is_none()
    }

    fn spent(&self) -> Option<usize> {
        self.progress.borrow().end.as_ref().map(|_| 0)
    }
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct Route {
    from_host: String,
    /// A file: absolute, or from the account's home.
    from_path: String,
    to_host: String,
    /// The file to create or replace, with its name.
    to_path: String,
}

/// Copies one file from a host to another, or within one, without passing it through you, and checks its SHA-256. If it
/// takes over 40 s, the result is `running`, with a `transfer` id for transfer_status.
#[derive(Deserialize, JsonSchema)]
pub(super) struct CopyBetweenHosts(Route);

impl Arguments for CopyBetweenHosts {
    const TOOL: Tool = Tool::CopyBetweenHosts;
    const NATURE: Nature = Nature::Acts;

    async fn call(self, context: &Context) -> Answer {
        let transfer = self.0.start(context).await?;
        let answer = transfer.thing.status(LONGEST_WAIT.as_secs_f64(), context).await;
        if transfer.thing.is_busy() && !context.gone.is_cancelled() {
            return answer.map(|reply| reply.with("transfer", &transfer.id));
        }
        context.shelf.transfers.remove(&transfer.id);
        transfer.thing.status(0.0, context).await
    }
}

/// As copy_between_hosts, but in the background: it gives a `transfer` id at once, and goes on when you disconnect.
#[derive(Deserialize, JsonSchema)]
pub(super) struct TransferStart(Route);

impl Arguments for TransferStart {
    const TOOL: Tool = Tool::TransferStart;
    const NATURE: Nature = Nature::Acts;

    async fn call(self, context: &Context) -> Answer {
        let transfer = self.0.start(context).await?;
        transfer.thing.status(0.0, context).await.map(|reply| reply.with("transfer", &transfer.id))
    }
}

/// Tells whether a transfer is `running`, and how many of its bytes are copied and verified, or how it ended.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct TransferStatus {
    transfer: String,
    /// Seconds to wait for its end, at most 40.
    #[serde(default)]
    wait: f64,
}

impl Arguments for TransferStatus {
    const TOOL: Tool = Tool::TransferStatus;
    const NATURE: Nature = Nature::Reads;

    async fn call(self, context: &Context) -> Answer {
        let transfer = context.shelf.transfers.get(&self.transfer)?;
        context.gateway().gate.recheck(&context.line.origin, &transfer.thing.source, Self::TOOL).await?;
        done(context.admit_use_of(&transfer.opened, self.transfer, Bytes::new()).await?).await;
        transfer.thing.status(self.wait, context).await
    }
}

impl Transfer {
    async fn status(&self, wait: f64, context: &Context) -> Answer {
        let mut progress = self.progress.clone();
        context.wait_up_to(wait, async { drop(progress.wait_for(|progress| progress.end.is_some()).await) }).await;
        let Progress { size, copied, verified, end } = &*progress.borrow();
        let counted =
            |reply: Reply| reply.with("size", size).with("copied_bytes", copied).with("verified_bytes", verified);
        end.clone().unwrap_or_else(|| Ok(Reply::new("running"))).map(counted).map_err(counted)
    }
}

/// One end of a copy.
struct Side<'a> {
    remote: Remote<'a>,
    file: Located,
}

impl Route {
    /// Gives the transfer once both ends are cleared.
    async fn start(self, context: &Context) -> Result<Arc<Handle<Transfer>>, Reply> {
        let (slot, stop) = (context.shelf.transfers.slot()?, CancellationToken::new());
        let ((cleared, is_cleared), (reporter, progress)) = (oneshot::channel(), watch::channel(Progress::default()));
        tokio::spawn(self.run(context.detached(stop.clone()), cleared, reporter, slot));
        let _stops = stop.drop_guard();
        let [source, destination] = is_cleared.await.map_err(|_| Reply::failed("the transfer broke off"))??;
        context.shelf.transfers.add(destination, Transfer { source, progress, _stops })
    }

    async fn run(
        self,
        context: Context,
        cleared: oneshot::Sender<Result<[Opened; 2], Reply>>,
        progress: watch::Sender<Progress>,
        slot: Slot,
    ) {
        let (from, to) = match self.clear(&context).await {
            Ok(sides) => sides,
            Err(refusal) => return drop(cleared.send(Err(refusal))),
        };
        progress.send_modify(|progress| progress.size = size_of(&from.file));
        // If the call has gone, the copy is stopped by its token.
        drop(cleared.send(Ok([from.remote.opened.clone(), to.remote.opened.clone()])));
        let copied = copy(&from, &to, &progress).await;
        let end = from.remote.record().await.and(to.remote.record().await).and(copied);
        drop(slot);
        progress.send_modify(|progress| progress.end = Some(end));
    }

    /// Nobody is asked unless both ends could pass, and then once.
    async fn clear<'a>(&self, context: &'a Context) -> Result<(Side<'a>, Side<'a>), Reply> {
        let side = async |host, path| {
            let remote = Remote::open(host, context).await?;
            Ok::<_, Reply>(Side { file: remote.locate(path, true).await?, remote })
        };
        let (from, to) = tokio::join!(side(&self.from_host, &self.from_path), side(&self.to_host, &self.to_path));
        let (mut from, mut to) = (from?, to?);
        let read = from.remote.question(&from.file, FileOperation::Read)?;
        let write = to.remote.question(&to.file, FileOperation::Write)?;
        if !from.file.attributes.is_some_and(|found| found.is_file()) {
            return Err(Reply::failed("`from_path` does not exist, or is not a regular file"));
        }
        let [source, destination] = [&from, &to].map(|side| sftp::policy_path(&side.file.path));
        let covers = format!(
            "it copies {source} on {} to {destination} on {}, with its content unseen",
            self.from_host, self.to_host
        );
        let questions = [write, read].into_iter().flatten().map(|call| Call { covers: Some(covers.clone()), ..call });
        let mut refused = None;
        for admitted in context.admit_all(questions.collect(), Bytes::new()).await? {
            match admitted {
                Ok(permit) => done(permit).await,
                Err(refusal) => refused = Some(refusal.into()),
            }
        }
        refused.map_or(Ok((from, to)), Err)
    }
}

async fn copy(from: &Side<'_>, to: &Side<'_>, progress: &watch::Sender<Progress>) -> Answer {
    let (source, size) = (from.remote.open_file(&from.file, OpenFlags::READ).await?, size_of(&from.file));
    let tally = from.remote.tally(&from.file.path, Tool::ReadFile, None);
    let mode = from.file.attributes.and_then(|found| found.mode).unwrap_or(0o666) & 0o777;
    let mut draft = Draft::begin(&to.remote, &to.file, OpenFlags::READ | OpenFlags::WRITE, mode).await?;
    let (mut sent, mut stored) = (Hasher::new(&SHA256), Hasher::new(&SHA256));
    let mut batch = from.remote.read(&source, 0, BATCH_BYTES, size).await?;
    while !batch.is_empty() {
        sent.update(&batch);
        tally.count_read(batch.len() as u64);
        let next = from.remote.read(&source, draft.written + batch.len() as u64, BATCH_BYTES, size);
        let (next, appended) = tokio::join!(next, draft.append(batch.into()));
        batch = appended.and(next)?;
        progress.send_modify(|progress| progress.copied = draft.written);
    }
    for offset in (0..draft.written).step_by(BATCH_BYTES) {
        let length = (draft.written - offset).min(BATCH_BYTES as u64);
        stored.update(&to.remote.read(&draft.handle, offset, length as usize, draft.written).await?);
        progress.send_modify(|progress| progress.verified = offset + length);
    }
    let [sent, stored] = [sent, stored].map(|hasher| hex::encode(hasher.finish()));
    if sent != stored {
        return Err(Reply::failed("what the destination stored is not what was sent").with("atomic", draft.is_atomic()));
    }
    let reply = Reply::new("ok").with("sha256", sent).with("atomic", draft.is_atomic());
    draft.finish().await?;
    Ok(reply)
}
