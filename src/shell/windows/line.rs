//! A Windows program gets one line, which it splits into arguments itself.

use crate::shell::arg::{ANY, Arg};
use crate::shell::{Dialect, Span};

/// The text with which PowerShell, or else cmd, starts this argv.
pub fn line_for(argv: &[String], dialect: Dialect) -> String {
    if dialect != Dialect::Powershell {
        return join_line(argv.iter().map(String::as_str));
    }
    // A quoted `-Name` would be a value and no longer a parameter.
    let quote = |word: &String| match word.strip_prefix('-') {
        Some(name) if !name.is_empty() && name.chars().all(|letter| letter.is_ascii_alphanumeric()) => word.clone(),
        _ => format!("'{}'", word.replace('\'', "''")),
    };
    format!("& {}", argv.iter().map(quote).collect::<Vec<_>>().join(" "))
}

/// Only a word with a blank in it gets quotes.
pub fn join_line<'w>(words: impl Iterator<Item = &'w str>) -> String {
    let quote = |word: &str| {
        if word.contains([' ', '\t']) || word.is_empty() { format!("\"{word}\"") } else { word.to_owned() }
    };
    words.map(quote).collect::<Vec<_>>().join(" ")
}

/// The argv of a program that is started with this line.
pub fn argv(program: Arg, line: &str, span: Span) -> Vec<Arg> {
    let is_switch = |pair: &[u8]| matches!(pair, [b'/', b'c' | b'C' | b'k' | b'K' | b'r' | b'R']);
    let code = line.as_bytes().windows(2).position(is_switch).filter(|_| super::is_named(&program.text, "cmd"));
    let (words, code) =
        code.and_then(|at| line.split_at_checked(at + 2)).map_or((line, None), |(words, code)| (words, Some(code)));
    // cmd does not split its code. `listed` tells its reader that the word is the line itself.
    let code = code.map(|code| Arg { listed: true, windows: true, ..Arg::new(code.trim_start(), span) });
    [program].into_iter().chain(split_line(words, span)).chain(code).collect()
}

/// By the rules of Microsoft's C library.
pub fn split_line(line: &str, span: Span) -> Vec<Arg> {
    let mut words = Vec::new();
    let (mut word, mut quoted) = (None::<String>, false);
    let mut characters = line.chars().peekable();
    while let Some(character) = characters.next() {
        if matches!(character, ' ' | '\t') && !quoted {
            words.extend(word.take());
            continue;
        }
        let word = word.get_or_insert_default();
        match character {
            '\\' => {
                let count = 1 + std::iter::from_fn(|| characters.next_if_eq(&'\\')).count();
                let before_quote = characters.peek() == Some(&'"');
                word.extend(std::iter::repeat_n('\\', if before_quote { count / 2 } else { count }));
                if before_quote && count % 2 == 1 {
                    word.extend(characters.next());
                }
            }
            '"' if quoted && characters.next_if_eq(&'"').is_some() => word.push('"'),
            '"' => quoted = !quoted,
            _ => word.push(character),
        }
    }
    let arg = |text: String| Arg { windows: true, splits: text.contains(ANY), ..Arg::new(text, span) };
    words.into_iter().chain(word).map(arg).collect()
}
