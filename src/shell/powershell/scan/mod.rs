//! Splits text into tokens as pwsh does. That turns on whether a command or an expression is under way, which
//! tree-sitter's own lexer does not track: it would miss `p2` in `p1 --x="$(p2)"`.

mod command;
mod expression;
mod statement;
mod text;

use super::token::Statement;
use crate::shell::Span;
use crate::shell::limit::{Limit, MAX_DEPTH, MAX_WORDS};

/// The work that a token or a word is charged.
const TOKEN_WORK: usize = 120;

pub struct Scanner<'t> {
    /// Up to the end of the string's `$(…)` that is being read, if any.
    text: &'t str,
    source: usize,
    at: usize,
    depth: usize,
    /// What has been used, and the most that may be.
    pub work: usize,
    budget: usize,
    /// The first string or comment that spans lines.
    pub long_text: Option<Span>,
    /// Words that start a line, but no command.
    pub line_starts: Vec<Span>,
}

pub enum Fault {
    Syntax(Span, &'static str),
    Limit(Span, Limit),
}

type Scan<T> = Result<T, Fault>;

impl<'t> Scanner<'t> {
    pub fn new(text: &'t str, source: usize, depth: usize, budget: usize) -> Self {
        Self { text, source, at: 0, depth, work: 0, budget, long_text: None, line_starts: Vec::new() }
    }

    /// The next top-level statement. After a fault it goes on at the next line, so that what can be read counts.
    pub fn next_statement(&mut self) -> Option<Scan<Statement>> {
        let (text, depth) = (self.text, self.depth);
        let statement = match self.skip_separators() {
            Ok(()) if self.peek().is_none() => return None,
            Ok(()) => self.whole_statement(),
            Err(fault) => Err(fault),
        };
        if statement.is_err() {
            (self.text, self.depth) = (text, depth);
            self.take_while(|next| !is_newline(next) && next != ';');
            self.bump();
        }
        Some(statement)
    }

    fn rest(&self) -> &'t str {
        self.text.get(self.at..).unwrap_or_default()
    }

    fn peek(&self) -> Option<char> {
        self.rest().chars().next()
    }

    fn second(&self) -> Option<char> {
        self.rest().chars().nth(1)
    }

    fn bump(&mut self) -> Option<char> {
        self.peek().inspect(|next| self.at += next.len_utf8())
    }

    fn eat(&mut self, wanted: &str) -> bool {
        let found = self.rest().starts_with(wanted);
        self.at += if found { wanted.len() } else { 0 };
        found
    }

    fn expect(&mut self, wanted: &str) -> Scan<()> {
        if self.eat(wanted) { Ok(()) } else { self.unexpected() }
    }

    fn take_while(&mut self, test: impl Fn(char) -> bool) -> &'t str {
        let taken = self.rest().split(|next| !test(next)).next().unwrap_or_default();
        self.at += taken.len();
        taken
    }

    fn since(&self, start: usize) -> Span {
        Span { source: self.source, start, end: self.at }
    }

    fn text_since(&self, start: usize) -> &'t str {
        self.text.get(start..self.at).unwrap_or_default()
    }

    fn fail<T>(&self, why: &'static str) -> Scan<T> {
        let word = self.rest().chars().take(40).take_while(|next| !next.is_whitespace());
        let end = self.at + word.map(char::len_utf8).sum::<usize>();
        let last = self.text.floor_char_boundary(self.at.saturating_sub(1));
        Err(Fault::Syntax(Span { source: self.source, start: if end == self.at { last } else { self.at }, end }, why))
    }

    fn unexpected<T>(&self) -> Scan<T> {
        self.fail(if self.peek().is_some() { "is not PowerShell that can be read" } else { "ends too early" })
    }

    fn charge(&mut self) -> Scan<()> {
        self.work += TOKEN_WORK;
        if self.work < self.budget { Ok(()) } else { Err(Fault::Limit(self.since(self.at), Limit::Work)) }
    }

    /// `count` is of the parts of one statement, command, list or table, which is held as a whole.
    fn bound(&self, count: usize) -> Scan<()> {
        if count < MAX_WORDS { Ok(()) } else { Err(Fault::Limit(self.since(self.at), Limit::Words)) }
    }

    fn nested<T>(&mut self, scan: impl FnOnce(&mut Self) -> Scan<T>) -> Scan<T> {
        self.charge()?;
        if self.depth >= MAX_DEPTH {
            return Err(Fault::Limit(self.since(self.at), Limit::Depth));
        }
        self.depth += 1;
        let inner = scan(self)?;
        self.depth -= 1;
        Ok(inner)
    }

    /// Skips blanks, comments and escaped line ends.
    fn skip_blanks(&mut self) -> Scan<()> {
        loop {
            self.take_while(is_blank);
            let start = self.at;
            if self.peek() == Some('#') {
                let comment = self.take_while(|next| !is_newline(next)).to_ascii_lowercase();
                let loads = ["-m", "-pss", "-a"].iter().any(|option| comment.contains(option)) || !comment.is_ascii();
                if comment.starts_with("#requires") && loads {
                    return Err(Fault::Syntax(self.since(start), "loads code"));
                }
            } else if self.eat("<#") {
                let length = self.rest().find("#>");
                self.at += length.unwrap_or(self.rest().len());
                self.expect("#>")?;
                self.note_lines(start);
            } else if self.peek() == Some('`') && self.second().is_some_and(char::is_whitespace) {
                self.bump();
                if !self.eat("\r\n") {
                    self.bump();
                }
            } else {
                return Ok(());
            }
        }
    }

    fn skip_lines(&mut self) -> Scan<()> {
        self.skip_blanks()?;
        while !self.take_while(is_newline).is_empty() {
            self.skip_blanks()?;
        }
        Ok(())
    }

    fn skip_separators(&mut self) -> Scan<()> {
        self.skip_lines()?;
        while self.eat(";") {
            self.skip_lines()?;
        }
        Ok(())
    }

    fn note_line_start(&mut self, start: usize) {
        let before = self.text.get(..start).unwrap_or_default();
        if before.trim_end_matches(is_blank).ends_with(is_newline) {
            self.line_starts.push(self.since(start));
        }
    }

    fn note_lines(&mut self, start: usize) {
        if self.long_text.is_none() && self.text_since(start).contains(is_newline) {
            self.long_text = Some(self.since(start));
        }
    }
}

fn is_newline(character: char) -> bool {
    matches!(character, '\n' | '\r')
}

fn is_blank(character: char) -> bool {
    character.is_whitespace() && !is_newline(character)
}

pub fn is_dash(character: char) -> bool {
    matches!(character, '-' | '\u{2013}'..='\u{2015}')
}

fn is_single_quote(character: char) -> bool {
    matches!(character, '\'' | '\u{2018}'..='\u{201b}')
}

fn is_double_quote(character: char) -> bool {
    matches!(character, '"' | '\u{201c}'..='\u{201e}')
}

fn is_quote(character: char) -> bool {
    is_single_quote(character) || is_double_quote(character)
}

/// Whether a bare word cannot go on here.
fn ends_word(next: Option<char>) -> bool {
    next.is_none_or(|next| next.is_whitespace() || "&(),;{|}".contains(next))
}

fn is_name_char(character: char) -> bool {
    character.is_alphanumeric() || character == '_'
}
