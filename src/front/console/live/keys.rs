//! From the bytes that a terminal sends to the keys that were pressed.

/// A sequence that has not ended by then is no key.
const MAX_SEQUENCE_BYTES: usize = 16;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Key {
    Char(char),
    /// Part of a paste, which may fill a field but is never a command.
    Pasted(char),
    Up,
    Down,
    PageUp,
    PageDown,
    Home,
    End,
    Enter,
    Tab,
    Backspace,
    Escape,
    Interrupt,
}

#[derive(Default)]
pub(super) struct Keys {
    /// The start of an escape sequence or of a character.
    partial: Vec<u8>,
    pasting: bool,
}

impl Keys {
    pub fn take(&mut self, bytes: &[u8]) -> Vec<Key> {
        bytes.iter().filter_map(|&byte| self.push(byte)).collect()
    }

    pub fn is_midway(&self) -> bool {
        !self.partial.is_empty()
    }

    /// No more bytes have come.
    pub fn give_up(&mut self) -> Vec<Key> {
        self.pasting = false;
        Vec::from_iter((std::mem::take(&mut self.partial) == b"\x1b").then_some(Key::Escape))
    }

    fn push(&mut self, byte: u8) -> Option<Key> {
        self.partial.push(byte);
        let key = match self.partial.as_slice() {
            partial if partial.len() > MAX_SEQUENCE_BYTES => None,
            b"\x1b" | b"\x1bO" | [0x1b, b'['] | [0x1b, b'[', .., b' '..=b'?'] => return None,
            sequence @ (b"\x1b[200~" | b"\x1b[201~") => {
                self.pasting = sequence == b"\x1b[200~";
                None
            }
            [0x1b, b'[' | b'O', rest @ ..] => match rest {
                b"A" => Some(Key::Up),
                b"B" => Some(Key::Down),
                b"5~" => Some(Key::PageUp),
                b"6~" => Some(Key::PageDown),
                b"H" | b"1~" => Some(Key::Home),
                b"F" | b"4~" => Some(Key::End),
                _ => None,
            },
            [0x1b, ..] => Some(Key::Escape),
            [3 | 4] => Some(Key::Interrupt),
            [0..=0x1f | 0x7f] if self.pasting => None,
            b"\r" | b"\n" => Some(Key::Enter),
            b"\t" => Some(Key::Tab),
            [8 | 0x7f] => Some(Key::Backspace),
            partial => match str::from_utf8(partial) {
                Err(error) if error.error_len().is_none() => return None,
                text => {
                    let character = text.ok().and_then(|text| text.chars().next()).filter(|typed| !typed.is_control());
                    character.map(if self.pasting { Key::Pasted } else { Key::Char })
                }
            },
        };
        self.partial.clear();
        key
    }
}

#[cfg(test)]
mod tests {
    use super::Key::*;
    use super::*;

    #[test]
    fn keys_are_the_same_however_their_bytes_are_split() {
        let typed = "a\x1b[A\x1bOB\x1b[6~\x1b[1;5Ré\x1b[200~r\r\x1b[201~\r\x7f\x03".as_bytes();
        for size in 1..typed.len() {
            let mut keys = Keys::default();
            let pressed: Vec<Key> = typed.chunks(size).flat_map(|chunk| keys.take(chunk)).collect();
            assert_eq!(pressed, [Char('a'), Up, Down, PageDown, Char('é'), Pasted('r'), Enter, Backspace, Interrupt]);
        }
        let mut keys = Keys::default();
        assert!(keys.take(b"\x1b").is_empty() && keys.give_up() == [Escape]);
    }
}
