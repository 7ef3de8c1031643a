//! The console: what `ssh gateway COMMAND` does when the user name is no host.

mod approvals;
pub mod audit;
mod hosts;

use std::sync::Arc;

use clap::{Parser, Subcommand};

use super::Line;
use super::prompt::Dialogue;
use crate::approval::DecisionError;
use crate::directory::Caller;
use crate::ssh::channel::Ending;
use crate::ssh::refusal::Refusal;
use crate::ssh::session::{Gone, Session, Start};
use crate::store::StoreError;

const FAILED: u32 = 1;

/// The Gatehouse console. To run a command on a host, use the host's name as the user name: ssh HOST@gateway COMMAND
#[derive(Parser)]
#[command(name = "ssh gateway", bin_name = "ssh gateway", no_binary_name = true, color = clap::ColorChoice::Never)]
struct Arguments {
    /// Print JSON
    #[arg(long, global = true)]
    json: bool,
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// List the hosts that you may reach
    Hosts,
    /// Explain what would happen to a command, without running it
    Check(hosts::Check),
    /// List the requests that wait for approval
    Queue,
    /// Show one request in full
    Show { id: String },
    /// Approve requests with a code from your authenticator
    Approve {
        /// May be left out if only one is waiting, which is then shown first
        #[arg(value_name = "ID")]
        ids: Vec<String>,
        /// Asked for if left out
        #[arg(long, requires = "ids")]
        code: Option<String>,
    },
    /// Turn requests down
    Reject {
        #[arg(required = true, value_name = "ID")]
        ids: Vec<String>,
        /// Shown to the caller
        #[arg(long, num_args = 1..)]
        reason: Vec<String>,
    },
    /// Wait until a request is decided: status 0 if it was approved, 77 if rejected, 75 otherwise
    Wait {
        id: String,
        /// Give up after this many seconds
        #[arg(long, value_name = "SECONDS")]
        timeout: Option<u64>,
    },
    /// Read the audit log
    Audit(audit::Filters),
}

/// One command, and who it is run for.
struct Console<'a> {
    line: &'a Line,
    caller: Arc<Caller>,
    dialogue: Dialogue<'a>,
    json: bool,
}

#[derive(Debug, thiserror::Error)]
enum Failure {
    #[error(transparent)]
    Refused(#[from] Refusal),
    #[error(transparent)]
    Decision(#[from] DecisionError),
    #[error("the store failed: {0}")]
    Store(#[from] StoreError),
    #[error(transparent)]
    Json(#[from] serde_json::Error),
    #[error(transparent)]
    Gone(#[from] Gone),
    #[error("{0}")]
    Other(String),
}

pub(super) async fn serve(line: Line, mut session: Session) {
    let output = session.output.clone();
    // If these fail, the caller has left.
    let _ = match Box::pin(run(&line, &mut session)).await {
        Ok(status) => output.finish(Ending::Status(status)).await,
        Err(Failure::Refused(refusal)) => output.refuse(&refusal).await,
        Err(failure) => output.say(&failure.to_string()).await.and(output.finish(Ending::Status(FAILED)).await),
    };
}

async fn run(line: &Line, session: &mut Session) -> Result<u32, Failure> {
    let Session { start, input, output, terminal, .. } = session;
    let text = match start {
        Start::Exec(command) => String::from_utf8_lossy(command).into_owned(),
        Start::Shell if terminal.is_some() => "help".to_owned(),
        Start::Shell | Start::Subsystem(_) => String::new(),
    };
    let first = text.split_whitespace().next().unwrap_or_default();
    if !Command::has_subcommand(first) && !["help", "-h", "--help", "--json"].contains(&first) {
        return Err(not_a_host(line, text).await.into());
    }
    let arguments = match Arguments::try_parse_from(hosts::split(&text).map_err(Failure::Other)?) {
        Ok(arguments) => arguments,
        Err(usage) => {
            let text = output.lines(&usage.render().to_string());
            if usage.use_stderr() {
                output.stderr(text).await?
            } else {
                output.stdout(text).await?
            }
            return Ok(usage.exit_code().unsigned_abs());
        }
    };
    let caller = line.gateway.gate.identify(&line.origin)?;
    let dialogue = Dialogue { input, output, terminal: terminal.is_some() };
    let mut console = Console { line, caller, dialogue, json: arguments.json };
    match arguments.command {
        Command::Hosts => console.hosts().await?,
        Command::Check(check) => return console.check(check).await,
        Command::Queue => console.queue().await?,
        Command::Show { id } => console.show(&id).await?,
        Command::Approve { ids, code } => console.approve(ids, code).await?,
        Command::Reject { ids, reason } => console.reject(ids, reason.join(" ")).await?,
        Command::Wait { id, timeout } => console.wait(&id, timeout).await?,
        Command::Audit(arguments) => console.audit(arguments).await?,
    }
    Ok(0)
}

/// Most likely the caller meant a host, which may or may not exist.
async fn not_a_host(line: &Line, command: String) -> Refusal {
    let host = line.destination.host.clone();
    let refusal = Refusal::denied(format!(
        "there is no host `{host}` that you may reach, and that is no console command (`hosts` and `help` list both)"
    ));
    let action = crate::policy::Action::Exec { command, stdin: Default::default() };
    let entry = crate::store::audit::Entry { host: Some(host), ..crate::gate::subject_of(&action) };
    line.gateway.gate.turn_away(&line.origin, entry, refusal).await
}

impl Console<'_> {
    /// Prints the value as JSON if that was asked for, and otherwise the text, which must be safe for a terminal.
    async fn print(&self, value: &impl serde::Serialize, text: impl FnOnce() -> String) -> Result<(), Failure> {
        let text = if self.json { serde_json::to_string(value)? } else { text() };
        self.write(&format!("{}\n", text.trim_end())).await
    }

    async fn write(&self, text: &str) -> Result<(), Failure> {
        Ok(self.dialogue.output.stdout(self.dialogue.output.lines(text)).await?)
    }
}

/// Rows in columns, each as wide as its longest cell. The last is not padded.
fn table<const N: usize>(heading: [&str; N], rows: impl Iterator<Item = [String; N]>) -> String {
    let cells = |row: [String; N]| row.map(|cell| crate::text::visible(&cell).into_owned());
    let rows: Vec<[String; N]> = std::iter::once(heading.map(str::to_owned)).chain(rows.map(cells)).collect();
    let widths: [usize; N] = std::array::from_fn(|column| {
        let widths = rows.iter().filter_map(|row| row.get(column)).map(|cell| cell.chars().count());
        if column + 1 < N { widths.max().unwrap_or_default() + 2 } else { 0 }
    });
    let line =
        |row: &[String; N]| row.iter().zip(widths).map(|(cell, width)| format!("{cell:width$}")).collect::<String>();
    rows.iter().map(|row| line(row).trim_end().to_owned() + "\n").collect()
}
