//! `queue`, `show`, `approve`, `reject` and `wait`.

use std::fmt::Write;
use std::time::Duration;

use jiff::Timestamp;
use serde::Serialize;

use super::{Console, Failure, table};
use crate::approval::{DecisionError, Queue};
use crate::gate::time_left;
use crate::store::approvals::{Evidence, Input, Item, State};
use crate::store::audit::{Entry, word};
use crate::text::visible;

/// `queue` shortens a longer request, and says so.
const SUMMARY_CHARACTERS: usize = 100;

#[derive(Serialize)]
struct Shown<'a> {
    #[serde(flatten)]
    item: &'a Item,
    #[serde(flatten)]
    evidence: Option<&'a Evidence>,
}

impl Console<'_> {
    pub(super) async fn queue(&self) -> Result<(), Failure> {
        let items = self.requests().pending(&self.caller).await?;
        let row = |item: &Item| {
            let entry = &item.request.entry;
            [item.id.clone(), entry.caller.clone().unwrap_or_default(), place(entry), time_left(item), summary(entry)]
        };
        self.print(&items, || match items.is_empty() {
            true => "Nothing is waiting for approval.".to_owned(),
            false => table(["ID", "CALLER", "WHERE", "LEFT", "REQUEST"], items.iter().map(row)),
        })
        .await
    }

    pub(super) async fn show(&self, id: &str) -> Result<(), Failure> {
        let (item, evidence) = self.requests().item(&self.caller, id).await?;
        self.print(&Shown { item: &item, evidence: evidence.as_ref() }, || describe(&item, evidence.as_ref())).await
    }

    pub(super) async fn approve(&mut self, mut ids: Vec<String>, code: Option<String>) -> Result<(), Failure> {
        self.caller.as_person().ok_or(DecisionError::NotAPerson)?;
        if ids.is_empty() {
            ids = match self.requests().pending(&self.caller).await?.as_slice() {
                [] => return Err(Failure::Other("nothing is waiting for approval".to_owned())),
                [only] => vec![only.id.clone()],
                _ => {
                    return Err(Failure::Other(
                        "several requests are waiting: name them by the ids in `queue`".to_owned(),
                    ));
                }
            };
        }
        let code = match code {
            Some(code) => code,
            None => {
                for id in &ids {
                    let (item, evidence) = self.requests().item(&self.caller, id).await?;
                    let output = self.dialogue.output;
                    output.stderr(output.lines(&describe(&item, evidence.as_ref()))).await?;
                }
                let answer = self.dialogue.prompt("Code from your authenticator:").await;
                answer.filter(|code| !code.is_empty()).ok_or_else(|| Failure::Other("no code was given".to_owned()))?
            }
        };
        let items = self.requests().approve(self.caller.clone(), ids, code, Timestamp::now()).await?;
        self.report(&items).await
    }

    pub(super) async fn reject(&self, ids: Vec<String>, reason: String) -> Result<(), Failure> {
        let reason = Some(reason).filter(|reason| !reason.is_empty());
        self.report(&self.requests().reject(self.caller.clone(), ids, reason, Timestamp::now()).await?).await
    }

    pub(super) async fn wait(&mut self, id: &str, timeout: Option<u64>) -> Result<(), Failure> {
        let (item, _) = self.requests().item(&self.caller, id).await?;
        let (gone, limit) = (self.dialogue.output.gone(), timeout.map(Duration::from_secs));
        let item = self.line.gateway.gate.wait_for(&item, limit, &mut self.dialogue, gone).await?;
        self.print(&item, || format!("Request {id} is approved. Send the identical request again to run it once."))
            .await
    }

    async fn report(&self, items: &[Item]) -> Result<(), Failure> {
        let line =
            |item: &Item| format!("{} {}: {}\n", word(&item.state), item.id, visible(&summary(&item.request.entry)));
        self.print(&items, || items.iter().map(line).collect()).await
    }

    fn requests(&self) -> &Queue {
        &self.line.gateway.gate.queue
    }
}

fn place(entry: &Entry) -> String {
    format!("{}@{}", entry.account.as_deref().unwrap_or_default(), entry.host.as_deref().unwrap_or_default())
}

fn summary(entry: &Entry) -> String {
    let mut subject = entry.subject().chars();
    let mut summary: String = subject.by_ref().take(SUMMARY_CHARACTERS).collect();
    if let more @ 1.. = subject.count() {
        summary += &format!(" [and {more} more characters: see `show`]");
    }
    if entry.script.is_some() {
        summary += " [with a script: see `show`]";
    }
    summary
}

/// Everything that an approval would bind, with nothing cut off.
fn describe(item: &Item, evidence: Option<&Evidence>) -> String {
    let entry = &item.request.entry;
    let text = |field: &Option<String>| field.clone().unwrap_or_default();
    let state = match item.state_at(Timestamp::now()) {
        State::Pending => format!("pending, {} left", time_left(item)),
        state => word(&state),
    };
    let mut fields = vec![
        ("Request", format!("{} ({state})", item.id)),
        ("Caller", format!("{} (owner {}), from {}", text(&entry.caller), text(&entry.owner), text(&entry.from))),
        ("Where", place(entry)),
        ("Tool", text(&entry.tool)),
        ("Reason", text(&entry.reason)),
        ("Command", text(&entry.command)),
        ("Target", text(&entry.target)),
    ];
    fields.extend(entry.env.iter().map(|(name, value)| ("Variable", format!("{name}={value}"))));
    fields.extend([("Decided by", text(&item.decided_by)), ("Note", text(&item.note))]);
    let input = evidence.map(|evidence| &evidence.input);
    fields.push((
        "Input",
        match input {
            None | Some(Input::None) => String::new(),
            Some(Input::Unseen) if entry.terminal => "UNSEEN: a terminal, at which anything can be typed".to_owned(),
            Some(Input::Unseen) => "UNSEEN: it has not ended, so the command may be sent anything".to_owned(),
            Some(Input::Binary { bytes, sha256 }) => format!("{bytes} bytes that are not text, SHA-256 {sha256}"),
            Some(Input::Text(text)) => format!("{} bytes, in full:", text.len()),
        },
    ));
    let mut shown = String::new();
    // Writing to a String cannot fail.
    for (label, value) in fields.iter().filter(|(_, value)| !value.is_empty()) {
        let _ = writeln!(shown, "{label:<11}{}", visible(value));
    }
    if let Some(Input::Text(text)) = input {
        shown.extend(text.split_terminator('\n').map(|line| format!("  | {}\n", visible(line))));
    }
    shown.extend(evidence.map(|evidence| format!("\n{}\n", evidence.explanation.trim_end())));
    shown
}
