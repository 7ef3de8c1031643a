//! The arguments of pwsh and powershell.exe, which take abbreviations, several kinds of dash and encoded code.

use base64::Engine;
use base64::engine::{GeneralPurpose, GeneralPurposeConfig};

use super::scan::is_dash;
use crate::shell::arg::Arg;
use crate::shell::context::Context;
use crate::shell::grammar::Language;
use crate::shell::invoke::Running;
use crate::shell::reader::Reader;
use crate::shell::{Dialect, DoubtKind, Origin, windows};

#[derive(Clone, Copy, PartialEq)]
enum Takes {
    Nothing,
    Value,
    Folder,
    Command,
    CommandWithArguments,
    Encoded,
    File,
    /// It goes on to run its input.
    Input,
    /// It only prints something.
    Exit,
}

/// Each name with its shortest abbreviation, in the order in which pwsh tries them.
const OPTIONS: [(&str, &str, Takes); 29] = [
    ("version", "v", Takes::Exit),
    ("help", "h", Takes::Exit),
    ("?", "?", Takes::Exit),
    ("login", "l", Takes::Nothing),
    ("noexit", "noe", Takes::Input),
    ("noprofile", "nop", Takes::Nothing),
    ("nologo", "nol", Takes::Nothing),
    ("noninteractive", "noni", Takes::Nothing),
    ("noprofileloadtime", "noprofileloadtime", Takes::Nothing),
    ("commandwithargs", "commandwithargs", Takes::CommandWithArguments),
    ("cwa", "cwa", Takes::CommandWithArguments),
    ("command", "c", Takes::Command),
    ("windowstyle", "w", Takes::Value),
    ("file", "f", Takes::File),
    ("outputformat", "o", Takes::Value),
    ("of", "of", Takes::Value),
    ("inputformat", "inp", Takes::Value),
    ("if", "if", Takes::Value),
    ("executionpolicy", "ex", Takes::Value),
    ("ep", "ep", Takes::Value),
    ("encodedcommand", "e", Takes::Encoded),
    ("ec", "ec", Takes::Encoded),
    ("sta", "sta", Takes::Nothing),
    ("mta", "mta", Takes::Nothing),
    ("workingdirectory", "wo", Takes::Folder),
    ("wd", "wd", Takes::Folder),
    ("interactive", "int", Takes::Input),
    ("encodedarguments", "encodeda", Takes::Value),
    ("ea", "ea", Takes::Value),
];
const LANGUAGE: Language = Language::Shell(Dialect::Powershell);

pub fn launch(reader: &mut Reader, running: &Running) {
    let is_legacy =
        reader.reading.invocations.get(running.index).is_some_and(|own| own.program.as_deref() == Some("powershell"));
    let mut context = running.inner.clone();
    let mut rest = running.call.operands.iter();
    let (mut encoded, mut stays) = (Vec::new(), false);
    let (takes, words) = loop {
        let all = rest.as_slice();
        let Some(arg) = rest.next() else { break (Takes::Nothing, all) };
        let takes = match option_name(&arg.text) {
            _ if arg.text == "-" => break (Takes::File, all),
            // An option that is not known may be the first folder of a script's path.
            Some(name) => OPTIONS
                .iter()
                .find(|(whole, least, _)| whole.starts_with(&name) && name.starts_with(least))
                .map(|option| option.2),
            None if arg.may_hide_option() => None,
            None => break (if is_legacy { Takes::Command } else { Takes::File }, all),
        };
        match takes {
            Some(Takes::Nothing) => {}
            Some(Takes::Input) => stays = true,
            Some(Takes::Exit) if !is_legacy || rest.len() == 0 => return,
            Some(Takes::Value | Takes::Exit) if rest.next().is_some_and(|value| !value.splits) => {}
            Some(Takes::Folder) if let Some(folder) = rest.next().filter(|folder| !folder.splits) => {
                context.folders = context.folders.enter(&windows::path_arg(folder.clone(), reader.home));
            }
            Some(Takes::Encoded) if let Some(code) = rest.next() => encoded.push(code),
            Some(takes @ (Takes::Command | Takes::CommandWithArguments | Takes::File)) => {
                break (takes, rest.as_slice());
            }
            None if !is_legacy && arg.text.strip_prefix('/').is_some_and(|path| path.contains(['.', '/'])) => {
                break (Takes::File, all);
            }
            _ => reader.doubt(
                DoubtKind::Unreadable,
                arg.span,
                "leaves it unclear what PowerShell runs",
                Some(running.index),
            ),
        }
    };
    encoded.iter().for_each(|code| run_encoded(reader, code, &context));
    let running = Running { own: running.own.clone(), inner: context, ..*running };
    match (takes, words) {
        (_, []) => stays |= encoded.is_empty(),
        (_, [dash, ..]) if dash.text == "-" && (words.len() == 1 || takes == Takes::File) => stays = true,
        (Takes::File, [script, ..]) => reader.run_script(&windows::path_arg(script.clone(), reader.home), &running),
        (Takes::CommandWithArguments, [code, ..]) => reader.run_code(Dialect::Powershell, code, &[], &running.inner),
        _ => reader.run_code(Dialect::Powershell, &Arg::joined(words), &[], &running.inner),
    }
    if stays {
        reader.run_input(LANGUAGE, &running);
    }
}

fn option_name(word: &str) -> Option<String> {
    let word = word.trim();
    let sign = word.chars().next().filter(|sign| *sign == '/' || is_dash(*sign))?;
    let name = word.strip_prefix(sign)?;
    Some(name.strip_prefix(sign).filter(|_| sign != '/').unwrap_or(name).to_lowercase())
}

fn run_encoded(reader: &mut Reader, code: &Arg, context: &Context) {
    let Some(text) = code.literal().and_then(decode) else {
        return reader.doubt(
            DoubtKind::Unreadable,
            code.span,
            "is encoded code that cannot be decoded",
            context.parent,
        );
    };
    if let Some(source) = reader.add_source(&text, Origin::Decoded, code.span) {
        reader.read_source(Dialect::Powershell, &text, source, &[], context);
    }
}

/// As lenient as .NET: blanks anywhere, stray bits at the end, and half a character.
fn decode(text: &str) -> Option<String> {
    let lenient = GeneralPurposeConfig::new().with_decode_allow_trailing_bits(true);
    let bytes = GeneralPurpose::new(&base64::alphabet::STANDARD, lenient)
        .decode(text.replace([' ', '\t', '\r', '\n'], ""))
        .ok()?;
    let (pairs, half) = bytes.as_chunks::<2>();
    let units = pairs.iter().map(|pair| u16::from_le_bytes(*pair)).chain(half.iter().map(|_| 0xfffd));
    Some(String::from_utf16_lossy(&units.collect::<Vec<_>>()))
}
