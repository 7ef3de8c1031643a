//! What this process has done since it started, for the metrics.

use std::collections::BTreeMap;

use parking_lot::Mutex;

static COUNTS: Mutex<BTreeMap<(Counter, String), u64>> = Mutex::new(BTreeMap::new());

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Counter {
    /// By event.
    AuditRecords,
    /// By the limit's key.
    LimitsReached,
    /// By whether the connection logged in.
    Logins,
    /// By whether the commit succeeded.
    StoreCommits,
}

impl Counter {
    /// A label is one of a few fixed words, never a peer's text.
    pub fn add(self, label: &str) {
        *COUNTS.lock().entry((self, label.to_owned())).or_default() += 1;
    }

    pub fn read(self) -> Vec<(String, u64)> {
        let counts = COUNTS.lock();
        let own = counts.iter().filter(|((counter, _), _)| *counter == self);
        own.map(|((_, label), count)| (label.clone(), *count)).collect()
    }
}
