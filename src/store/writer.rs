//! The one thread that writes. Work that arrives together shares a commit, and so a wait for the disk.

use std::sync::mpsc;

use rusqlite::{Connection, TransactionBehavior};
use tokio::sync::oneshot;

use super::audit::word;
use super::{StoreError, Transaction, Work};
use crate::counters::Counter;

const MAX_BATCH: usize = 256;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Durability {
    Written,
    OnDisk,
}

#[derive(Clone)]
pub(super) struct Writer(mpsc::Sender<Box<dyn Job>>);

impl Writer {
    pub(super) fn start(mut connection: Connection) -> Result<Writer, StoreError> {
        let (sender, jobs) = mpsc::channel::<Box<dyn Job>>();
        let serve = move || {
            while let Ok(first) = jobs.recv() {
                let mut batch: Vec<_> = std::iter::once(first).chain(jobs.try_iter().take(MAX_BATCH)).collect();
                let committed = commit(&mut connection, &mut batch);
                Counter::StoreCommits.add(if committed.is_ok() { "ok" } else { "failed" });
                batch.into_iter().for_each(|job| job.answer(committed.clone()));
            }
        };
        std::thread::Builder::new().name("store".to_owned()).spawn(serve).map_err(StoreError::new)?;
        Ok(Writer(sender))
    }

    pub(super) fn submit<T: Send + 'static, W: Work<T>>(
        &self,
        durability: Durability,
        work: W,
    ) -> impl Future<Output = Result<T, StoreError>> + use<T, W> {
        let (reply, answer) = oneshot::channel();
        let stopped = || StoreError::new("the store has stopped");
        // A job that cannot be sent is dropped, and its reply with it.
        let _ = self.0.send(Box::new(Pending { durability, work: Some(work), outcome: Err(stopped()), reply }));
        async move { answer.await.map_err(|_| stopped())? }
    }
}

fn commit(connection: &mut Connection, batch: &mut [Box<dyn Job>]) -> Result<(), StoreError> {
    let on_disk = batch.iter().any(|job| job.durability() == Durability::OnDisk);
    connection.pragma_update(None, "synchronous", if on_disk { "FULL" } else { "NORMAL" })?;
    let mut whole = connection.transaction_with_behavior(TransactionBehavior::Immediate)?;
    let mut recorded = Vec::new();
    for job in batch {
        let part = whole.savepoint()?;
        let transaction = Transaction::new(&part);
        if job.run(&transaction) {
            recorded.append(&mut transaction.recorded.take());
            part.commit()?;
        } else {
            // Fails if the error, such as a full disk, rolled back the whole batch.
            part.finish()?;
        }
    }
    whole.commit()?;
    for record in recorded {
        Counter::AuditRecords.add(&word(&record.event));
        record.log();
    }
    Ok(())
}

trait Job: Send {
    fn durability(&self) -> Durability;
    /// Says whether the work succeeded.
    fn run(&mut self, transaction: &Transaction<'_>) -> bool;
    fn answer(self: Box<Self>, committed: Result<(), StoreError>);
}

struct Pending<T, W> {
    durability: Durability,
    work: Option<W>,
    outcome: Result<T, StoreError>,
    reply: oneshot::Sender<Result<T, StoreError>>,
}

impl<T: Send, W: Work<T>> Job for Pending<T, W> {
    fn durability(&self) -> Durability {
        self.durability
    }

    fn run(&mut self, transaction: &Transaction<'_>) -> bool {
        if let Some(work) = self.work.take() {
            self.outcome = work(transaction);
        }
        self.outcome.is_ok()
    }

    fn answer(self: Box<Self>, committed: Result<(), StoreError>) {
        let outcome = match self.outcome {
            Err(cause) if self.work.is_none() => Err(cause),
            outcome => committed.and(outcome),
        };
        if let Err(Err(cause)) = self.reply.send(outcome) {
            tracing::error!(%cause, "a write to the store failed");
        }
    }
}
