//! Brings the many spellings of a Windows path into the one form of `shell::path`: `/C:/Windows`, `/HKLM:/Software`.

use wildmatch::WildMatch;

use crate::shell::arg::{ANY, FOUND};

/// In the form that `fold` gives.
pub const SYSTEM_FOLDERS: &str = "/c:|/c:/windows|/c:/windows/system32|/c:/windows/syswow64|/c:/windows/winsxs|\
    /c:/windows/system32/config|/c:/windows/system32/drivers|/c:/program files|/c:/program files (x86)|/c:/programdata|\
    /c:/progra~1|/c:/progra~2|/c:/progra~3|/c:/users|/c:/boot|/c:/efi|/hklm:|/hklm:/software|/hklm:/system|/hklm:/sam|\
    /hklm:/security|/hklm:/software/microsoft|/hklm:/system/currentcontrolset|/hklm:/system/currentcontrolset/services|\
    /hkcr:|/hku:";
const VITAL_FILES: [&str; 7] = [
    "/c:/bootmgr",
    "/c:/boot/bcd",
    "/c:/windows/system32/config/*",
    "/c:/windows/system32/*.exe",
    "/c:/windows/system32/*.dll",
    "/c:/windows/system32/*.sys",
    "/c:/windows/ntds/*",
];
const HIVES: [(&str, &str); 4] = [
    ("hkey_local_machine", "hklm"),
    ("hkey_current_user", "hkcu"),
    ("hkey_classes_root", "hkcr"),
    ("hkey_users", "hku"),
];

/// Whether its first name is a drive, such as `C:` or PowerShell's `HKLM:`.
pub fn has_drive(path: &str) -> bool {
    split_drive(path).is_some()
}

fn split_drive(path: &str) -> Option<(&str, &str)> {
    path.split_once(':')
        .filter(|(drive, _)| !drive.is_empty() && drive.chars().all(|letter| letter.is_ascii_alphanumeric()))
}

/// The absolute patterns that a word may mean in this folder, each with whether it turns on the folder.
pub fn patterns(word: &str, folder: &str) -> Vec<(String, bool)> {
    let path = without_provider(&word.replace('\\', "/").replace('`', ""));
    let current = split_drive(folder.trim_start_matches('/')).map(|(drive, _)| drive);
    let absolute = |pattern: String| vec![(pattern, false)];
    let lower = path.to_ascii_lowercase();
    if current.is_some() && matches!(lower.trim_end_matches(':'), "nul" | "con") {
        return absolute("/dev/null".to_owned());
    }
    if let Some(remote) = path.strip_prefix("//") {
        let (server, rest) = remote.split_once('/').unwrap_or((remote, ""));
        let (share, below) = rest.split_once('/').unwrap_or((rest, ""));
        return match server {
            "?" | "." if share.eq_ignore_ascii_case("unc") => on_share(below),
            "?" | "." if has_drive(share) && rest.contains('/') => {
                absolute(on_drive(share.trim_end_matches(':'), below))
            }
            "?" | "." if below.is_empty() => absolute(device(&share.to_lowercase())),
            // A volume or a shadow copy, which may be any drive.
            "?" | "." => absolute(format!("/{ANY}")),
            _ => on_share(remote),
        };
    }
    match split_drive(&path) {
        Some((drive, rest))
            if !rest.starts_with('/') && current.is_some_and(|current| current.eq_ignore_ascii_case(drive)) =>
        {
            // `C:` alone is the root to PowerShell's users, though the current folder to cmd.
            let root = rest.is_empty().then(|| (on_drive(drive, ""), false));
            [(within(folder, rest), true)].into_iter().chain(root).collect()
        }
        // `name:stream` is a part of a file.
        Some((drive, rest)) if drive.len() > 1 && !rest.starts_with('/') && !rest.is_empty() => {
            vec![(on_drive(drive, rest), false), (within(folder, &path), true)]
        }
        Some((drive, rest)) => absolute(on_drive(drive, rest)),
        None if path.starts_with([ANY, FOUND]) => absolute(path),
        // A policy is also checked with no host at hand, and pwsh may turn out to run on Unix.
        None if path.starts_with('/') => {
            current.map(|drive| (on_drive(drive, &path), false)).into_iter().chain(absolute(path)).collect()
        }
        None => vec![(within(folder, &path), true)],
    }
}

fn device(name: &str) -> String {
    let is_disk =
        has_drive(name) || ["physicaldrive", "harddisk", "volume"].iter().any(|start| name.starts_with(start));
    if is_disk { format!("/dev/disk/{name}") } else { format!("/{ANY}") }
}

fn without_provider(path: &str) -> String {
    if let Some((_, file)) = path.split_at_checked(8).filter(|(scheme, _)| scheme.eq_ignore_ascii_case("file:///")) {
        return file.to_owned();
    }
    let Some((provider, rest)) = path.split_once("::").filter(|(_, rest)| !rest.starts_with('$')) else {
        return path.to_owned();
    };
    match provider.rsplit('/').next().unwrap_or_default().to_ascii_lowercase().as_str() {
        "filesystem" => rest.to_owned(),
        "registry" => registry_key(rest),
        "environment" => format!("env:/{rest}"),
        other => format!("{other}:/{rest}"),
    }
}

fn registry_key(key: &str) -> String {
    let (hive, rest) = key.split_once('/').unwrap_or((key, ""));
    let short = HIVES.iter().find(|(long, _)| long.eq_ignore_ascii_case(hive)).map_or(hive, |(_, short)| short);
    format!("{short}:/{rest}")
}

/// `C$` and `ADMIN$` lead to a computer's own drive, and the computer may be this one.
fn on_share(remote: &str) -> Vec<(String, bool)> {
    let mut names = remote.splitn(3, '/').skip(1);
    let (share, rest) = (names.next().unwrap_or_default(), names.next().unwrap_or_default());
    let pattern = match share.strip_suffix('$') {
        Some(drive) if drive.len() == 1 => on_drive(drive, rest),
        Some(admin) if admin.eq_ignore_ascii_case("admin") => on_drive("C", &format!("Windows/{rest}")),
        _ => format!("/{remote}"),
    };
    vec![(pattern, false)]
}

fn within(folder: &str, path: &str) -> String {
    match split_drive(folder.trim_start_matches('/')) {
        Some((drive, rest)) => on_drive(drive, &format!("{rest}/{path}")),
        None => format!("{folder}/{path}"),
    }
}

/// `..` stops at the drive, and Windows drops a name's last dots and blanks.
fn on_drive(drive: &str, path: &str) -> String {
    let mut kept: Vec<&str> = Vec::new();
    for name in path.split('/') {
        match name.split("::").next().unwrap_or(name).trim_end_matches(['.', ' ']) {
            _ if name.trim_end() == ".." => {
                if kept.pop().is_some_and(|name| name.contains([ANY, FOUND])) {
                    return format!("/{ANY}");
                }
            }
            "" => {}
            name => kept.push(name),
        }
    }
    format!("/{}:/{}", drive.to_uppercase(), kept.join("/"))
}

/// In lower case and with any drive letter as `c`, if the path is on a drive.
pub fn fold(pattern: &str) -> Option<String> {
    let (drive, rest) = split_drive(pattern.trim_start_matches('/'))?;
    Some(format!("/{}:{rest}", if drive.len() == 1 { "c" } else { drive }).to_lowercase())
}

pub fn is_vital(pattern: &str) -> bool {
    fold(pattern).is_some_and(|path| VITAL_FILES.iter().any(|file| WildMatch::new(file).matches(&path)))
}
