//! Finds where an awk program reads or writes files, or runs commands.

use std::iter::Peekable;
use std::str::Chars;

use super::Findings;
use crate::shell::arg::{ANY, is_name_char};
use crate::shell::grammar::Access;

const RUNS: &str = "has awk run a command";

#[derive(PartialEq)]
enum Token {
    Name(String),
    /// Its text, with a hole for each escape.
    Text(String),
    Regex,
    Mark(char),
    /// `||`, `&&`, `>=` and the like, which only look like redirections.
    Operator,
    /// The `)` after the condition of an `if`, `while` or `for`.
    HeadEnd,
}

pub fn awk(program: &str) -> Findings {
    let mut findings = Findings::default();
    let Some(tokens) = tokens(program) else {
        findings.opaque = Some("is an awk program that cannot be read");
        return findings;
    };
    // The depth of brackets within the current `print`, and whether the statement has a `getline`.
    let (mut printing, mut getting) = (None::<usize>, false);
    for (position, token) in tokens.iter().enumerate() {
        let (before, after) = tokens.split_at(position);
        let after = after.get(1..).unwrap_or_default();
        match token {
            Token::Name(name) => match (name.as_str(), after) {
                ("print" | "printf", _) => printing = Some(0),
                // These may touch a number, as in `0x1system(…)`.
                (name, _) if name.ends_with("getline") => getting = true,
                (name, [Token::Mark('('), ..]) if name.ends_with("system") => {
                    findings.opaque = Some(RUNS);
                    findings.commands.extend(after.get(1).and_then(text));
                }
                // Through these a program chooses further files to read.
                ("ARGV" | "SYMTAB", _) => findings.paths.push((ANY.into(), Access::EDIT)),
                _ => {}
            },
            Token::Mark('(' | '[') => printing = printing.map(|depth| depth + 1),
            Token::Mark(')' | ']') => printing = printing.map(|depth| depth.saturating_sub(1)),
            Token::Mark('\n')
                if matches!(before.last(), Some(Token::Mark(',' | '?' | ':' | '\n') | Token::Operator)) => {}
            Token::Mark(';' | '\n' | '}') if printing.is_none_or(|depth| depth == 0) => {
                (printing, getting) = (None, false)
            }
            Token::Mark('>') if printing == Some(0) && after.first() != Some(&Token::Mark('>')) => {
                findings.paths.push((target(after), Access::WRITE));
            }
            Token::Mark('<') if getting => {
                let file = target(after);
                // gawk opens sockets under /inet.
                let access = if file.starts_with("/inet") || file.contains(ANY) { Access::EDIT } else { Access::READ };
                findings.paths.push((file, access));
            }
            Token::Mark('|') => {
                findings.opaque = Some(RUNS);
                findings.commands.extend(if printing.is_some() { after.first() } else { before.last() }.and_then(text));
            }
            Token::Mark('@') => findings.opaque = Some("has awk load or call code by name"),
            _ => {}
        }
    }
    findings
}

fn text(token: &Token) -> Option<String> {
    if let Token::Text(text) = token { Some(text.replace(ANY, " ")) } else { None }
}

fn target(tokens: &[Token]) -> String {
    match tokens {
        [Token::Text(name)] | [Token::Text(name), Token::Mark(';' | '\n' | '}' | ')') | Token::HeadEnd, ..] => {
            name.clone()
        }
        _ => ANY.into(),
    }
}

/// None where implementations of awk could split the program differently, and that could matter.
fn tokens(program: &str) -> Option<Vec<Token>> {
    let inert = !program.contains(['|', '>', '<', '@'])
        && ["system", "ARGV", "SYMTAB"].iter().all(|word| !program.contains(word));
    if inert {
        return Some(Vec::new());
    }
    let mut rest = program.chars().peekable();
    let mut tokens = Vec::new();
    let mut heads = Vec::new();
    while let Some(character) = rest.next() {
        let last_name = if let Some(Token::Name(name)) = tokens.last() { name.as_str() } else { "" };
        let token = match character {
            ' ' | '\t' | '\r' => continue,
            '\\' => {
                rest.next_if_eq(&'\r');
                rest.next_if_eq(&'\n')?;
                continue;
            }
            '#' => {
                while rest.next_if(|next| *next != '\n').is_some() {}
                continue;
            }
            '"' => Token::Text(string(&mut rest)?),
            '/' => match tokens.as_slice() {
                _ if matches!(last_name, "length" | "getline") => return None,
                [.., Token::Mark('+'), Token::Mark('+')] | [.., Token::Mark('-'), Token::Mark('-')] => return None,
                _ if matches!(last_name, "print" | "printf" | "return" | "case" | "else" | "do" | "exit") => {
                    regex(&mut rest)?
                }
                [.., Token::Name(_) | Token::Text(_) | Token::Regex | Token::Mark(')' | ']')] => Token::Mark('/'),
                _ => regex(&mut rest)?,
            },
            '(' => {
                heads.push(matches!(last_name, "if" | "while" | "for"));
                Token::Mark('(')
            }
            ')' if heads.pop()? => Token::HeadEnd,
            '|' | '&' if rest.next_if_eq(&character).is_some() => Token::Operator,
            '>' | '<' if rest.next_if_eq(&'=').is_some() => Token::Operator,
            // A name may touch a number, as in `1system("…")`.
            '0'..='9' | '.' => {
                while rest.next_if(|next| next.is_ascii_digit() || "eE.".contains(*next)).is_some() {}
                Token::Name("0".to_owned())
            }
            _ if is_name_char(character) => Token::Name(
                [character]
                    .into_iter()
                    .chain(std::iter::from_fn(|| rest.next_if(|next| is_name_char(*next))))
                    .collect(),
            ),
            _ => Token::Mark(character),
        };
        tokens.push(token);
    }
    Some(tokens)
}

fn string(rest: &mut Peekable<Chars>) -> Option<String> {
    let mut text = String::new();
    loop {
        match rest.next()? {
            '"' => return Some(text),
            '\\' => text.push(rest.next().map(|escaped| if escaped == '"' { '"' } else { ANY })?),
            character => text.push(character),
        }
    }
}

fn regex(rest: &mut Peekable<Chars>) -> Option<Token> {
    let mut brackets = 0usize;
    loop {
        match rest.next()? {
            '/' => return (brackets == 0).then_some(Token::Regex),
            '\\' => drop(rest.next()?),
            '[' if brackets == 0 => {
                brackets = 1;
                rest.next_if_eq(&'^');
                rest.next_if_eq(&']');
            }
            '[' if rest.peek() == Some(&':') => brackets += 1,
            ']' => brackets = brackets.saturating_sub(1),
            _ => {}
        }
    }
}
