//! Strings, here-strings and bare words, with the variables and code inside them.

use super::{Scan, Scanner, ends_word, is_blank, is_double_quote, is_name_char, is_newline, is_quote, is_single_quote};
use crate::shell::arg::ANY;
use crate::shell::powershell::token::{Form, Part, Word};

impl<'t> Scanner<'t> {
    pub(super) fn string(&mut self) -> Scan<Option<Vec<Part>>> {
        let (start, mut parts) = (self.at, Vec::new());
        if self.peek() == Some('@') && self.second().is_some_and(is_quote) {
            self.here_string(&mut parts)?;
        } else if self.peek().is_some_and(is_quote) {
            self.quoted(&mut parts)?;
        } else {
            return Ok(None);
        }
        self.note_lines(start);
        parts.shrink_to_fit();
        Ok(Some(parts))
    }

    /// The rest of a word that starts with `known`.
    pub(super) fn bare(&mut self, known: String) -> Scan<Word> {
        let start = self.at;
        let (mut parts, mut quoted) = (if known.is_empty() { Vec::new() } else { vec![Part::Plain(known)] }, false);
        // pwsh tries for a label first, and then takes the character after it as it stands.
        let after_label = self.rest().strip_prefix(':').map(|rest| rest.trim_start_matches(is_name_char));
        if after_label.is_some_and(|rest| rest.starts_with(|next| is_quote(next) || "$`".contains(next))) {
            return self.unexpected();
        }
        while !ends_word(self.peek()) {
            quoted |= self.peek().is_some_and(|next| is_quote(next) || next == '`');
            if self.peek().is_some_and(is_quote) {
                self.quoted(&mut parts)?;
            } else {
                self.expand(&mut parts, false)?;
            }
        }
        if self.at == start {
            return self.unexpected();
        }
        self.note_lines(start);
        parts.shrink_to_fit();
        Ok(Word { form: Form::Bare { parts, quoted }, span: self.since(start) })
    }

    fn quoted(&mut self, parts: &mut Vec<Part>) -> Scan<()> {
        let expands = self.bump().is_some_and(is_double_quote);
        let closes = if expands { is_double_quote } else { is_single_quote };
        loop {
            if self.peek().is_some_and(closes) {
                self.bump();
                if !self.peek().is_some_and(closes) {
                    return Ok(());
                }
            } else if expands {
                self.expand(parts, false)?;
                continue;
            }
            let Some(next) = self.bump() else { return self.unexpected() };
            add(parts, next);
        }
    }

    fn here_string(&mut self, parts: &mut Vec<Part>) -> Scan<()> {
        self.bump();
        let expands = self.bump().is_some_and(is_double_quote);
        let closes = if expands { is_double_quote } else { is_single_quote };
        self.take_while(is_blank);
        if !self.peek().is_some_and(is_newline) {
            return self.unexpected();
        }
        let header = self.at;
        loop {
            let start = self.at;
            if self.eat("\r\n") || self.eat("\n") || self.eat("\r") {
                if self.peek().is_some_and(closes) && self.second() == Some('@') {
                    self.bump();
                    return self.expect("@");
                }
                self.text_since(start).chars().filter(|_| start != header).for_each(|next| add(parts, next));
            } else if expands {
                self.expand(parts, true)?;
            } else {
                let Some(next) = self.bump() else { return self.unexpected() };
                add(parts, next);
            }
        }
    }

    /// One character, escape, variable or `$(…)`.
    fn expand(&mut self, parts: &mut Vec<Part>, in_here_string: bool) -> Scan<()> {
        if self.eat("$(") {
            parts.push(self.embedded_code(in_here_string)?);
        } else if let Some(name) = self.variable()? {
            self.charge()?;
            parts.push(Part::Variable(name));
        } else if self.eat("`") {
            let escaped = match self.bump() {
                // Windows PowerShell lacks the last two, and a NUL would cut a program's argument short.
                Some('0' | 'e') => ANY,
                Some('u') => {
                    if self.eat("{") {
                        self.take_while(|digit| digit.is_ascii_hexdigit());
                        self.expect("}")?;
                    }
                    ANY
                }
                Some('a') => '\x07',
                Some('b') => '\x08',
                Some('f') => '\x0c',
                Some('n') => '\n',
                Some('r') => '\r',
                Some('t') => '\t',
                Some('v') => '\x0b',
                Some(other) => other,
                None => return self.unexpected(),
            };
            add(parts, escaped);
        } else {
            let Some(next) = self.bump() else { return self.unexpected() };
            add(parts, next);
        }
        Ok(())
    }

    /// pwsh finds its end by counting brackets, whatever quotes they are in, and only then reads it.
    fn embedded_code(&mut self, in_here_string: bool) -> Scan<Part> {
        let (start, mut open) = (self.at, 1usize);
        while open > 0 {
            match self.bump() {
                Some('(') => open += 1,
                Some(')') => open -= 1,
                Some(next) if next == '`' || is_double_quote(next) => {
                    if !in_here_string && self.peek().is_some_and(is_double_quote) {
                        return self.fail("is a quote that pwsh unescapes before it reads the code around it");
                    }
                }
                Some(_) => {}
                None => return self.unexpected(),
            }
        }
        let (whole, end) = (self.text, self.at);
        self.work += end - start;
        (self.text, self.at) = (whole.get(..end - 1).unwrap_or_default(), start);
        let script = self.script("");
        (self.text, self.at) = (whole, end);
        script.map(Part::Code)
    }

    pub(super) fn variable(&mut self) -> Scan<Option<String>> {
        let start = self.at;
        if self.eat("${") {
            let name = self.take_while(|next| !"{}`".contains(next) && !is_newline(next));
            return self.expect("}").map(|()| Some(name.to_lowercase()));
        } else if !self.eat("$") {
            return Ok(None);
        } else if self.eat("$") || self.eat("?") || self.eat("^") {
            return Ok(Some("?".to_owned()));
        }
        let name = self.variable_name();
        if name.is_empty() {
            self.at = start;
        }
        Ok((!name.is_empty()).then(|| name.to_lowercase()))
    }

    pub(super) fn variable_name(&mut self) -> &'t str {
        let start = self.at;
        loop {
            self.take_while(|next| is_name_char(next) || next == '?');
            if self.rest().starts_with("::") || !self.eat(":") {
                return self.text_since(start);
            }
        }
    }
}

fn add(parts: &mut Vec<Part>, character: char) {
    match parts.last_mut() {
        Some(Part::Plain(text)) => text.push(character),
        _ => parts.push(Part::Plain(character.into())),
    }
}
