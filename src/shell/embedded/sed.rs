//! Finds the commands of a sed script that read, write or execute.

use std::iter::Peekable;
use std::str::Chars;

use super::Findings;
use crate::shell::grammar::Access;

pub fn sed(script: &str) -> Findings {
    let mut sed = Sed { rest: script.chars().peekable(), findings: Findings::default() };
    while sed.skip(" \t\n;}").is_some() {
        if sed.command().is_none() {
            sed.findings.opaque = Some("is a sed script that cannot be read");
            break;
        }
    }
    sed.findings
}

struct Sed<'a> {
    rest: Peekable<Chars<'a>>,
    findings: Findings,
}

impl Sed<'_> {
    fn command(&mut self) -> Option<()> {
        self.address()?;
        if self.skip(" \t") == Some(',') {
            self.rest.next();
            self.address()?;
        }
        self.skip(" \t!");
        match self.rest.next()? {
            '{' | '}' | '=' | 'd' | 'D' | 'g' | 'G' | 'h' | 'H' | 'n' | 'N' | 'p' | 'P' | 'x' | 'z' | 'F' => {}
            'q' | 'Q' | 'l' | 'L' => drop(self.skip(" \t0123456789")),
            '#' => drop(self.line()),
            ':' | 'b' | 't' | 'T' | 'v' => {
                self.skip(" \t");
                while self.rest.next_if(|next| !next.is_whitespace() && !";}".contains(*next)).is_some() {}
            }
            'a' | 'i' | 'c' => {
                while let Some(character) = self.rest.next().filter(|next| *next != '\n') {
                    self.rest.next_if(|_| character == '\\');
                }
            }
            'r' | 'R' => self.file(Access::READ),
            'w' | 'W' => self.file(Access::WRITE),
            'e' => {
                self.findings.opaque = Some("has sed run a command");
                let command = self.line();
                self.findings.commands.push(command);
            }
            'y' => {
                let delimiter = self.rest.next()?;
                self.until(delimiter, false)?;
                self.until(delimiter, false)?;
            }
            's' => self.substitution()?,
            _ => return None,
        }
        Some(())
    }

    fn substitution(&mut self) -> Option<()> {
        let delimiter = self.rest.next()?;
        self.until(delimiter, true)?;
        self.until(delimiter, false)?;
        while let Some(flag) = self.rest.next_if(|flag| "gpiImMew \t0123456789".contains(*flag)) {
            match flag {
                'e' => self.findings.opaque = Some("has sed run a command"),
                'w' => self.file(Access::WRITE),
                _ => {}
            }
        }
        Some(())
    }

    fn address(&mut self) -> Option<()> {
        let delimiter = match self.skip(" \t0123456789$~+") {
            Some('/') => self.rest.next()?,
            Some('\\') => self.rest.nth(1)?,
            _ => return Some(()),
        };
        self.until(delimiter, true)?;
        self.skip(" \tIM");
        Some(())
    }

    fn until(&mut self, delimiter: char, is_regex: bool) -> Option<()> {
        loop {
            match self.rest.next()? {
                character if character == delimiter => return Some(()),
                '\\' => drop(self.rest.next()?),
                '[' if is_regex => self.bracket()?,
                _ => {}
            }
        }
    }

    /// A delimiter means nothing inside `[…]`.
    fn bracket(&mut self) -> Option<()> {
        self.rest.next_if_eq(&'^');
        self.rest.next_if_eq(&']');
        loop {
            match self.rest.next().filter(|next| *next != '\n')? {
                ']' => return Some(()),
                '[' => {
                    if let Some(kind) = self.rest.next_if(|kind| ":.=".contains(*kind)) {
                        while self.rest.next()? != kind || self.rest.next_if_eq(&']').is_none() {}
                    }
                }
                _ => {}
            }
        }
    }

    fn file(&mut self, access: Access) {
        let name = self.line();
        self.findings.paths.push((name, access));
    }

    fn line(&mut self) -> String {
        self.skip(" \t");
        std::iter::from_fn(|| self.rest.next_if(|next| *next != '\n')).collect()
    }

    /// Returns the character that it stops at.
    fn skip(&mut self, characters: &str) -> Option<char> {
        while self.rest.next_if(|next| characters.contains(*next)).is_some() {}
        self.rest.peek().copied()
    }
}
