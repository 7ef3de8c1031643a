//! What PowerShell and cmd share: Windows' programs, command lines, variables and paths.

mod diskpart;
mod line;
pub mod path;

pub use diskpart::diskpart;
pub use line::{argv, join_line, line_for, split_line};

use super::arg::{Arg, DIGITS, NAME};
use super::context::{Context, Environment};
use super::grammar::{Call, Grammar, Grammars, Space};
use super::invoke::Identity;
use super::reader::Reader;
use super::{Dialect, Subject};

const SYSTEM_FOLDERS: [&str; 5] = [
    "c:/windows",
    "c:/windows/system32",
    "c:/windows/system32/wbem",
    "c:/windows/system32/windowspowershell/v1.0",
    "c:/program files/powershell/7",
];
/// Beginnings of the variables that choose which programs and libraries are loaded.
const LOADER: [&str; 9] =
    ["PATHEXT", "COMSPEC", "PSMODULE", "COR_", "CORECLR_", "COMPLUS_", "DOTNET_", "SYSTEMROOT", "WINDIR"];
/// Programs that are batch files on Windows, so that cmd reads their arguments once more.
const BATCH_FILES: [&str; 11] = ["az", "bq", "code", "gcloud", "gradle", "gsutil", "mvn", "npm", "npx", "pnpm", "yarn"];

/// The program, if it is named or started in Windows' way.
pub fn identify<'g>(
    grammars: &'g Grammars,
    program: &Arg,
    args: &[Arg],
    environment: Environment,
) -> Option<Identity<'g>> {
    let has_ending = program.text.rsplit_once('.').is_some_and(|(_, ending)| ending.eq_ignore_ascii_case("exe"));
    if !program.windows && !has_ending && !is_powershell(&program.text) {
        return None;
    }
    let path = program.text.to_lowercase().replace('\\', "/");
    let (folder, name) = path.rsplit_once('/').map_or((None, path.as_str()), |(folder, name)| (Some(folder), name));
    let name = stem(name);
    let in_system_folder = |folder: &str| SYSTEM_FOLDERS.contains(&folder.replacen("/mnt/c/", "c:/", 1).as_str());
    let on_system_path = folder.is_some_and(in_system_folder) || environment.finds_system_program(&path);
    let args: Vec<_> = args.iter().map(|arg| Arg { windows: arg.windows || has_ending, ..arg.clone() }).collect();
    let (unix_name, unix) = grammars.find_plain(name).unwrap_or((name, Grammar::none()));
    let Some(grammar) = grammars.within(Space::Windows, name) else {
        let mut call = Call::parse(unix, &args);
        // Windows PowerShell passes a quote on unescaped, so that it may split the argument.
        let splits = args.iter().find(|arg| arg.text.contains('"') && arg.text.contains(" -"));
        call.hidden = call.hidden.or(splits.map(|arg| arg.span));
        return Some(Identity { name: unix_name.to_owned(), call, on_system_path });
    };
    let mut call = Call::parse_windows(grammar, &args);
    if let Some(span) = call.unlisted.filter(|_| !unix.unknown && !has_ending) {
        // It may be meant for the Unix program of this name, which an installation of Git also brings.
        call = Call::parse(unix, &args);
        call.unlisted.get_or_insert(span);
    }
    Some(Identity { name: name.to_owned(), call, on_system_path })
}

/// Whether an argv is to be read as text of the host's shell. sshd has no other way to start one, so the shell's
/// cmdlets, aliases and builtins are in play. An agent starts only real programs, which those names seldom are.
pub fn needs_shell(argv: &[String], subject: &Subject) -> bool {
    match subject.dialect {
        Dialect::Bash | Dialect::Sh => false,
        Dialect::Cmd => true,
        Dialect::Powershell => {
            path::has_drive(&subject.home) || argv.first().is_some_and(|name| super::powershell::is_own_name(name))
        }
    }
}

/// A rule does not say which dialect it is for, so only a name that Unix lacks is taken for Windows'.
pub fn identify_in_rule<'g>(grammars: &'g Grammars, program: &str, args: &[Arg]) -> Option<Identity<'g>> {
    let name = program.to_lowercase();
    let known = [Space::Windows, Space::Builtin].into_iter().find_map(|space| grammars.within(space, stem(&name)));
    match known.filter(|_| !grammars.knows(program)) {
        Some(grammar) => Some(Identity {
            name: stem(&name).to_owned(),
            call: Call::parse_windows(grammar, args),
            on_system_path: true,
        }),
        None => super::powershell::identify_in_rule(grammars, program, args),
    }
}

/// An argument that cmd would take for syntax when it runs this batch file.
pub fn batch_syntax<'a>(program: &Arg, args: &'a [Arg]) -> Option<&'a Arg> {
    let name = Some(program).filter(|program| program.windows)?.text.to_lowercase();
    let is_batch = BATCH_FILES.contains(&name.as_str()) || name.ends_with(".bat") || name.ends_with(".cmd");
    let is_bare = |arg: &Arg| !arg.text.contains(' ') || arg.text.contains('"');
    args.iter().find(|arg| is_batch && is_bare(arg) && arg.text.contains(['&', '|', '<', '>']))
}

fn stem(name: &str) -> &str {
    name.strip_suffix(".exe").or_else(|| name.strip_suffix(".com")).unwrap_or(name)
}

fn is_named(program: &str, wanted: &str) -> bool {
    let name = program.rsplit(['/', '\\']).next().unwrap_or(program);
    name.split_at_checked(wanted.len()).is_some_and(|(start, end)| {
        start.eq_ignore_ascii_case(wanted) && (end.is_empty() || end.eq_ignore_ascii_case(".exe"))
    })
}

pub fn is_powershell(program: &str) -> bool {
    ["pwsh", "powershell", "pwsh-preview"].iter().any(|name| is_named(program, name))
}

/// A word as PowerShell's providers take it for a path.
pub fn path_arg(arg: Arg, home: &str) -> Arg {
    let text = match arg.text.strip_prefix('~').filter(|rest| rest.is_empty() || rest.starts_with(['/', '\\'])) {
        Some(rest) => format!("{home}{rest}"),
        None => arg.text,
    };
    Arg { text: text.replace('\\', "/"), windows: true, ..arg }
}

/// A folder as its own system writes it.
pub fn spelled(folder: &str) -> String {
    let bare = folder.trim_start_matches('/');
    if path::has_drive(bare) { bare.replace('/', "\\") } else { folder.to_owned() }
}

/// The usual value of a variable that Windows sets, unless the command may have changed it.
pub fn variable(name: &str, home: &str, context: &Context) -> Option<String> {
    if context.environment.settings || context.environment.loader {
        return None;
    }
    let home = spelled(home);
    Some(match name {
        "systemroot" | "windir" => r"C:\Windows".to_owned(),
        "comspec" => r"C:\Windows\System32\cmd.exe".to_owned(),
        "systemdrive" | "homedrive" => "C:".to_owned(),
        "programfiles" | "programw6432" => r"C:\Program Files".to_owned(),
        "programfiles(x86)" => r"C:\Program Files (x86)".to_owned(),
        "programdata" | "allusersprofile" => r"C:\ProgramData".to_owned(),
        "public" => r"C:\Users\Public".to_owned(),
        "userprofile" => home,
        "homepath" => home.get(2..)?.to_owned(),
        "appdata" => home + r"\AppData\Roaming",
        "localappdata" => home + r"\AppData\Local",
        "temp" | "tmp" => home + r"\AppData\Local\Temp",
        "computername" | "username" | "userdomain" | "userdnsdomain" | "os" | "processor_architecture" => NAME.into(),
        "number_of_processors" | "errorlevel" | "random" => DIGITS.into(),
        _ => return None,
    })
}

pub fn set_variable(reader: &mut Reader, name: &str, value: &Arg, context: &mut Context) {
    let name = name.to_uppercase();
    context.environment.loader |= LOADER.iter().any(|start| name.starts_with(start));
    reader.set_variable(&name, value, true, context);
}
