//! The bounds on what a command can make the reader do.

use std::fmt;

pub const MAX_COMMAND_BYTES: usize = 128 << 10;
pub const MAX_SCRIPT_BYTES: usize = 1 << 20;
/// Of brackets, blocks, wrappers, function calls and nested scripts together.
pub const MAX_DEPTH: usize = 64;
pub const MAX_STAGES: usize = 512;
/// In one top-level line or block, which is parsed as a whole.
pub const MAX_BLOCK_COMMANDS: usize = 70_000;
pub const MAX_WORDS: usize = 70_000;
pub const MAX_BRACE_WORDS: usize = 4096;

/// Work is counted in units of about a byte of memory. A text earns work by its length, so a short one stays cheap.
pub fn work_for(length: usize) -> usize {
    (4_000_000 + length.saturating_mul(400)).min(130_000_000)
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Limit {
    Command,
    Script,
    Depth,
    Stages,
    Block,
    Words,
    Braces,
    Work,
}

impl fmt::Display for Limit {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "passes the limit ")?;
        match self {
            Limit::Command => write!(out, "of {} KiB for a command", MAX_COMMAND_BYTES >> 10),
            Limit::Script => write!(out, "of {} MiB for a script", MAX_SCRIPT_BYTES >> 20),
            Limit::Depth => write!(out, "of {MAX_DEPTH} levels of nesting"),
            Limit::Stages => write!(out, "of {MAX_STAGES} stages in a pipeline"),
            Limit::Block => write!(out, "of {MAX_BLOCK_COMMANDS} commands in one line or block"),
            Limit::Words => write!(out, "of {MAX_WORDS} words in a command"),
            Limit::Braces => write!(out, "of {MAX_BRACE_WORDS} words from a brace list"),
            Limit::Work => write!(out, "on how far loops, functions, variables and nested scripts may expand"),
        }
    }
}
