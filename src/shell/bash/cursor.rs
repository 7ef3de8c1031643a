//! The lexer's place in a text, with line continuations taken out as bash takes them out.

use std::cell::OnceCell;
use std::rc::Rc;

use super::syntax::Word;
use crate::shell::limit::{Limit, MAX_DEPTH};

pub struct Lexer<'a> {
    pub text: &'a str,
    pub at: usize,
    /// Read as dash does.
    pub posix: bool,
    /// It has met something that dash would run differently.
    pub uses_bash: bool,
    pub depth: usize,
    /// Here-documents whose bodies follow the current line.
    pub pending: Vec<Document>,
    /// How many `$(…)` it is inside, and whether one of them began with a here-document pending.
    pub substitutions: usize,
    pub documents_wait_outside: bool,
    /// In the current top-level line or block.
    pub commands: usize,
}

pub struct Document {
    pub delimiter: String,
    pub quoted: bool,
    pub strips_tabs: bool,
    pub body: Rc<OnceCell<Word>>,
}

#[derive(Clone, Copy, Debug)]
pub enum Fault {
    Syntax(&'static str),
    Over(Limit),
}

pub type Lexed<T> = Result<T, Fault>;

pub const INVALID: Fault = Fault::Syntax("is not valid shell syntax");
pub const UNCLOSED: Fault = Fault::Syntax("has a quote or bracket that is never closed");
pub const AMBIGUOUS: Fault = Fault::Syntax("is syntax that shells read in different ways");

pub fn ends_word(character: char) -> bool {
    matches!(character, ' ' | '\t' | '\n' | ';' | '&' | '|' | '(' | ')' | '<' | '>')
}

impl<'a> Lexer<'a> {
    pub fn new(text: &'a str, posix: bool, depth: usize) -> Self {
        let pending = Vec::new();
        Self {
            text,
            at: 0,
            posix,
            uses_bash: false,
            depth,
            pending,
            substitutions: 0,
            documents_wait_outside: false,
            commands: 0,
        }
    }

    pub fn rest(&self) -> &'a str {
        self.text.get(self.at..).unwrap_or_default()
    }

    pub fn peek(&mut self) -> Option<char> {
        while self.rest().starts_with("\\\n") {
            self.at += 2;
        }
        self.rest().chars().next()
    }

    pub fn next(&mut self) -> Option<char> {
        self.peek()?;
        self.next_raw()
    }

    /// The next character, even if it begins a line continuation.
    pub fn next_raw(&mut self) -> Option<char> {
        let character = self.rest().chars().next()?;
        self.at += character.len_utf8();
        Some(character)
    }

    pub fn eat(&mut self, expected: &str) -> bool {
        let start = self.at;
        let found = expected.chars().all(|character| self.next() == Some(character));
        if !found {
            self.at = start;
        }
        found
    }

    pub fn sees(&mut self, expected: &str) -> bool {
        let start = self.at;
        let found = self.eat(expected);
        self.at = start;
        found
    }

    /// Takes a reserved word, if it comes next as a whole word.
    pub fn eat_word(&mut self, expected: &str) -> bool {
        let start = self.at;
        let found = self.eat(expected) && self.peek().is_none_or(ends_word) && !self.sees("<(") && !self.sees(">(");
        if !found {
            self.at = start;
        }
        found
    }

    pub fn take_while(&mut self, test: impl Fn(char) -> bool) -> String {
        std::iter::from_fn(|| self.peek().filter(|next| test(*next)).and_then(|_| self.next_raw())).collect()
    }

    /// Skips blanks, and a comment up to its newline.
    pub fn skip_blanks(&mut self) {
        while matches!(self.peek(), Some(' ' | '\t')) {
            self.at += 1;
        }
        if self.peek() == Some('#') {
            self.at += self.rest().find('\n').unwrap_or(self.rest().len());
        }
    }

    /// Notes syntax that dash takes for something else. Returns whether to read it as bash does.
    pub fn bash_only(&mut self) -> bool {
        self.uses_bash = true;
        !self.posix
    }

    pub fn nested<T>(&mut self, inner: impl FnOnce(&mut Self) -> Lexed<T>) -> Lexed<T> {
        if self.depth >= MAX_DEPTH {
            return Err(Fault::Over(Limit::Depth));
        }
        self.depth += 1;
        let result = inner(self);
        self.depth -= 1;
        result
    }
}
