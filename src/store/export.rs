//! How far the audit log has been sent on.

use serde_json::json;

use super::audit::Filter;
use super::{StoreError, Transaction};

/// The last record and the last checkpoint that were sent.
#[derive(Clone, Copy)]
pub struct Place([i64; 2]);

impl Transaction<'_> {
    /// The next records and checkpoints as JSON, and the place after them.
    pub fn unexported(&self) -> Result<(Vec<String>, Place), StoreError> {
        let place =
            self.row("SELECT record, checkpoint FROM audit_export", [], |row| Ok([row.get(0)?, row.get(1)?]))?;
        let [record, checkpoint] = place.unwrap_or_default();
        let page = self.audit_page(&Filter::default(), record, i64::MAX)?;
        let record = page.last().map_or(record, |last| last.seq);
        let checkpoints = self.checkpoints(checkpoint, record)?;
        let signed = checkpoints.iter().map(|(seq, signed)| json!({ "checkpoint": signed, "of": seq }).to_string());
        let lines = page.iter().map(|row| row.json()).chain(signed).collect();
        Ok((lines, Place([record, checkpoints.last().map_or(checkpoint, |last| last.0)])))
    }

    pub fn mark_exported(&self, Place(place): Place) -> Result<(), StoreError> {
        self.execute("UPDATE audit_export SET record = ?1, checkpoint = ?2", place).map(drop)
    }
}
