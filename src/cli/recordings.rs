//! `replay`.

use std::fs::File;
use std::io::{self, BufReader, IsTerminal};
use std::process::ExitCode;

use super::{Failure, Outcome};
use crate::directory::Home;
use crate::front;

#[derive(clap::Args)]
pub(super) struct Replay {
    /// The number of the terminal's `allowed` record in the audit log
    record: i64,
    /// How many times faster to play it. Into a pipe it is written at once
    #[arg(long, default_value_t = 1.0)]
    speed: f64,
}

pub(super) fn replay(home: &Home, &Replay { record, speed }: &Replay) -> Outcome {
    let recording = File::open(home.recording(record)?)
        .map_err(|error| Failure::Other(format!("record {record} has no recording of a terminal: {error}")))?;
    front::replay(BufReader::new(recording), io::stdout().is_terminal().then_some(speed), &mut io::stdout().lock())?;
    Ok(ExitCode::SUCCESS)
}
