//! The audit log. Each record's hash covers its text and the hash before it.

use std::collections::BTreeMap;

use jiff::Timestamp;
use rusqlite::params;
use serde::{Deserialize, Serialize};

use super::{Store, StoreError, Transaction, digest};
use crate::content::{MASK, Reading, mask, mask_text};
use crate::policy::{Layer, Verdict};
use crate::shell::Dialect;

const PAGE: u32 = 512;
/// Anything shorter would be found in ordinary words.
const MIN_QUOTED_SECRET_BYTES: usize = 4;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Record {
    pub seq: i64,
    pub time: Timestamp,
    pub event: Event,
    #[serde(flatten)]
    pub entry: Entry,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Event {
    /// About to run.
    Allowed,
    /// Refused by a limit, or for want of a confirmation.
    Blocked,
    /// Held for a person.
    Requested,
    Granted,
    Rejected,
    TimedOut,
    /// A transfer has read, written or deleted one file.
    File,
    /// An allowed request has ended.
    Finished,
    /// The host could not be reached, or could not start the request.
    Failed,
    /// A second factor was not accepted.
    WrongCode,
    /// An authenticator, a passkey or an agent was enrolled.
    Enrolled,
    /// The gate ended a request that was running.
    Ended,
    GrantAdded,
    GrantRevoked,
    ClientAdded,
    ClientRemoved,
    Paused,
    Resumed,
    Revoked,
    Reinstated,
    Invited,
    /// A passkey was removed.
    Unenrolled,
    /// On the approval page.
    SignedIn,
    SignedOut,
    /// A host's text in an MCP result looked written to steer the model.
    Suspicious,
    /// Retention is removing old records.
    Pruned,
    /// A backup was put back.
    Restored,
}

/// What a record says. A field that does not apply is left out.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Entry {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub caller: Option<String>,
    /// The person who answers for the caller.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub owner: Option<String>,
    /// The caller's address.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub from: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub host: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub account: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub tool: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub command: Option<String>,
    /// The script that a shell took from the caller's input.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub script: Option<String>,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub terminal: bool,
    /// A path, or a tunnel's address.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub target: Option<String>,
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub env: BTreeMap<String, String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub dialect: Option<Dialect>,
    /// The account's home, which the command was judged in.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub home: Option<String>,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub confines: bool,
    /// The caller's own reason.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub reason: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub verdict: Option<Verdict>,
    /// The limit that gave the verdict.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub layer: Option<Layer>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub reasons: Vec<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub approval: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub grant: Option<String>,
    /// The person who decided.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub by: Option<String>,
    /// The `seq` of the `allowed` record that this follows up.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub run: Option<i64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub status: Option<u32>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub signal: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub bytes_in: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub bytes_out: Option<u64>,
    /// The bytes of one file that were read or written, or that it had when it was deleted or renamed.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub size: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub note: Option<String>,
}

impl Entry {
    /// The start of a record that follows up this `allowed` one.
    pub fn sequel(self, run: i64) -> Entry {
        let Entry { caller, owner, host, account, tool, .. } = self;
        Entry { caller, owner, host, account, tool, run: Some(run), ..Entry::default() }
    }

    /// The entry as it may be kept or sent on: with the secrets in the caller's text masked.
    pub fn masked(mut self) -> Entry {
        let mut secrets = Vec::new();
        for text in [&mut self.command, &mut self.script, &mut self.target].into_iter().flatten() {
            let masked = mask(text.as_bytes(), Reading::Code);
            secrets.extend(masked.secrets.iter().map(|secret| String::from_utf8_lossy(secret).into_owned()));
            *text = String::from_utf8_lossy(&masked.bytes).into_owned();
        }
        for (name, value) in &mut self.env {
            if !mask(format!("{name}={value}").as_bytes(), Reading::Data).secrets.is_empty() {
                *value = MASK.to_owned();
            }
        }
        // A reason quotes a word without the words around it that showed it to be a secret.
        secrets.retain(|secret| secret.len() >= MIN_QUOTED_SECRET_BYTES);
        for text in self.reasons.iter_mut().chain(&mut self.note).chain(&mut self.reason) {
            *text = secrets.iter().fold(mask_text(text, Reading::Code), |text, secret| text.replace(secret, MASK));
        }
        self
    }

    /// What was asked for, in one piece of text.
    pub fn subject(&self) -> &str {
        self.command.as_deref().or(self.target.as_deref()).or(self.tool.as_deref()).unwrap_or_default()
    }
}

impl Record {
    /// Commands stay out of the log, which is seldom as well guarded as the store.
    pub(super) fn log(&self) {
        // A transfer has thousands of these, and without their paths they say nothing.
        if self.event == Event::File {
            return;
        }
        let Entry { caller, host, account, tool, approval, grant, by, run, status, .. } = &self.entry;
        let (event, verdict) = (word(&self.event), self.entry.verdict.as_ref().map(word));
        tracing::info!(target: "audit", event, seq = self.seq, caller, host, account, tool, verdict, approval, grant, by, run, status);
    }
}

/// The name under which a plain enum is stored and shown.
pub fn word(value: &impl Serialize) -> String {
    serde_json::to_value(value).ok().and_then(|value| value.as_str().map(str::to_owned)).unwrap_or_default()
}

/// Which records to read.
#[derive(Clone, Debug, Default)]
pub struct Filter {
    pub caller: Option<String>,
    pub host: Option<String>,
    pub verdict: Option<Verdict>,
    pub since: Option<Timestamp>,
    pub until: Option<Timestamp>,
}

/// A record as it is stored.
pub struct Row {
    pub seq: i64,
    pub body: String,
    pub hash: String,
    columns: Columns,
}

#[derive(PartialEq)]
struct Columns {
    time: i64,
    caller: Option<String>,
    host: Option<String>,
    verdict: Option<String>,
}

impl Columns {
    fn of(record: &Record) -> Columns {
        let Entry { caller, host, verdict, .. } = &record.entry;
        let (caller, host, verdict) = (caller.clone(), host.clone(), verdict.as_ref().map(word));
        Columns { time: record.time.as_millisecond(), caller, host, verdict }
    }
}

impl Row {
    /// The stored text, with the hash added as a last field.
    pub fn json(&self) -> String {
        format!("{},\"hash\":\"{}\"}}", self.body.strip_suffix('}').unwrap_or(&self.body), self.hash)
    }

    /// Why this is not the record with that number which follows that hash, if it is not.
    pub(super) fn fault(&self, seq: i64, previous: &str) -> Option<&'static str> {
        if self.seq != seq {
            Some("it is missing")
        } else if self.hash != link(previous, &self.body) {
            Some("it does not match its hash")
        } else if !self.record().is_ok_and(|record| record.seq == seq && Columns::of(&record) == self.columns) {
            Some("it is filed under other values than it holds")
        } else {
            None
        }
    }

    pub fn record(&self) -> Result<Record, StoreError> {
        serde_json::from_str(&self.body).map_err(|error| StoreError(format!("record {} is damaged: {error}", self.seq)))
    }
}

impl Transaction<'_> {
    /// Appends a record, and gives its `seq`.
    pub fn record(&self, event: Event, entry: Entry) -> Result<i64, StoreError> {
        let head = "SELECT seq, hash FROM audit ORDER BY seq DESC LIMIT 1";
        let (last, previous): (i64, String) =
            self.row(head, [], |row| Ok((row.get(0)?, row.get(1)?)))?.unwrap_or_default();
        let record = Record { seq: last + 1, time: Timestamp::now(), event, entry: entry.masked() };
        let body = serde_json::to_string(&record)?;
        let Columns { time, caller, host, verdict } = Columns::of(&record);
        self.execute(
            "INSERT INTO audit (seq, time, caller, host, verdict, body, hash) VALUES (?1, ?2, ?3, ?4, ?5, ?6, ?7)",
            params![record.seq, time, caller, host, verdict, body, link(&previous, &body)],
        )?;
        self.recorded.borrow_mut().push(record);
        Ok(last + 1)
    }

    fn last_seq(&self) -> Result<i64, StoreError> {
        Ok(self.row("SELECT seq FROM audit ORDER BY seq DESC LIMIT 1", [], |row| Ok(row.get(0)?))?.unwrap_or_default())
    }

    /// The first and the last record that the filter's times could select. The clock may have jumped in between.
    fn audit_span(&self, filter: &Filter) -> Result<(i64, i64), StoreError> {
        let (Filter { caller: None, host: None, verdict: None, .. }, true) =
            (filter, filter.since.or(filter.until).is_some())
        else {
            return Ok((i64::MIN, i64::MAX));
        };
        let times = [filter.since.unwrap_or(Timestamp::MIN), filter.until.unwrap_or(Timestamp::MAX)]
            .map(Timestamp::as_millisecond);
        let sql = "SELECT min(seq), max(seq) FROM audit INDEXED BY audit_by_time WHERE time BETWEEN ?1 AND ?2";
        let span = self.row(sql, times, |row| Ok(row.get::<_, Option<i64>>(0)?.zip(row.get(1)?)))?.flatten();
        let (first, last) = span.unwrap_or((self.last_seq()? + 1, 0));
        Ok((first, if filter.until.is_some() { last } else { i64::MAX }))
    }

    pub(super) fn audit_page(&self, filter: &Filter, after: i64, through: i64) -> Result<Vec<Row>, StoreError> {
        let [since, until] = [filter.since, filter.until].map(|time| time.map(Timestamp::as_millisecond));
        let given = [
            ("host", "?4", filter.host.is_some()),
            ("caller", "?3", filter.caller.is_some()),
            ("verdict", "?5", filter.verdict.is_some()),
        ];
        let given = given.iter().filter(|(.., is_given)| *is_given);
        let index =
            given.clone().next().map(|(column, ..)| format!("INDEXED BY audit_by_{column}")).unwrap_or_default();
        let equal: String = given.map(|(column, value, _)| format!(" AND {column} = {value}")).collect();
        self.rows(
            &format!(
                "SELECT seq, body, hash, time, caller, host, verdict FROM audit {index} WHERE seq > ?1 AND seq <= ?2{equal}
                   AND (?6 IS NULL OR time >= ?6) AND (?7 IS NULL OR time <= ?7) ORDER BY seq LIMIT {PAGE}"
            ),
            params![after, through, filter.caller, filter.host, filter.verdict.as_ref().map(word), since, until],
            |row| {
                let columns =
                    Columns { time: row.get(3)?, caller: row.get(4)?, host: row.get(5)?, verdict: row.get(6)? };
                Ok(Row { seq: row.get(0)?, body: row.get(1)?, hash: row.get(2)?, columns })
            },
        )
    }
}

/// Reads the log from its start, a page at a time.
pub struct Pages {
    store: Store,
    filter: Filter,
    /// None until the first page.
    span: Option<(i64, i64)>,
}

impl Pages {
    pub fn new(store: &Store, filter: Filter) -> Pages {
        Pages { store: store.clone(), filter, span: None }
    }

    /// Leaves out what is in the log so far.
    pub async fn skip_to_end(&mut self) -> Result<(), StoreError> {
        self.span = Some((self.store.read(|store| store.last_seq()).await?, i64::MAX));
        Ok(())
    }

    /// None at the end, though a later call gives what was added since.
    pub async fn next(&mut self) -> Result<Option<Vec<Row>>, StoreError> {
        let (filter, span) = (self.filter.clone(), self.span);
        let reading = self.store.read(move |store| {
            let first_span = || store.audit_span(&filter).map(|(first, last)| (first.saturating_sub(1), last));
            let (after, through) = span.map_or_else(first_span, Ok)?;
            let page = store.audit_page(&filter, after, through)?;
            // What did not match is not searched again.
            let searched =
                if page.len() < PAGE as usize { store.last_seq()? } else { page.last().map_or(after, |last| last.seq) };
            Ok((page, (searched, through)))
        });
        let (page, span) = reading.await?;
        self.span = Some(span);
        Ok(Some(page).filter(|page| !page.is_empty()))
    }
}

fn link(previous: &str, body: &str) -> String {
    digest(&[previous.as_bytes(), body.as_bytes()])
}
