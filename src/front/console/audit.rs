//! `audit`, on the console and on the gateway's own command line.

use jiff::Timestamp;

use super::{Console, Failure};
use crate::policy::Verdict;
use crate::ssh::refusal::Refusal;
use crate::store::StoreError;
use crate::store::audit::{Entry, Filter, Pages, Record, Row, word};
use crate::text::visible;

#[derive(clap::Args)]
pub struct Filters {
    /// Only this client's or person's requests
    #[arg(long, visible_alias = "caller", value_name = "NAME")]
    client: Option<String>,
    #[arg(long, value_name = "NAME")]
    host: Option<String>,
    /// allow, confirm, approve or deny
    #[arg(long, value_parser = verdict)]
    verdict: Option<Verdict>,
    /// A time such as 2027-01-02T10:00:00Z, or an age such as 2h
    #[arg(long, value_parser = moment, value_name = "WHEN")]
    since: Option<Timestamp>,
    #[arg(long, value_parser = moment, value_name = "WHEN")]
    until: Option<Timestamp>,
}

impl From<Filters> for Filter {
    fn from(Filters { client, host, verdict, since, until }: Filters) -> Filter {
        Filter { caller: client, host, verdict, since, until }
    }
}

impl Console<'_> {
    pub(super) async fn audit(&self, arguments: Filters) -> Result<(), Failure> {
        if !self.caller.as_person().is_some_and(|person| person.is_admin()) {
            return Err(Refusal::denied("only an owner or an admin may read the audit log").into());
        }
        let mut pages = Pages::new(&self.line.gateway.gate.store, arguments.into());
        while let Some(page) = pages.next().await? {
            self.write(&lines(&page, self.json)?).await?;
        }
        Ok(())
    }
}

/// A line for each record. As JSON it is the stored text, with the hash added as a last field.
pub fn lines(page: &[Row], json: bool) -> Result<String, StoreError> {
    let line = |row: &Row| match json {
        true => Ok(format!("{},\"hash\":\"{}\"}}\n", row.body.strip_suffix('}').unwrap_or(&row.body), row.hash)),
        false => Ok(format!("{}\n", visible(&in_words(&row.record()?)))),
    };
    page.iter().map(line).collect()
}

fn in_words(Record { seq, time, event, entry }: &Record) -> String {
    let Entry { caller, host, account, approval, by, run, status, signal, note, .. } = entry;
    let place =
        host.as_ref().map(|host| account.as_ref().map_or_else(|| host.clone(), |account| format!("{account}@{host}")));
    let details = [
        run.map(|run| format!("of {run}")),
        approval.as_ref().map(|id| format!("request {id}")),
        by.as_ref().map(|person| format!("by {person}")),
        status.map(|status| format!("status {status}")),
        signal.as_ref().map(|signal| format!("signal {signal}")),
        note.clone(),
    ];
    let details: Vec<String> = details.into_iter().flatten().collect();
    let details = (!details.is_empty()).then(|| format!("({})", details.join(", ")));
    // The caller's own text comes last, where it cannot pass for anything else.
    let subject = run.is_none().then(|| entry.subject().to_owned()).filter(|subject| !subject.is_empty());
    let rest: Vec<String> = [caller.clone(), place, details, subject].into_iter().flatten().collect();
    format!("{seq:>5} {time:.0} {:<10} {}", word(event), rest.join("  "))
}

fn verdict(text: &str) -> Result<Verdict, serde_json::Error> {
    serde_json::from_value(text.into())
}

fn moment(text: &str) -> Result<Timestamp, String> {
    let ago = humantime::parse_duration(text).ok().and_then(|age| Timestamp::now().checked_sub(age).ok());
    ago.or_else(|| text.parse().ok())
        .ok_or_else(|| "give a time such as 2027-01-02T10:00:00Z, or an age such as 2h".to_owned())
}
