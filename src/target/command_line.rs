//! An sshd hands a command to the account's login shell. This makes sure that the shell reads it as it was judged.

use crate::shell::Dialect;
use crate::text::single_quoted;

const MARK: &str = "gatehouse-login|";

/// The login shell, as it stands to the host's dialect.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Shell {
    /// It reads this dialect.
    Speaks(Dialect),
    /// It quotes as sh does but reads the rest its own way, so it is told to start the dialect's shell.
    Starts(Dialect),
}

impl Shell {
    /// A command that makes the account tell its shell and its home.
    pub fn question(dialect: Dialect) -> String {
        match dialect {
            Dialect::Bash | Dialect::Sh => format!("echo \"{MARK}$SHELL|$HOME\""),
            Dialect::Powershell => format!("echo ('{MARK}|' + $HOME)"),
            Dialect::Cmd => format!("echo {}^|%USERPROFILE%", MARK.replace('|', "^|")),
        }
    }

    /// Reads the answer, which start-up files may have surrounded with their own output.
    pub fn from_answer(dialect: Dialect, output: &str) -> Result<(Shell, String), String> {
        let answer = output.lines().rev().find_map(|line| line.split_once(MARK)?.1.trim_end().split_once('|'));
        let Some((shell, home)) = answer.filter(|(_, home)| home.contains(['/', '\\'])) else {
            return Err("it did not tell its home folder; check the host's `dialect`, or set its `home`".to_owned());
        };
        let shell = match (dialect, shell.rsplit('/').next().unwrap_or_default()) {
            (Dialect::Powershell | Dialect::Cmd, _) | (_, "bash" | "rbash") => Shell::Speaks(dialect),
            (_, "sh" | "dash" | "ash") => Shell::Speaks(Dialect::Sh),
            (_, "zsh" | "ksh" | "ksh93" | "mksh") => Shell::Starts(dialect),
            _ => return Err(format!("its login shell is `{shell}`, which the host's `dialect` does not name")),
        };
        Ok((shell, home.replace('\\', "/")))
    }

    pub fn dialect(self) -> Dialect {
        let (Shell::Speaks(dialect) | Shell::Starts(dialect)) = self;
        dialect
    }

    pub fn command(self, text: &str) -> String {
        match self {
            Shell::Speaks(_) => text.to_owned(),
            Shell::Starts(dialect) => format!("exec {} -c {}", program(dialect), single_quoted(text)),
        }
    }

    /// The command that takes a script from its input, unless the login shell itself will.
    pub fn script_reader(self) -> Option<String> {
        match self {
            Shell::Speaks(_) => None,
            Shell::Starts(dialect) => Some(format!("exec {} -l", program(dialect))),
        }
    }

    /// Starts exactly this argv. None if the shell has no way to quote it.
    pub fn argv(self, argv: &[String]) -> Option<String> {
        let on_windows = || crate::shell::windows_line(argv, self.dialect());
        match self.dialect() {
            Dialect::Bash | Dialect::Sh => {
                Some(format!("exec {}", argv.iter().map(|word| single_quoted(word)).collect::<Vec<_>>().join(" ")))
            }
            // Double quotes do not survive Windows' sshd.
            Dialect::Powershell => argv.iter().all(|word| !word.contains(['"', '‘', '’', '‚', '‛'])).then(on_windows),
            Dialect::Cmd => {
                let is_plain = |word: &String| word.chars().all(|c| c.is_alphanumeric() || " -_./\\:=,+@*".contains(c));
                argv.iter().all(is_plain).then(on_windows)
            }
        }
    }
}

fn program(dialect: Dialect) -> &'static str {
    if dialect == Dialect::Sh { "sh" } else { "bash" }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_login_shell_decides_how_a_command_is_read() {
        let answer = |shell| Shell::from_answer(Dialect::Bash, &format!("Welcome\n{MARK}{shell}|/home/a b\n"));
        assert_eq!(answer("/bin/bash"), Ok((Shell::Speaks(Dialect::Bash), "/home/a b".to_owned())));
        assert_eq!(answer("/bin/dash").unwrap().0, Shell::Speaks(Dialect::Sh));
        assert_eq!(answer("/usr/bin/zsh").unwrap().0.command("echo 'a'"), r"exec bash -c 'echo '\''a'\'''");
        assert!(answer("/usr/bin/fish").unwrap_err().contains("fish"));
        assert!(Shell::from_answer(Dialect::Bash, "This account is not available.").is_err());
    }

    #[test]
    fn any_argv_survives_a_real_shell() {
        let mut random = fastrand::Rng::with_seed(2);
        let letters: Vec<char> = "a '\"\\$`!*?[]{},~=#;&|<>()\n\té".chars().collect();
        let word = |random: &mut fastrand::Rng| {
            (0..random.usize(..6)).map(|_| letters[random.usize(..letters.len())]).collect()
        };
        let words: Vec<String> = (0..300).map(|_| word(&mut random)).collect();
        let argv = [vec!["printf".to_owned(), "%s\\0".to_owned()], words.clone()].concat();
        let folder = tempfile::tempdir().unwrap();
        for shell in ["bash", "sh"] {
            let line = Shell::Speaks(Dialect::Bash).argv(&argv).unwrap();
            let output = std::process::Command::new(shell).args(["-c", &line]).current_dir(&folder).output().unwrap();
            assert_eq!(String::from_utf8(output.stdout).unwrap().split_terminator('\0').collect::<Vec<_>>(), words);
        }
    }
}
