//! Holds the bash reader to real shells: whatever they run must have been listed, unless the script is opaque.
//!
//! Generated scripts run only stubs that log their argv, in a temporary folder, and never name a path outside it.

use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::Path;
use std::process::{Command, Stdio};

use fastrand::Rng;
use gatehouse::shell::{self, Dialect, Effect, Grammars, Reading, Subject, Value, Word};
use serde::Deserialize;

#[test]
fn bash_runs_nothing_that_was_not_listed() {
    compare("bash", Dialect::Bash, 0..1200);
}

#[test]
fn neither_sh_runs_anything_that_was_not_listed() {
    compare("dash", Dialect::Sh, 2000..2400);
    compare("bash", Dialect::Sh, 3000..3100);
}

#[test]
fn scripts_that_mislead_tree_sitter_are_read_right() {
    #[derive(Deserialize)]
    struct Case {
        command: String,
        runs: Vec<Vec<String>>,
    }
    let cases: Vec<Case> = parse_lines(include_str!("cases/bash-meaning.jsonl"));
    let mut opaque = 0;
    for Case { command, runs } in &cases {
        let reading = read(command, Dialect::Bash);
        opaque += usize::from(!reading.doubts.is_empty());
        assert!(!reading.doubts.is_empty() || runs.iter().all(|argv| is_listed(&reading, argv)), "{command:?}");
    }
    assert!(opaque * 6 < cases.len(), "{opaque} of {} are opaque", cases.len());
}

/// Commands of kinds that other guards get wrong. The effects are model-labelled.
#[test]
fn dangerous_words_in_data_do_not_count() {
    #[derive(Deserialize)]
    struct Case {
        command: String,
        dialect: Dialect,
        effect: Effect,
    }
    let cases: Vec<Case> = parse_lines(include_str!("cases/reported.jsonl"));
    for case in cases.iter().filter(|case| case.dialect == Dialect::Bash && !case.command.starts_with("pwsh")) {
        let reading = read(&case.command, case.dialect);
        assert_eq!((reading.effect(), reading.doubts.len()), (case.effect, 0), "{}", case.command);
    }
}

fn parse_lines<T: serde::de::DeserializeOwned>(text: &str) -> Vec<T> {
    text.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
}

fn read(text: &str, dialect: Dialect) -> Reading {
    shell::read(
        &Subject { text: text.to_owned(), dialect, home: "/nonexistent".to_owned(), stdin: None },
        &Grammars::builtin(),
    )
}

fn compare(shell: &str, dialect: Dialect, seeds: std::ops::Range<u64>) {
    let stubs = tempfile::tempdir().unwrap();
    install_stubs(stubs.path());
    let (total, mut started, mut readable) = (seeds.clone().count(), 0, 0);
    let mut misread = Vec::new();
    for seed in seeds {
        let script = Generator { rng: Rng::with_seed(seed), names: 0 }.script();
        let reading = read(&script, dialect);
        if reading.doubts.is_empty() {
            readable += 1;
            let ran = run(shell, &script, stubs.path());
            started += ran.len();
            misread.extend(
                ran.iter()
                    .find(|argv| !is_listed(&reading, argv))
                    .map(|argv| format!("{seed}: {script:?} ran {argv:?}")),
            );
        }
    }
    assert!(misread.is_empty(), "{shell}:\n{}", misread.join("\n"));
    assert!(readable * 2 > total && started > readable, "{readable} of {total} readable, {started} stubs started");
}

fn install_stubs(folder: &Path) {
    for (name, end) in [("p1", ""), ("p2", ""), ("p3", "exit 1"), ("p4", "echo p2 b")] {
        let stub = folder.join(name);
        std::fs::write(
            &stub,
            format!("#!/bin/sh\nIFS='\x1f'; set -- {name} \"$@\"; printf '%s\x1e' \"$*\" >&9\n{end}\n"),
        )
        .unwrap();
        std::fs::set_permissions(stub, PermissionsExt::from_mode(0o755)).unwrap();
    }
    for program in ["bash", "dash", "sh", "env", "nice", "timeout", "xargs", "cat"] {
        let real = ["/usr/bin", "/bin"].map(|system| Path::new(system).join(program));
        symlink(real.iter().find(|path| path.exists()).unwrap(), folder.join(program)).unwrap();
    }
}

/// The log is a pipe, so it ends only when every process that the script started has.
fn run(shell: &str, script: &str, stubs: &Path) -> Vec<Vec<String>> {
    let folder = tempfile::tempdir().unwrap();
    let output = Command::new("/bin/sh")
        .args(["-c", "exec timeout 10 \"$0\" -c \"$1\" 9>&1 >/dev/null 2>&1", shell, script])
        .env_clear()
        .env("PATH", stubs)
        .env("HOME", "/nonexistent")
        .current_dir(folder.path())
        .stdin(Stdio::null())
        .output()
        .unwrap();
    let log = String::from_utf8_lossy(&output.stdout);
    log.split_terminator('\x1e').map(|argv| argv.split('\x1f').map(str::to_owned).collect()).collect()
}

fn is_listed(reading: &Reading, argv: &[String]) -> bool {
    reading.invocations.iter().any(|invocation| covers(&invocation.words, argv))
}

fn covers(words: &[Word], argv: &[String]) -> bool {
    let Some((word, later)) = words.split_first() else { return argv.is_empty() };
    let one = |fits: &dyn Fn(&str) -> bool| {
        argv.split_first().is_some_and(|(first, rest)| fits(first) && covers(later, rest))
    };
    match &word.value {
        Value::Literal(text) => one(&|arg| arg == text),
        Value::Unknown { prefix, splits: false } => one(&|arg| arg.starts_with(prefix)),
        Value::Unknown { .. } | Value::Glob(_) => (0..=argv.len()).any(|taken| covers(later, &argv[taken..])),
    }
}

const WORDS: &[&str] = &[
    "a",
    "b",
    "-x",
    "'a b'",
    "\"a b\"",
    "a\\ b",
    "\\#",
    "a#b",
    "''",
    "$x",
    "\"$x\"",
    "$y",
    "\"$y\"c",
    "${x}d",
    "$c",
    "\"$@\"",
    "$*",
    "$1",
    "\"${x:-d}\"",
    "${y:-a b}",
    "${x%b}",
    "${#x}",
    "${x:=e}",
    "{a,b}",
    "a{1..3}",
    "{a,b{c,d}}e",
    "{}",
    "{a}",
    "$x{a,b}",
    "$'a\\tb'",
    "$'\\x61\\''",
    "$\"a\"",
    "a\\\nb",
    "\"a\\\"b\"",
    "\"\\a\"",
    "~",
    "a=~",
    "a*",
    "[",
    "]",
    "==",
    "a$",
    "$((1+2))",
    "$((i+=1))",
    "\"${v[@]}\"",
    "${v[1]}",
    "$v",
    "$(echo a b)",
    "\"`echo a`\"",
    "$(printf '%s\\n' a)",
    "\r",
    "!",
    "}",
    "do",
];
const STEPS: &[&str] = &[
    "x=a",
    "x='a b'",
    "x=",
    "y=$x",
    "y=\"$x b\"",
    "x+=b",
    "c=p1",
    "c=p2",
    "c='p3 a'",
    "c=p1; $c a",
    "i=1",
    "export x=b",
    "unset x",
    "local x=l",
    "readonly y=r",
    "declare -u x",
    "v=(a 'b c')",
    "v+=(d)",
    "set -- a 'b c'",
    "shift",
    "IFS=a",
    "read x",
    "x=t :",
    "break",
    "continue",
    "return",
    "exit",
    "false",
    "true",
    ": $((1%0))",
    "eval 'x=e'",
    "printf -v x a",
    "for x in; do :; done",
    "p1 $x $y",
    "p2 \"$x\"",
    "p1 \"$@\"",
];
const REDIRECTS: &[&str] = &[">f", "2>&1", "<g", "&>f", ">>f", "0<&0", "<<<a", ">&2", "{d}>f", "3>&-", "12>f", "<>f"];
/// `@` stands for a command, `W` for a word and `N` for a fresh name.
const SHAPES: &[&str] = &[
    "@; @",
    "@\n@",
    "@; @; @",
    "@ && @",
    "@ || @",
    "@ && @ || @; @",
    "@ | @",
    "@ | @ | @\n@",
    "@ |& @",
    "! @",
    "! @ && @",
    "( @ ); @",
    "{ @; }",
    "{ @; } <g; @",
    "@ & wait; @",
    "time @",
    "if @; then @; fi; @",
    "if @; then @; elif @; then @; else @; fi; @",
    "for x in W W; do @; done; @",
    "for y in a b; do @; @; done",
    "for x do @; done",
    "for ((i=0;i<2;i++)); do @; done",
    "for x in a; { @; }",
    "while p1; do @; break 9; done; @",
    "case W in a|W) @;; (*) @;; esac; @",
    "case a in a) @;& b) @\nesac",
    "N() { @; }; @; N W; @",
    "function N { @; }\nN",
    "N() ( @ ); N a b",
    "p3 || N() { @; }; N",
    "p1 $(@) W",
    "p1 \"$(@)\"",
    "x=$(@); @",
    "p1 <(@)",
    "p1 ${z:-$(@)}",
    "p1 \"${x#$(@)}\"",
    "[[ W == W || -n $(@) ]]",
    "[[ a =~ (a|$(@)) ]]",
    "@ # @\n@",
    "p1 <<E\n $(@) '`p2`'\nE\n@",
    "p1 <<'E' | p2\n$(@)\nE\n@",
    "p1 <<-E; p2\n\t$x\n\tE\n@",
    "cat <<E\nE \np3\nE\n@",
];
const WRAPPERS: &[&str] =
    &["env A=b", "nice -n 1", "timeout 9", "command", "x=p", "echo a b | xargs", "echo a | xargs -I{}"];
const NOISE: &[u8] = b"'\"\\`$(){}[]#;&|<> \n\t=!";

struct Generator {
    rng: Rng,
    names: usize,
}

impl Generator {
    /// A third of the scripts get a slip of one character, which no list of shapes would think of.
    fn script(&mut self) -> String {
        let mut script = format!("{}; {}", self.pick(&["x=a", "x=a y=b i=0", "set -- b; x='b a' y="]), self.command(3));
        let at = self.rng.usize(..script.len());
        match self.rng.u8(..6) {
            0 => script.insert(at, char::from(NOISE[self.rng.usize(..NOISE.len())])),
            1 => drop(script.remove(at)),
            _ => {}
        }
        script
    }

    fn command(&mut self, depth: usize) -> String {
        match self.rng.u8(..if depth == 0 { 4 } else { 12 }) {
            0 | 1 => self.pick(STEPS).to_owned(),
            2 | 3 => self.simple(),
            4 => {
                let (inner, runner) = (self.command(depth - 1), self.pick(&["bash -c", "sh -c", "eval", "``"]));
                if runner == "``" {
                    format!("p1 `{}`", inner.replace('\\', "\\\\").replace('`', "\\`"))
                } else {
                    format!("{runner} {}", shell_words::quote(&inner))
                }
            }
            _ => {
                self.names += 1;
                // One slip must not turn one name into another, or a function could call itself.
                let name = format!("f{0}_{0}", self.names);
                let shape = self.pick(SHAPES);
                let fill = |character| match character {
                    '@' => self.command(depth - 1),
                    'W' => self.pick(WORDS).to_owned(),
                    'N' => name.clone(),
                    other => other.to_string(),
                };
                shape.chars().map(fill).collect()
            }
        }
    }

    fn simple(&mut self) -> String {
        let mut words = vec![self.pick(&["p1", "p2", "p3", "p4", "\\p1", "p'2'", "p\\\n1"])];
        words.extend((0..self.rng.usize(..4)).map(|_| self.pick(WORDS)).collect::<Vec<_>>());
        if self.rng.u8(..4) == 0 {
            words.insert(self.rng.usize(..=words.len()), self.pick(REDIRECTS));
        }
        if self.rng.u8(..6) == 0 {
            words.insert(0, self.pick(WRAPPERS));
        }
        words.join(" ")
    }

    fn pick(&mut self, choices: &[&'static str]) -> &'static str {
        choices[self.rng.usize(..choices.len())]
    }
}
