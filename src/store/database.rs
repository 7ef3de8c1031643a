//! Opening and migrating the database, and running statements in it.

use std::cell::RefCell;
use std::fs::OpenOptions;
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;
use std::time::Duration;

use jiff::Timestamp;
use rusqlite::{Connection, OptionalExtension, Params, Row, TransactionBehavior};

use super::StoreError;
use super::audit::Record;

/// The format version is the number of migrations applied.
const MIGRATIONS: &[&str] = &[include_str!("migrations/0001_first.sql")];
/// How long to wait for another process, such as the CLI, that is writing.
const BUSY_TIMEOUT: Duration = Duration::from_secs(5);

pub(super) fn open(path: &Path) -> Result<Connection, StoreError> {
    create_private(path)?;
    let mut connection = Connection::open(path)?;
    connection.busy_timeout(BUSY_TIMEOUT)?;
    connection.set_prepared_statement_cache_capacity(64);
    let outdated = !missing_migrations(&connection)?.is_empty();
    connection.pragma_update(None, "journal_mode", "WAL")?;
    connection.pragma_update(None, "secure_delete", "FAST")?;
    if outdated {
        let transaction = connection.transaction_with_behavior(TransactionBehavior::Immediate)?;
        for migration in missing_migrations(&transaction)? {
            transaction.execute_batch(migration)?;
        }
        transaction.pragma_update(None, "user_version", MIGRATIONS.len() as u32)?;
        transaction.commit()?;
    }
    Ok(connection)
}

/// SQLite would make the file with the usual mode, and gives its other files the mode of this one.
pub(super) fn create_private(path: &Path) -> Result<(), StoreError> {
    // Closing a descriptor of the file would drop this process's locks on it, so touch only a new one.
    if !path.exists() {
        OpenOptions::new().append(true).create(true).mode(0o600).open(path).map_err(StoreError::new)?;
    }
    Ok(())
}

fn missing_migrations(connection: &Connection) -> Result<&'static [&'static str], StoreError> {
    let version: u32 = connection.pragma_query_value(None, "user_version", |row| row.get(0))?;
    MIGRATIONS.get(version as usize..).ok_or_else(|| {
        let known = MIGRATIONS.len();
        StoreError(format!("a newer Gatehouse wrote this database (format {version}; this one reads up to {known})"))
    })
}

/// One atomic piece of work in the store.
pub struct Transaction<'a> {
    connection: &'a Connection,
    /// To be logged once they are committed.
    pub(super) recorded: RefCell<Vec<Record>>,
}

impl<'a> Transaction<'a> {
    pub(super) fn new(connection: &'a Connection) -> Transaction<'a> {
        Transaction { connection, recorded: RefCell::default() }
    }

    /// Gives the number of rows changed.
    pub(super) fn execute(&self, sql: &str, parameters: impl Params) -> Result<usize, StoreError> {
        Ok(self.connection.prepare_cached(sql)?.execute(parameters)?)
    }

    pub(super) fn row<T>(
        &self,
        sql: &str,
        parameters: impl Params,
        read: impl FnOnce(&Row<'_>) -> Result<T, StoreError>,
    ) -> Result<Option<T>, StoreError> {
        self.connection.prepare_cached(sql)?.query_row(parameters, |row| Ok(read(row))).optional()?.transpose()
    }

    pub(super) fn rows<T>(
        &self,
        sql: &str,
        parameters: impl Params,
        read: impl FnMut(&Row<'_>) -> Result<T, StoreError>,
    ) -> Result<Vec<T>, StoreError> {
        self.connection.prepare_cached(sql)?.query_and_then(parameters, read)?.collect()
    }
}

pub(super) fn time_in(row: &Row<'_>, column: &str) -> Result<Timestamp, StoreError> {
    Timestamp::from_millisecond(row.get(column)?).map_err(StoreError::new)
}

pub(super) fn json_in<T: serde::de::DeserializeOwned>(row: &Row<'_>, column: &str) -> Result<T, StoreError> {
    Ok(serde_json::from_str(&row.get::<_, String>(column)?)?)
}
