//! What is running now: each `allowed` record that has no end yet.

use rusqlite::params;

use super::audit::{Entry, Event, Record};
use super::database::json_in;
use super::{StoreError, Transaction};

const RUNNING: &str = "SELECT body FROM sessions JOIN audit ON seq = run";

impl Transaction<'_> {
    /// Writes the `allowed` record, and gives its `seq`.
    pub fn begin_run(&self, entry: Entry) -> Result<i64, StoreError> {
        let grant = entry.grant.clone();
        let run = self.record(Event::Allowed, entry)?;
        self.execute("INSERT INTO sessions (run, grant_id) VALUES (?1, ?2)", params![run, grant])?;
        Ok(run)
    }

    /// Records the end of `entry.run`.
    pub fn end_run(&self, event: Event, entry: Entry) -> Result<(), StoreError> {
        self.execute("DELETE FROM sessions WHERE run = ?1", [entry.run])?;
        self.record(event, entry).map(drop)
    }

    /// Oldest first.
    pub fn sessions(&self) -> Result<Vec<Record>, StoreError> {
        self.rows(&format!("{RUNNING} ORDER BY run"), [], |row| json_in(row, "body"))
    }

    pub fn session(&self, run: i64) -> Result<Option<Record>, StoreError> {
        self.row(&format!("{RUNNING} WHERE run = ?1"), [run], |row| json_in(row, "body"))
    }

    /// Asks whichever gateway has the run to end it.
    pub fn request_kill(&self, run: i64, by: &str) -> Result<(), StoreError> {
        self.revise("UPDATE sessions SET killed_by = ?2 WHERE run = ?1", params![run, by]).map(drop)
    }

    pub fn request_kills_under(&self, grant: &str, by: &str) -> Result<(), StoreError> {
        self.revise("UPDATE sessions SET killed_by = ?2 WHERE grant_id = ?1", [grant, by]).map(drop)
    }

    /// Closes the runs that a gateway left behind when it stopped.
    pub fn end_abandoned_runs(&self) -> Result<(), StoreError> {
        self.sessions()?.into_iter().try_for_each(|Record { seq, entry, .. }| {
            let note = Some("the gateway stopped, so how it ended is not known".to_owned());
            self.end_run(Event::Finished, Entry { note, ..entry.sequel(seq) })
        })
    }
}
