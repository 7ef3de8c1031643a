//! The script that diskpart takes from its input.

use crate::shell::Effect;
use crate::shell::invoke::Running;
use crate::shell::reader::Reader;

pub fn diskpart(reader: &mut Reader, running: &Running) {
    let Running { index, span, call, ref own, .. } = *running;
    let script = own.input.known().filter(|_| call.options.is_empty()).map(|script| script.text.to_lowercase());
    reader.consume(&own.input, span, Some(index));
    let strongest = script.and_then(|script| script.lines().map(effect).max());
    match strongest.unwrap_or(Effect::Risky) {
        Effect::Wipe => reader.raise(index, Effect::Wipe, span, "erases a disk or a volume"),
        effect => reader.raise(index, effect, span, "changes disks and partitions"),
    }
}

/// Three letters are enough for a command.
fn effect(line: &str) -> Effect {
    match line.split_whitespace().next().map(|word| word.get(..3).unwrap_or(word)) {
        None | Some("lis" | "sel" | "exi" | "hel") => Effect::Read,
        Some("det") if line.trim_start().starts_with("detail") => Effect::Read,
        Some("cle" | "for" | "del") => Effect::Wipe,
        Some(_) => Effect::Risky,
    }
}
