//! From characters and the names of keys to the key codes of the display's own layout.

use x11rb::connection::Connection;
use x11rb::protocol::xproto::{ConnectionExt, Keycode, Keysym, ModMask};
use x11rb::rust_connection::RustConnection;

use crate::ssh::refusal::Refusal;

const SHIFT: Keysym = 0xFFE1;
const CONTROL: Keysym = 0xFFE3;
const ALT: Keysym = 0xFFE9;
const SUPER: Keysym = 0xFFEB;
const BACKSPACE: Keysym = 0xFF08;
const TAB: Keysym = 0xFF09;
const ENTER: Keysym = 0xFF0D;
const F1: Keysym = 0xFFBE;
/// A character beyond Latin-1 has this plus its number as its symbol.
const UNICODE: Keysym = 0x0100_0000;

const MODIFIERS: [(&str, Keysym, ModMask); 4] = [
    ("shift", SHIFT, ModMask::SHIFT),
    ("ctrl", CONTROL, ModMask::CONTROL),
    ("alt", ALT, ModMask::M1),
    ("super", SUPER, ModMask::M4),
];

const NAMED: [(&str, Keysym); 16] = [
    ("enter", ENTER),
    ("tab", TAB),
    ("backspace", BACKSPACE),
    ("escape", 0xFF1B),
    ("delete", 0xFFFF),
    ("insert", 0xFF63),
    ("home", 0xFF50),
    ("left", 0xFF51),
    ("up", 0xFF52),
    ("right", 0xFF53),
    ("down", 0xFF54),
    ("pageup", 0xFF55),
    ("pagedown", 0xFF56),
    ("end", 0xFF57),
    ("space", 0x20),
    ("plus", 0x2B),
];

/// A key, and the modifiers that are held for it.
pub(super) struct Chord {
    held: Vec<(Keysym, ModMask)>,
    symbol: Keysym,
}

/// The keys to press, in order.
pub(super) struct Stroke {
    pub keys: Vec<Keycode>,
    pub modifiers: ModMask,
    /// The X server itself acts on it, by switching to another console or by ending.
    pub is_the_servers: bool,
}

pub(super) struct Keyboard<'a> {
    display: &'a RustConnection,
    /// Each key with its plain and its shifted symbol.
    keys: Vec<(Keycode, [Keysym; 2])>,
    /// Keys that may be given a symbol that the layout lacks: those borrowed before, and last the unused ones.
    spare: Vec<Keycode>,
    borrowed: Vec<(Keycode, Keysym)>,
}

impl Chord {
    pub fn of_character(character: char) -> Chord {
        let symbol = match character {
            '\n' | '\r' => ENTER,
            '\t' => TAB,
            ' '..='~' | '\u{A0}'..='\u{FF}' => character.into(),
            _ => UNICODE + u32::from(character),
        };
        Chord { held: Vec::new(), symbol }
    }

    /// Reads `enter`, `ctrl+s` or `ctrl+shift+f5`.
    pub fn named(name: &str) -> Result<Chord, Refusal> {
        let unknown = |part: &str| {
            let names = NAMED.map(|(name, _)| name).join(", ");
            Refusal::unavailable(format!(
                "`{part}` is no key; there are characters, f1 to f12 and {names}, after shift+, ctrl+, alt+ or super+"
            ))
        };
        let name = name.to_lowercase();
        let mut parts = name.rsplit('+');
        let key = parts.next().unwrap_or_default();
        let function = key
            .strip_prefix('f')
            .and_then(|number| number.parse::<u32>().ok())
            .filter(|number| (1..=12).contains(number));
        let symbol = (NAMED.iter().find(|(name, _)| *name == key).map(|(_, symbol)| *symbol))
            .or(function.map(|number| F1 + number - 1))
            .or(key.parse().ok().map(|character| Chord::of_character(character).symbol));
        let modifier = |part| {
            MODIFIERS
                .iter()
                .find(|(name, ..)| *name == part)
                .map(|&(_, symbol, mask)| (symbol, mask))
                .ok_or_else(|| unknown(part))
        };
        Ok(Chord { held: parts.map(modifier).collect::<Result<_, _>>()?, symbol: symbol.ok_or_else(|| unknown(key))? })
    }
}

impl Keyboard<'_> {
    pub fn read(display: &RustConnection) -> Result<Keyboard<'_>, Refusal> {
        let (first, last) = (display.setup().min_keycode, display.setup().max_keycode);
        let layout = display.get_keyboard_mapping(first, last.saturating_sub(first).saturating_add(1))?.reply()?;
        let rows = layout.keysyms.chunks(usize::from(layout.keysyms_per_keycode).max(2));
        let (mut keys, mut spare) = (Vec::new(), Vec::new());
        for (key, symbols) in (first..=last).zip(rows) {
            let Some(&[plain, shifted]) = symbols.first_chunk() else { continue };
            let is_borrowed = plain == shifted && matches!(plain, 0xA0..=0xFF | UNICODE..0x0200_0000);
            if is_borrowed {
                spare.insert(0, key);
            } else if symbols.iter().all(|symbol| *symbol == 0) {
                spare.push(key);
            }
            keys.push((key, [plain, shifted]));
        }
        Ok(Keyboard { display, keys, spare, borrowed: Vec::new() })
    }

    /// An application reads the layout whenever it gets round to a key, so no key may have two meanings in one text.
    pub fn strokes(mut self, chords: &[Chord]) -> Result<Vec<Stroke>, Refusal> {
        let (mut strokes, spare) = (Vec::new(), self.spare.len());
        let too_many = || {
            let limit =
                format!("at most {spare} different characters that the host's keyboard lacks can be typed at once");
            Refusal::unavailable(format!("nothing was typed: {limit}, so send the text in shorter pieces"))
        };
        for Chord { held, symbol } in chords {
            let (key, is_shifted) = self.key_for(*symbol).ok_or_else(too_many)?;
            let held: Vec<_> = held.iter().copied().chain(is_shifted.then_some((SHIFT, ModMask::SHIFT))).collect();
            let modifiers = held.iter().fold(ModMask::default(), |all, (_, mask)| all | *mask);
            let keys =
                held.iter().filter_map(|(symbol, _)| self.find(*symbol)).map(|(key, _)| key).chain([key]).collect();
            let is_the_servers = modifiers.contains(ModMask::CONTROL | ModMask::M1)
                && (*symbol == BACKSPACE || (F1..F1 + 12).contains(symbol));
            strokes.push(Stroke { keys, modifiers, is_the_servers });
        }
        for (key, symbol) in self.borrowed {
            self.display.change_keyboard_mapping(1, key, 2, &[symbol; 2])?.check()?;
        }
        Ok(strokes)
    }

    fn key_for(&mut self, symbol: Keysym) -> Option<(Keycode, bool)> {
        if let Some((key, is_shifted)) = self.find(symbol) {
            self.spare.retain(|spare| *spare != key);
            return Some((key, is_shifted));
        }
        let key = self.spare.pop()?;
        self.borrowed.push((key, symbol));
        self.keys.retain(|(known, _)| *known != key);
        self.keys.push((key, [symbol; 2]));
        Some((key, false))
    }

    fn find(&self, symbol: Keysym) -> Option<(Keycode, bool)> {
        let plain = self.keys.iter().find(|(_, [plain, _])| *plain == symbol).map(|(key, _)| (*key, false));
        plain.or_else(|| self.keys.iter().find(|(_, [_, shifted])| *shifted == symbol).map(|(key, _)| (*key, true)))
    }
}
