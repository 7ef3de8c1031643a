//! Reads PowerShell: `scan` makes tokens, `shape` has tree-sitter parse them, and `walk` lists what they would start.
//!
//! Every script block is read where it is written, whether or not anything runs it.

mod binding;
mod cmdlet;
mod command;
mod dotnet;
mod expression;
mod knowledge;
mod launcher;
mod scan;
mod session;
mod shape;
#[cfg(test)]
mod tests;
mod token;
mod value;
mod variables;
mod walk;

pub use command::{identify_in_rule, is_own_name};
use knowledge::{Fact, Knowledge};
pub use launcher::launch;
use walk::Walker;

use super::context::Context;
use super::reader::Reader;

/// After so many readings that each proved an assumption wrong, the last one makes none.
const HOPEFUL_PASSES: usize = 2;

pub fn read(reader: &mut Reader, text: &str, source: usize, context: &Context) {
    let before = &reader.reading;
    let counts = (before.sources.len(), before.invocations.len(), before.redirections.len(), before.doubts.len());
    let mut knowledge = Knowledge::default();
    for pass in 1.. {
        let mut walker = Walker::new(reader, context, knowledge);
        walker.source(text, source);
        let Some(wiser) = walker.knowledge.for_another_pass() else { return };
        if reader.reading.doubts.iter().any(|doubt| doubt.kind == super::DoubtKind::OverLimit) {
            return;
        }
        knowledge = wiser;
        if pass >= HOPEFUL_PASSES {
            knowledge.revoke(Fact::Anything);
        }
        reader.reading.sources.truncate(counts.0);
        reader.reading.invocations.truncate(counts.1);
        reader.reading.redirections.truncate(counts.2);
        reader.reading.doubts.truncate(counts.3);
    }
}
