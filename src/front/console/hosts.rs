//! `hosts` and `check`: what a caller may do, without doing it.

use serde::Serialize;

use super::{Console, Failure, table};
use crate::gate::{Call, Destination};
use crate::policy::{self, Action, Report, Stdin};
use crate::shell::Dialect;
use crate::store::audit::word;

#[derive(clap::Args)]
pub(super) struct Check {
    /// HOST or ACCOUNT+HOST
    host: String,
    /// The rest of the line, exactly as you would send it to the host
    command: String,
}

#[derive(Serialize)]
struct HostRow<'a> {
    name: &'a str,
    kind: &'static str,
    accounts: Vec<&'a str>,
    dialect: Dialect,
    tags: &'a [String],
    /// Known only for an agent.
    connected: Option<bool>,
}

impl Console<'_> {
    pub(super) async fn hosts(&self) -> Result<(), Failure> {
        let (directory, targets) = (self.line.gateway.gate.directory(), &self.line.gateway.targets);
        let reached = directory.hosts().filter(|host| self.caller.may_reach(host));
        let rows: Vec<HostRow<'_>> = reached
            .map(|host| HostRow {
                name: &host.name,
                kind: if host.sshd().is_some() { "sshd" } else { "agent" },
                accounts: self.caller.accounts_on(host).collect(),
                dialect: host.dialect,
                tags: &host.tags,
                connected: host.sshd().is_none().then(|| targets.is_agent_connected(&host.name)),
            })
            .collect();
        let cells = |row: &HostRow<'_>| {
            let kind = if row.connected == Some(false) { "agent (not connected)" } else { row.kind };
            [row.name.to_owned(), kind.to_owned(), row.accounts.join(","), word(&row.dialect), row.tags.join(",")]
        };
        self.print(&rows, || table(["HOST", "KIND", "ACCOUNTS", "DIALECT", "TAGS"], rows.iter().map(cells))).await
    }

    pub(super) async fn check(&self, Check { host, command }: Check) -> Result<u32, Failure> {
        let call = self.line.call(Action::Exec { command, stdin: Stdin::Unseen }, self.dialogue.output.gone());
        let call = Call { destination: Destination::from_user(&host), ..call };
        let decision = self.line.gateway.gate.preview(&call, &self.line.gateway.targets).await?;
        self.print(&Report::from(&decision), || policy::explain(&decision)).await?;
        Ok(0)
    }
}

/// Splits a console command into words, except that the command given to `check` stays the text that it is.
pub(super) fn split(text: &str) -> Result<Vec<String>, String> {
    let (mut words, mut rest) = (Vec::new(), text.trim_start());
    let mut operands = 0;
    while let Some((word, after)) = rest.split_once(char::is_whitespace)
        && (operands < 2 || word == "--json")
    {
        operands += usize::from(!word.starts_with('-'));
        words.push(word.to_owned());
        rest = after.trim_start();
    }
    if operands == 2 && words.iter().find(|word| !word.starts_with('-')).is_some_and(|word| word == "check") {
        words.extend(["--".to_owned(), rest.to_owned()]);
        return Ok(words);
    }
    shell_words::split(text).map_err(|error| format!("the command cannot be split into words: {error}"))
}
