//! Command text that is only a list of words, and so needs no shell.

use std::ops::Range;

use super::environment::is_name;

/// One word, with its quotes taken off.
#[derive(Clone, Debug, Default)]
pub struct PlainWord {
    pub text: String,
    /// It has an unquoted `*`, `?` or `[`.
    pub is_glob: bool,
    /// It starts with an unquoted `~`.
    pub has_tilde: bool,
}

/// What a shell may still be asked to do with the words.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Expansion {
    None,
    /// Nor may a backslash quote, since on Windows it belongs to a path.
    NoneOnWindows,
    Paths,
}

/// The words, or else the first bytes that are shell syntax.
pub fn split(text: &str, expansion: Expansion) -> Result<Vec<PlainWord>, Range<usize>> {
    let mut words: Vec<PlainWord> = Vec::new();
    let (mut quote, mut escaped, mut between, mut in_braces) = (None, false, true, false);
    let last_line_end = text.trim_end_matches([' ', '\t', '\n']).len();
    for (at, character) in text.char_indices() {
        let syntax = Err(at..at + character.len_utf8());
        if quote.is_none() && !escaped && (matches!(character, ' ' | '\t') || at >= last_line_end) {
            (between, in_braces) = (true, false);
            continue;
        }
        let starts = std::mem::take(&mut between);
        if starts {
            words.push(PlainWord::default());
        }
        let is_first = words.len() == 1;
        let Some(word) = words.last_mut() else { return syntax };
        match (quote, character) {
            (_, '\n') if escaped => return syntax,
            _ if escaped => escaped = false,
            (Some((open, _)), _) if open == character => quote = None,
            (Some(('\'', _)), _) => {}
            (None, '\\') if expansion == Expansion::NoneOnWindows => return syntax,
            (_, '\\') => escaped = true,
            (_, '$' | '`') => return syntax,
            (Some(_), _) => {}
            (None, '\'' | '"') => quote = Some((character, at)),
            (None, ';' | '&' | '|' | '<' | '>' | '(' | ')' | '\n' | '\r') => return syntax,
            (None, '#') if starts => return syntax,
            (None, '=') if is_first && text.get(..at).is_some_and(|name| is_name(name.trim_start())) => return syntax,
            (None, '{') => {
                in_braces = !text.get(at..).is_some_and(|rest| rest.starts_with("{}") || rest.starts_with("{{"))
            }
            (None, ',') if in_braces => return syntax,
            (None, '*') if expansion != Expansion::Paths => return syntax,
            (None, '~') if starts && expansion != Expansion::Paths => return syntax,
            (None, '~') => word.has_tilde |= starts,
            (None, '*' | '?' | '[') => word.is_glob = true,
            (None, _) => {}
        }
    }
    let unclosed = quote.map_or(0, |(_, at)| at)..text.len();
    let texts = shell_words::split(text).ok().filter(|texts| texts.len() == words.len()).ok_or(unclosed)?;
    Ok(words.into_iter().zip(texts).map(|(word, text)| PlainWord { text, ..word }).collect())
}
