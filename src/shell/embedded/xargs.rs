//! Programs that build commands from their input: xargs and GNU parallel.

use crate::shell::Dialect;
use crate::shell::arg::{ANY, Arg, FOUND, has_holes};
use crate::shell::context::{Context, Stream};
use crate::shell::invoke::Running;
use crate::shell::reader::Reader;

/// Known input with more items than this is taken as unknown.
const MAX_ITEMS: usize = 64;

pub fn xargs(reader: &mut Reader, running: &Running, mut command: Vec<Arg>) {
    let Running { call, span, index, .. } = *running;
    if command.is_empty() {
        command.push(Arg::new("echo", span));
    }
    let value = |name| call.given(name).map(|given| given.values.first());
    let replace = ["-I", "-i", "-J"].into_iter().find_map(value);
    let marker = replace.map(|marker| marker.map_or("{}", |marker| marker.text.as_str()));
    if marker.is_some_and(has_holes) {
        reader.foreign(index, span, "replaces text that is known only at run time");
    }
    let exact = ["-0", "-d", "-E", "-e", "-s", "-L", "-l", "-a"].iter().all(|name| call.given(name).is_none());
    let input = if call.given("-a").is_some()
        || call
            .given("-d")
            .is_some_and(|given| given.values.iter().any(|value| !matches!(value.text.as_str(), "\n" | "\\n" | "\\0")))
    {
        &Stream::Unknown
    } else {
        &running.own.input
    };
    let items = items(input, running, exact, marker.is_some());
    let batch = value("-n").flatten().map_or(Some(MAX_ITEMS), |count| count.text.parse().ok()).unwrap_or(1).max(1);
    let mut context = running.inner.clone();
    if call.given("-a").is_none() {
        reader.consume(&context.input, span, Some(index));
        context.input = Stream::Empty;
    }
    // A later -n or -L cancels -I, so then both forms are listed.
    let appends = marker.is_none()
        || ["-n", "-L", "-l"]
            .iter()
            .any(|name| value(name).flatten().is_some_and(|count| count.text != "1" || *name != "-n"));
    if let Some(marker) = marker {
        for item in &items {
            let item = Arg { splits: false, ..item.clone() };
            reader.start(&command.iter().map(|arg| arg.replacing(marker, &item)).collect::<Vec<_>>(), &context);
        }
    }
    if appends {
        for items in items.chunks(batch) {
            reader.start(&[command.as_slice(), items].concat(), &context);
        }
    }
}

fn items(input: &Stream, running: &Running, exact: bool, by_line: bool) -> Vec<Arg> {
    let span = running.span;
    let known = input.known().filter(|known| exact && !known.text.contains(['\'', '"', '\\', ANY]));
    let words: Vec<_> = known
        .iter()
        .flat_map(|known| {
            known.text.split(|character| character == '\n' || !by_line && matches!(character, ' ' | '\t'))
        })
        .map(|word| word.trim_start_matches([' ', '\t']))
        .filter(|word| !word.is_empty())
        .take(MAX_ITEMS + 1)
        .map(|word| Arg {
            found: known.and_then(|known| known.found.clone()),
            listed: word.contains(FOUND),
            ..Arg::new(word, span)
        })
        .collect();
    match input {
        _ if (1..=MAX_ITEMS).contains(&words.len()) => words,
        Stream::Lines(line) => vec![Arg { splits: true, listed: true, span, ..Arg::clone(line) }],
        _ => vec![Arg { splits: true, listed: true, ..Arg::new(ANY, span) }],
    }
}

/// parallel joins its command into shell text, and puts each item in as one quoted word.
pub fn parallel(reader: &mut Reader, running: &Running, words: &[Arg]) {
    let Running { span, index, .. } = *running;
    let is_separator = |arg: &Arg| arg.text.starts_with(":::");
    let (command, lists) = words.split_at(words.iter().take_while(|arg| !is_separator(arg)).count());
    let items = match lists.split_first() {
        None => items(&running.own.input, running, running.call.options.is_empty(), true),
        Some((first, items)) if first.text == ":::" && !items.iter().any(is_separator) && items.len() <= MAX_ITEMS => {
            items.to_vec()
        }
        Some(_) => items(&Stream::Unknown, running, false, true),
    };
    reader.consume(&running.own.input, span, Some(index));
    let context = Context { input: Stream::Unknown, ..running.inner.clone() };
    if command.is_empty() {
        return items.iter().for_each(|item| reader.run_code(Dialect::Bash, item, &[], &context));
    }
    let mut code = Arg::joined(command);
    // Its replacement strings can hold Perl, and inside quotes they undo the quoting of an item.
    if code.text.contains("{=") || code.text.contains('{') && code.text.contains(['\'', '"', '\\']) {
        reader.foreign(index, code.span, "puts its input into code");
    }
    let template = code.text.clone();
    for marker in ["{.}", "{/}", "{//}", "{/.}", "{#}", "{%}", "{1}", "{2}", "{3}"] {
        code.text = code.text.replace(marker, "\"$_\"");
    }
    code.text = code.text.replace("{}", "\"$@\"");
    if code.text == template {
        code.text.push_str(" \"$@\"");
    }
    for item in items {
        reader.run_code(Dialect::Bash, &code, &[Arg::new(ANY, span), item], &context);
    }
}
