//! Reads bash and POSIX sh.
//!
//! tree-sitter-bash splits words, comments and here-documents differently from bash, often with no error in the tree.
//! So the lexer accounts for every byte first, and hands tree-sitter an outline in which each simple command is one
//! letter. The tree is trusted only if it has exactly the outline's commands, each in its place.

mod arithmetic;
mod braces;
mod builtins;
mod command;
mod cursor;
mod expand;
mod outline;
mod redirect;
mod simple;
mod state;
mod syntax;
mod tree;
mod variables;
mod walk;
mod words;

use super::arg::Arg;
use super::context::Context;
use super::reader::Reader;
use super::{Dialect, Span};
use walk::Shell;

/// Reads a source as a new shell would run it. `sh` may be bash or dash, so where they differ it is read as both.
pub fn read(reader: &mut Reader, dialect: Dialect, text: &str, source: usize, arguments: &[Arg], context: &Context) {
    if !reader.descend(Span { source, start: 0, end: text.len() }) {
        return;
    }
    let uses_bash = Shell::new(reader, false, arguments, context).run(text, source);
    if uses_bash && dialect == Dialect::Sh {
        Shell::new(reader, true, arguments, context).run(text, source);
    }
    reader.ascend();
}
