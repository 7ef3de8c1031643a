//! `audit`, `audit verify` and `replay`.

use std::fs::File;
use std::io::{self, BufReader, IsTerminal, Write};
use std::process::ExitCode;

use super::{Failure, Outcome, store_of};
use crate::directory::Home;
use crate::front::{self, console};
use crate::store::audit::{Chain, Pages, verify};

#[derive(clap::Args)]
#[command(args_conflicts_with_subcommands = true)]
pub(super) struct Arguments {
    #[command(subcommand)]
    verify: Option<Verify>,
    /// Print JSON Lines
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    filter: console::audit::Filters,
}

#[derive(clap::Subcommand)]
enum Verify {
    /// Check that no record has been changed, removed or moved; status 1 if one has
    Verify,
}

#[derive(clap::Args)]
pub(super) struct Replay {
    /// The number of the terminal's `allowed` record in the audit log
    record: i64,
    /// How many times faster to play it. Into a pipe it is written at once
    #[arg(long, default_value_t = 1.0)]
    speed: f64,
}

pub(super) async fn run(home: &Home, arguments: Arguments) -> Outcome {
    let (store, mut out) = (store_of(home)?, io::stdout());
    if let Some(Verify::Verify) = arguments.verify {
        match verify(&store).await? {
            Chain::Whole { records, head } => writeln!(out, "The chain is whole: {records} records, ending in {head}")?,
            Chain::Broken { seq, cause } => {
                return Err(Failure::Other(format!("the chain breaks at record {seq}: {cause}")));
            }
        }
        return Ok(ExitCode::SUCCESS);
    }
    let mut pages = Pages::new(&store, arguments.filter.into());
    while let Some(page) = pages.next().await? {
        out.write_all(console::audit::lines(&page, arguments.json)?.as_bytes())?;
    }
    Ok(ExitCode::SUCCESS)
}

pub(super) fn replay(home: &Home, &Replay { record, speed }: &Replay) -> Outcome {
    let recording = File::open(home.recording(record)?)
        .map_err(|error| Failure::Other(format!("record {record} has no recording of a terminal: {error}")))?;
    front::replay(BufReader::new(recording), io::stdout().is_terminal().then_some(speed), &mut io::stdout().lock())?;
    Ok(ExitCode::SUCCESS)
}
