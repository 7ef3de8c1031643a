//! What happens at run time, kept in SQLite. All access is a closure over a `Transaction`, whose methods are the only SQL.

mod agents;
pub mod approvals;
pub mod audit;
pub mod authenticators;
mod database;
mod writer;

use std::path::Path;
use std::sync::Arc;

use parking_lot::Mutex;
use rusqlite::Connection;

pub use database::Transaction;
use writer::{Durability, Writer};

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
    reader: Arc<Mutex<Connection>>,
}

impl Store {
    /// Opens the database, making or migrating it as needed.
    pub fn open(path: &Path) -> Result<Store, StoreError> {
        let open = || -> Result<Store, StoreError> {
            let writer = Writer::start(database::open(path)?)?;
            Ok(Store { writer, reader: Arc::new(Mutex::new(database::open(path)?)) })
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
        let reader = self.reader.clone();
        let reading = tokio::task::spawn_blocking(move || work(&Transaction::new(&*reader.lock().transaction()?)));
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
