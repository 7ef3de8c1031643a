//! Which of a caller's variables reach a command.

use std::collections::BTreeMap;

use super::wildcard::{LetterCase, Wildcard};

const MAX_MINIMAL_VALUE_BYTES: usize = 128;

/// Parts of a name that suggest a secret.
const SECRET_LIKE: &str =
    "SECRET TOKEN PASS KEY CREDENTIAL AUTH PRIVATE COOKIE SESSION CERT SIGNATURE DSN _PWD _PAT DATABASE_URL";

/// Names, beginnings and endings of the variables that make programs load or start other code, or read other files.
const DANGEROUS_NAMES: &str = "ENV IFS HOME SHELL USER LOGNAME PWD OLDPWD TMPDIR TMP TEMP TZDIR ZDOTDIR GLOBIGNORE EXECIGNORE \
    PS0 PS1 PS2 PS3 PS4 POSIXLY_CORRECT VISUAL BROWSER DISPLAY HOSTALIASES LOCALDOMAIN INPUTRC WGETRC PSQLRC KUBECONFIG \
    COMSPEC PATHEXT SYSTEMROOT WINDIR USERPROFILE APPDATA CC CXX MAKEFILES MAKEFLAGS TAPE GZIP BZIP2 XZ_OPT ZIPOPT UNZIP";
const DANGEROUS_STARTS: &str = "LD_ DYLD_ BASH GLIBC_ GCONV_ MALLOC_ GIT_ SSH_ SUDO_ RSYNC_ SYSTEMD_ DBUS_ XDG_ PYTHON PERL RUBY \
    GEM_ BUNDLE_ NODE_ NPM_ LUA_ PHP JAVA _JAVA JDK_ DOTNET_ COR_ CORECLR_ COMPLUS_ LESS MAN VIM EXINIT TERMINFO TERMCAP OPENSSL_ SSL_ \
    KRB5 CURL_ DOCKER_ CONTAINER HELM_ APT_ DPKG_ RIPGREP_ PIP_ CARGO_ RUSTC ANSIBLE_ TF_CLI";
const DANGEROUS_ENDS: &str = "PATH PAGER EDITOR OPTS _OPTIONS _COMMAND PRELOAD PROXY";

/// The variables that pass a layer whose `env` is `listed`.
pub fn passing(sent: &BTreeMap<String, String>, listed: &[Wildcard]) -> BTreeMap<String, String> {
    let passes = |name: &str, value: &str| {
        let mut entries = listed.iter().filter(|entry| entry.matches(name, LetterCase::Exact));
        let by_wildcard = || !is_secret_like(name) && !is_dangerous(name, value) && !value.starts_with("()");
        is_name(name)
            && !value.contains('\0')
            && (is_minimal(name, value) || entries.any(|entry| entry.is_literal() || by_wildcard()))
    };
    sent.iter().filter(|(name, value)| passes(name, value)).map(|(name, value)| (name.clone(), value.clone())).collect()
}

/// Whether the variable can change what a program does, so that no grammar holds for it.
pub fn is_dangerous(name: &str, value: &str) -> bool {
    if is_minimal_name(name) {
        return !is_minimal(name, value);
    }
    let name = name.to_ascii_uppercase();
    // Many programs read NODE_ENV, and it only picks a mode.
    name != "NODE_ENV"
        && (DANGEROUS_NAMES.split_whitespace().any(|dangerous| name == dangerous)
            || DANGEROUS_STARTS.split_whitespace().any(|start| name.starts_with(start))
            || DANGEROUS_ENDS.split_whitespace().any(|end| name.ends_with(end)))
}

pub fn is_name(name: &str) -> bool {
    name.starts_with(|first: char| !first.is_ascii_digit())
        && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'_')
}

fn is_minimal_name(name: &str) -> bool {
    matches!(name, "TERM" | "LANG" | "GIT_PROTOCOL") || name.starts_with("LC_")
}

/// With a `/`, a locale or a terminal type would name a file to load.
fn is_minimal(name: &str, value: &str) -> bool {
    let is_plain = |byte: u8| byte.is_ascii_alphanumeric() || b"._-+@:=".contains(&byte);
    is_minimal_name(name)
        && value.len() <= MAX_MINIMAL_VALUE_BYTES
        && value.bytes().all(is_plain)
        && !value.contains("..")
}

fn is_secret_like(name: &str) -> bool {
    let name = name.to_ascii_uppercase();
    SECRET_LIKE.split_whitespace().any(|part| name.contains(part))
}
