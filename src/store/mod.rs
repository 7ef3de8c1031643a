//! What happens at run time, kept in SQLite. All access is a closure over a `Transaction`, whose methods are the only SQL.

mod agents;
pub mod approvals;
pub mod audit;
pub mod authenticators;
pub mod chain;
pub mod copy;
mod database;
mod export;
pub mod grants;
mod invitations;
pub mod outbox;
pub mod passes;
pub mod passkeys;
pub mod roster;
mod sessions;
pub mod subscriptions;
mod writer;

use std::path::{Path, PathBuf};
use std::sync::Arc;

use parking_lot::Mutex;
use rusqlite::Connection;
use tokio::sync::Semaphore;

pub use database::Transaction;
use writer::{Durability, Writer};

/// Reads that go on at once, so that a long one does not hold up a decision or a pause.
const MAX_READERS: usize = 8;

#[derive(Clone, Debug, thiserror::Error)]
#[error("{0}")]
pub struct StoreError(String);

impl StoreError {
    pub fn new(cause: impl ToString) -> StoreError {
        StoreError(cause.to_string())
    }
}

impl From<rusqlite::Error> for StoreError {
    fn from(error: rusqlite::Error) -> StoreError {
        StoreError::new(error)
    }
}

impl From<serde_json::Error> for StoreError {
    fn from(error: serde_json::Error) -> StoreError {
        StoreError::new(error)
    }
}

/// Work for the store.
pub trait Work<T>: FnOnce(&Transaction<'_>) -> Result<T, StoreError> + Send + 'static {}
impl<T, F: FnOnce(&Transaction<'_>) -> Result<T, StoreError> + Send + 'static> Work<T> for F {}

#[derive(Clone)]
pub struct Store {
    writer: Writer,
    readers: Arc<Readers>,
    turns: Arc<Semaphore>,
}

struct Readers {
    path: PathBuf,
    idle: Mutex<Vec<Connection>>,
}

impl Store {
    /// Opens the database, making or migrating it as needed.
    pub fn open(path: &Path) -> Result<Store, StoreError> {
        let open = || -> Result<Store, StoreError> {
            let writer = Writer::start(database::open(path)?)?;
            let readers = Arc::new(Readers { path: path.to_owned(), idle: Mutex::new(vec![database::open(path)?]) });
            Ok(Store { writer, readers, turns: Arc::new(Semaphore::new(MAX_READERS)) })
        };
        open().map_err(|error| StoreError(format!("{}: {error}", path.display())))
    }

    /// Does the work atomically. It is on disk when this completes. It happens even if the future is dropped.
    pub fn write<T: Send + 'static, W: Work<T>>(
        &self,
        work: W,
    ) -> impl Future<Output = Result<T, StoreError>> + use<T, W> {
        self.writer.submit(Durability::OnDisk, work)
    }

    /// As `write`, but only a later `write` is sure to bring it to disk. It survives a crash, but not a power cut.
    pub fn write_unsynced<T: Send + 'static, W: Work<T>>(
        &self,
        work: W,
    ) -> impl Future<Output = Result<T, StoreError>> + use<T, W> {
        self.writer.submit(Durability::Written, work)
    }

    /// Reads without holding up any writer.
    pub async fn read<T: Send + 'static>(&self, work: impl Work<T>) -> Result<T, StoreError> {
        let (readers, turn) =
            (self.readers.clone(), self.turns.clone().acquire_owned().await.map_err(StoreError::new)?);
        let reading = tokio::task::spawn_blocking(move || {
            let idle = readers.idle.lock().pop();
            let mut connection = idle.map_or_else(|| database::open(&readers.path), Ok)?;
            let read = work(&Transaction::new(&*connection.transaction()?));
            readers.idle.lock().push(connection);
            drop(turn);
            read
        });
        reading.await.map_err(StoreError::new)?
    }
}

/// SHA-256 of the parts, in hexadecimal.
pub fn digest(parts: &[&[u8]]) -> String {
    let mut context = ring::digest::Context::new(&ring::digest::SHA256);
    parts.iter().for_each(|part| context.update(part));
    hex::encode(context.finish())
}

#[cfg(test)]
mod tests;
