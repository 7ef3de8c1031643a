//! Holds the PowerShell reader to real pwsh, with stub programs that only log their arguments.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::LazyLock;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use fastrand::Rng;
use gatehouse::shell::{self, Dialect, Effect, Grammars, Reading, Subject, Value};

use crate::rig::*;

/// The folder that pwsh is installed in. integration/run finds or installs one.
static PWSH: LazyLock<PathBuf> = LazyLock::new(|| {
    let mut pwsh = Command::new(std::env::var_os("TEST_PWSH").unwrap_or("pwsh".into()));
    PathBuf::from(pwsh.envs(SETTINGS).args(["-NoProfile", "-Command", "$PSHOME"]).run().ok().trim())
});
const SETTINGS: [(&str, &str); 3] = [
    ("POWERSHELL_TELEMETRY_OPTOUT", "1"),
    ("POWERSHELL_UPDATECHECK", "Off"),
    ("DOTNET_SYSTEM_GLOBALIZATION_INVARIANT", "1"),
];

// Scripts are made of these alone. With no slash and no other letters, they can name no real command or outside file.
const WORDS: &str = r#"a b -x --x=b --x="a␣b" -x:b -x:$v -x=$v -a.b a,b a,␣b 'a␣b' "a␣b" 'a''b' "a""b" a'␣'b 'a'b a`␣b a`;b
    100MB 1.50 0x10 -1 $v "$v" a$v $v-b ${v}b $v.Length $w @w $null $true "" `$v a#b a>b 1+1 -- - % ? . .. [a] @(1,2)
    ‘a␣b’ “a␣b” –x 2>$null 2>&1 >o *>o (⟨c⟩) $(⟨s⟩) @(⟨s⟩) "a$(⟨c⟩)b" a$(⟨c⟩) --x="$(⟨c⟩)" -x:(⟨c⟩) a(⟨c⟩) a,(⟨c⟩)
    $v[(⟨c⟩)] '$(p4)' "`$(p4)" <#p4#> `␤ --%␣a␣;p4 @"␤$(⟨c⟩)␤"@ @'␤$(p4)␤'@"#;
const PROGRAMS: &str = r#"p1 p2 p3 p1 p2 p3 &␣p1 &'p2' .␣p3 &␣$p &("p"+"1") p`1 p'2' &"p$(3)""#;
const STATEMENTS: &str = r#"⟨c⟩ ⟨c⟩ ⟨c⟩ ⟨c⟩ ⟨s⟩;⟨s⟩ ⟨s⟩␤⟨s⟩ ⟨s⟩␍⟨s⟩ ⟨c⟩|⟨c⟩ ⟨c⟩␤|⟨c⟩ ⟨c⟩␣&&␣⟨c⟩ ⟨c⟩||⟨c⟩ ⟨c⟩␣#p4␤⟨s⟩ $v='x␣y';⟨s⟩
    $v=⟨c⟩;⟨s⟩ $p='p3';⟨s⟩ $v+='b';⟨s⟩ if(1){⟨s⟩}else{⟨s⟩} if(⟨c⟩){}␤else{⟨s⟩} if(1){$v='y'};⟨s⟩ foreach($v␣in␣1,'b'){⟨s⟩}
    1,2|%{⟨s⟩;$v='y'} 1|?{⟨s⟩} for($i=0;$i-lt2;$i++){⟨s⟩;$p='p2'} do{⟨s⟩}while(0) try{⟨s⟩}finally{⟨s⟩} &{⟨s⟩} .{$v='y'};⟨s⟩
    switch(1){1{⟨s⟩}default{⟨s⟩}} function␣f{⟨s⟩};$v='y';f $b={⟨s⟩};$v='y';&$b iex␣'p1␣$v;$v=2';⟨s⟩ @{a=⟨c⟩}
    1|select␣@{n='a';e={⟨c⟩}} $null??(⟨c⟩) 1␣?␣(⟨c⟩)␣:␣2 (1).ForEach{⟨s⟩} sv␣v␣y;⟨s⟩ echo␣y␣-ov␣v;⟨s⟩ $w[0]='y';⟨s⟩"#;
const STRAYS: &str = "'\"`#$@(){};|&,.:-<\n\r \u{a0}’”";

fn fill(rng: &mut Rng, choices: &str, depth: usize) -> String {
    let choices: Vec<_> = choices.split_whitespace().filter(|choice| depth < 3 || !choice.contains('⟨')).collect();
    let mut text = rng.choice(choices).unwrap_or("⟨c⟩").replace('␣', " ").replace('␤', "\n").replace('␍', "\r");
    while text.contains("⟨s⟩") {
        text = text.replacen("⟨s⟩", &fill(rng, STATEMENTS, depth + 2), 1);
    }
    while text.contains("⟨c⟩") {
        let words: String = (0..rng.usize(0..3)).map(|_| format!(" {}", fill(rng, WORDS, depth + 1))).collect();
        text = text.replacen("⟨c⟩", &(fill(rng, PROGRAMS, 0) + &words), 1);
    }
    text
}

fn script(rng: &mut Rng) -> String {
    let mut text = fill(rng, STATEMENTS, 0);
    // A stray character in a loop's head could make it endless.
    if rng.u8(0..3) == 0 && !text.contains("for(") && !text.contains("while") && !text.contains("function") {
        let at = text.floor_char_boundary(rng.usize(0..=text.len()));
        text.insert(at, rng.choice(STRAYS.chars().collect::<Vec<_>>()).unwrap());
    }
    format!("$v='a';$p='p1';$w='a','b c';{text}")
}

/// A folder with the stubs `p1` to `p4`, which are all that its PATH has.
struct Stage(tempfile::TempDir);

impl Stage {
    fn new() -> Stage {
        let stage = Stage(tempfile::tempdir().unwrap());
        let stub = "#!/bin/sh\nIFS='\x1f'; name=${0##*/}; set -- \"$name\" \"$@\"; printf '%s\x1e' \"$*\" >>\"$LOG\"\n";
        for folder in ["bin", "work"] {
            fs::create_dir(stage.path(folder)).unwrap();
        }
        fs::write(stage.path("stub"), stub).unwrap();
        for name in ["p1", "p2", "p3", "p4"] {
            // By another process, so that none of our threads can fork while a stub is open for writing.
            Command::new("install").arg(stage.path("stub")).arg(stage.path("bin").join(name)).run().ok();
        }
        stage
    }

    fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    fn pwsh(&self) -> Command {
        let mut pwsh = Command::new(PWSH.join("pwsh"));
        pwsh.env_clear().envs(SETTINGS).env("PATH", self.path("bin")).env("HOME", self.0.path());
        pwsh.env("LOG", self.path("log")).current_dir(self.path("work"));
        pwsh
    }

    /// The argvs that each script ran. One pwsh runs them all.
    fn run(&self, scripts: &[String]) -> Vec<Vec<Vec<String>>> {
        fs::write(self.path("scripts"), serde_json::to_string(scripts).unwrap()).unwrap();
        let driver = "$base = $env:LOG; $number = 0
            foreach ($text in Get-Content -Raw ../scripts | ConvertFrom-Json) {
                $env:LOG = $base + $number++
                try {
                    $block = [scriptblock]::Create($text)
                    # A job would outlive its script.
                    if (-not $block.Ast.Find({ $args[0].Background }, $true)) { & $block *>$null }
                } catch {}
            }; exit 0";
        self.pwsh().args(["-NoProfile", "-NonInteractive", "-Command", driver]).run().ok();
        (0..scripts.len()).map(|number| logged(&self.path(&format!("log{number}")))).collect()
    }
}

fn logged(log: &Path) -> Vec<Vec<String>> {
    let log = fs::read_to_string(log).unwrap_or_default();
    log.split_terminator('\x1e').map(|argv| argv.split('\x1f').map(str::to_owned).collect()).collect()
}

fn subject(text: &str) -> Subject {
    Subject { text: text.to_owned(), dialect: Dialect::Powershell, home: "/home/user".to_owned(), stdin: None }
}

/// From a word that is known only at run time on, anything may follow.
fn lists(reading: &Reading, ran: &[String]) -> bool {
    reading.invocations.iter().any(|invocation| {
        let known: Vec<_> = invocation.words.iter().map_while(|word| word.value.literal()).collect();
        let is_whole = invocation.words.iter().all(|word| matches!(word.value, Value::Literal(_)));
        !known.is_empty()
            && if is_whole { known == ran } else { ran.get(..known.len()).is_some_and(|ran| known == ran) }
    })
}

#[test]
fn whatever_pwsh_runs_was_listed_or_the_script_was_opaque() {
    let (mut ran_something, mut readable, mut missed) = (0, 0, Vec::new());
    for seed in 0..5 {
        let mut rng = Rng::with_seed(seed);
        let scripts: Vec<_> = (0..100).map(|_| script(&mut rng)).collect();
        for (script, runs) in scripts.iter().zip(Stage::new().run(&scripts)).filter(|(_, runs)| !runs.is_empty()) {
            let reading = shell::read(&subject(script), &Grammars::builtin());
            ran_something += 1;
            if reading.doubts.is_empty() {
                readable += 1;
                missed.extend(
                    runs.into_iter().find(|ran| !lists(&reading, ran)).map(|ran| format!("{script:?} ran {ran:?}")),
                );
            }
        }
    }
    assert!(missed.is_empty(), "{}", missed.join("\n"));
    assert!(ran_something > 300 && readable * 100 > ran_something * 75, "{readable} of {ran_something} were readable");
}

#[test]
fn each_spelling_of_encoded_command_that_pwsh_runs_is_read() {
    let bytes = |text: &str| text.encode_utf16().flat_map(u16::to_le_bytes).collect::<Vec<_>>();
    let plain = STANDARD.encode(bytes("p1 ab"));
    let mut lines: Vec<Vec<String>> = [
        "-e",
        "-EC",
        "--en",
        "/encodedc",
        "\u{2013}enc",
        "\u{2014}\u{2014}EncodedCommand",
        "\u{2015}e",
        "\u{a0}-enc\t",
    ]
    .map(|option| vec![option.to_owned(), plain.clone()])
    .into();
    let half = STANDARD.encode([bytes("p1 ab #"), vec![b'x']].concat());
    for code in [format!(" {}\r\n\t{}", &plain[..5], &plain[5..]), plain.replace("A==", "B=="), half] {
        assert_ne!(code, plain);
        lines.push(["-ex", "Bypass", "-e", &code, "-nol"].map(str::to_owned).into());
    }
    for line in lines {
        let stage = Stage::new();
        stage.pwsh().arg("-nop").args(&line).run().ok();
        assert_eq!(logged(&stage.path("log")), [["p1", "ab"]], "{line:?}");
        let argv = [vec!["pwsh".to_owned()], line].concat();
        let reading = shell::read_argv(&argv, &subject(""), &Grammars::builtin());
        assert!(reading.doubts.is_empty() && lists(&reading, &["p1".to_owned(), "ab".to_owned()]), "{argv:?}");
    }
}

#[test]
fn every_alias_of_pwsh_stands_for_its_cmdlet() {
    let list = "Get-Alias | ForEach-Object { $_.Name + ' ' + $_.Definition }";
    let aliases = Stage::new().pwsh().args(["-NoProfile", "-Command", list]).run().ok();
    assert!(aliases.lines().count() > 80);
    for (alias, cmdlet) in aliases.lines().filter_map(|line| line.split_once(' ')) {
        let reading = shell::read(&subject(&format!("1 | {alias}")), &Grammars::builtin());
        let own = &reading.invocations[0];
        // `md` is an alias of the function `mkdir`.
        let is_cmdlet = own.program.as_deref().is_some_and(|program| program.eq_ignore_ascii_case(cmdlet));
        assert!(is_cmdlet || !cmdlet.contains('-') && own.effect > Effect::Read, "{alias}: {:?}", own.program);
    }
}

/// Starts a server to which pwsh is /usr/local/sbin/pwsh, wherever it is installed and whoever may enter there.
fn with_pwsh(rig: &Rig, server: &str) -> Command {
    let settings = SETTINGS.map(|(name, value)| format!("{name}={value}")).join(" ");
    let start = format!("#!/bin/sh\n{settings} exec {}/pwsh \"$@\"\n", rig.path("pwsh").display());
    fs::set_permissions(rig.machine.write(&format!("sbin{server}/pwsh"), &start), PermissionsExt::from_mode(0o755))
        .unwrap();
    fs::create_dir_all(rig.path("pwsh")).unwrap();
    let mounts = r#"mount --bind "$0" "$1" && mount --bind "$2" /usr/local/sbin && shift 2 && exec "$@""#;
    let mut command = rig.machine.as_root("sh");
    command.args(["-c", mounts]).arg(&*PWSH).arg(rig.path("pwsh")).arg(rig.path(&format!("sbin{server}"))).arg(server);
    command
}

#[test]
fn a_host_whose_shell_is_powershell_is_judged_as_that() {
    let sshd = r#"ForceCommand /usr/local/sbin/pwsh -NoProfile -NonInteractive -Command "${SSH_ORIGINAL_COMMAND:--}""#;
    let config = "[clients.reader]\nowner = 'alice'\nkeys = ['{key:reader}']\npolicy = 'observe'";
    let mut rig = Rig::with(Setup { config, sshd, web1: "dialect = 'powershell'", ..Setup::default() });
    rig.reconfigure(|text| text.replace("[hosts.db1]\n", "[hosts.db1]\ndialect = 'powershell'\n"));
    (rig.sshd, rig.agent) = (None, None);
    let sshd = with_pwsh(&rig, "/usr/sbin/sshd").args(["-D", "-e", "-f"]).arg(rig.path("sshd_config")).start();
    rig.sshd.insert(sshd).wait_for("Server listening");
    let agent = with_pwsh(&rig, AGENT).arg("--dir").arg(rig.path("agent")).arg("run").start();
    rig.agent.insert(agent).wait_for("linked");

    for host in HOSTS {
        assert_eq!(rig.run("reader", host, "1..3 | ? { $_ -gt 1 } | % { $_ * 1KB }").ok(), "2048\n3072\n", "{host}");
        rig.run("reader", host, "echo 'a’; ni made; ‘b'").refused(77, "`ni`");
        rig.run("free", host, "ri absent -r").refused(76, "recursively");
        rig.run("free", host, "Format-Volume -DriveLetter Q").refused(77, "destroys");
        let script =
            |caller| rig.ssh(caller, host, "pwsh -Command -").feed("$name = 'made'\nni $name >$null\n").finish();
        script("reader").refused(77, "`ni`");
        assert!(!rig.in_home("made").exists());
        script("free").ok();
        fs::remove_file(rig.in_home("made")).unwrap();
    }
}
