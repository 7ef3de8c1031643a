//! Makes other people's text safe to show, or to hand to a shell.

use std::borrow::Cow;
use std::fmt::Write;

/// Shows each control, invisible or direction-changing character as `⟨\n⟩`, `⟨\t⟩`, `⟨\r⟩` or `⟨U+202E⟩`.
///
/// Backslashes are common in commands, so they stay as they are. `⟨` is itself escaped, so that no two texts look alike.
pub fn visible(text: &str) -> Cow<'_, str> {
    if text.bytes().all(|byte| matches!(byte, b' '..=b'~')) {
        return Cow::Borrowed(text);
    }
    let mut shown = String::with_capacity(text.len());
    let mut previous = ' ';
    for character in text.chars() {
        match character {
            '\n' => shown.push_str("⟨\\n⟩"),
            '\t' => shown.push_str("⟨\\t⟩"),
            '\r' => shown.push_str("⟨\\r⟩"),
            _ if is_unseen(character) && !shapes(previous, character) => {
                let _ = write!(shown, "⟨U+{:04X}⟩", u32::from(character));
            }
            _ => shown.push(character),
        }
        previous = character;
    }
    Cow::Owned(shown)
}

/// One word for a shell. Always quoted: which bare words are special differs between shells, as `=cmd` and `{a,b}` do.
pub fn single_quoted(word: &str) -> String {
    format!("'{}'", word.replace('\'', r"'\''"))
}

/// Unicode's controls, spaces other than U+0020 and default-ignorable characters, and the escape's own bracket.
fn is_unseen(character: char) -> bool {
    character.is_control()
        || (character.is_whitespace() && character != ' ')
        || matches!(character,
            '⟨' | '\u{AD}' | '\u{34F}' | '\u{61C}' | '\u{115F}' | '\u{1160}' | '\u{17B4}' | '\u{17B5}'
            | '\u{180B}'..='\u{180F}' | '\u{200B}'..='\u{200F}' | '\u{202A}'..='\u{202E}' | '\u{2060}'..='\u{206F}'
            | '\u{2800}' | '\u{3164}' | '\u{FE00}'..='\u{FE0F}' | '\u{FEFF}' | '\u{FFA0}' | '\u{FFF0}'..='\u{FFFC}'
            | '\u{1BCA0}'..='\u{1BCA3}' | '\u{1D173}'..='\u{1D17A}' | '\u{E0000}'..='\u{E0FFF}')
}

/// Whether this is a joiner or selector that Persian, the Indic scripts or an emoji need after `previous`.
fn shapes(previous: char, character: char) -> bool {
    let joins = matches!(previous, '\u{620}'..='\u{DFF}');
    let emoji = matches!(previous, '\u{2190}'..='\u{27BF}' | '\u{2B00}'..='\u{2BFF}' | '\u{1F000}'..='\u{1FAFF}');
    match character {
        '\u{200C}' => joins,
        '\u{200D}' => joins || emoji,
        '\u{FE0F}' => emoji,
        _ => false,
    }
}

#[cfg(test)]
mod tests {
    use super::visible;

    #[test]
    fn ordinary_text_stays() {
        for text in
            [r"printf 'a\n' C:\x", "журнал", "日本語のログ", "שלום", "می\u{200C}خواهم", "⚠\u{FE0F} 👩\u{200D}💻"]
        {
            assert_eq!(visible(text), text);
        }
    }

    #[test]
    fn unseen_characters_are_escaped() {
        assert_eq!(visible("a\nb\t\r\x1b[2K\u{9b}"), r"a⟨\n⟩b⟨\t⟩⟨\r⟩⟨U+001B⟩[2K⟨U+009B⟩");
        assert_eq!(visible("r\u{200D}m\u{A0}\u{202E}\u{E0041}"), "r⟨U+200D⟩m⟨U+00A0⟩⟨U+202E⟩⟨U+E0041⟩");
        assert_eq!(visible("ی\u{200C}\u{200C}"), "ی\u{200C}⟨U+200C⟩");
    }

    #[test]
    fn an_escape_cannot_be_forged() {
        assert_ne!(visible(&visible("\n")), visible("\n"));
    }
}
