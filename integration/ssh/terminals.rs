//! Terminals, their recordings, the question that a person is asked, and the environment.

use std::fs::File;
use std::io::Write;

use rustix::process::Signal;
use rustix::pty::{OpenptFlags, grantpt, openpt, ptsname, unlockpt};

use super::*;

/// ssh, with a real terminal to type at.
struct Keyboard {
    ssh: Process,
    keys: File,
    device: String,
}

impl Keyboard {
    fn start(ssh: &Command, settings: &str) -> Keyboard {
        let master = openpt(OpenptFlags::RDWR | OpenptFlags::NOCTTY | OpenptFlags::CLOEXEC).unwrap();
        grantpt(&master).and_then(|()| unlockpt(&master)).unwrap();
        let device = ptsname(&master, Vec::new()).unwrap().into_string().unwrap();
        let mut sh = Command::new("sh");
        sh.args(["-c", &format!("exec <{device}; stty {settings}; exec ssh -t \"$@\""), "sh"]).args(ssh.get_args());
        Keyboard { ssh: sh.env("TERM", "vt220").start(), keys: master.into(), device }
    }

    fn press(&mut self, keys: &str) {
        self.keys.write_all(keys.as_bytes()).unwrap();
    }

    /// What is printed between `<` and `>` after this label. The quotes in what is typed keep its echo apart.
    fn answer(&mut self, label: &str, words: &str) -> String {
        self.press(&format!("echo {label}'<'{words}'>'{label}\r"));
        self.ssh.wait_for(&format!(">{label}"));
        self.ssh.wait_for(&format!("{label}<")).split('>').next().unwrap().to_owned()
    }
}

fn shell(rig: &Rig, caller: &str, route: &str) -> Keyboard {
    let mut keyboard = Keyboard::start(rig.client("ssh", caller).arg(route), "rows 30 cols 100");
    keyboard.ssh.wait_for("$ ");
    keyboard.press("PS1=\r");
    keyboard
}

#[test]
fn a_terminal_has_the_callers_type_size_and_modes() {
    let rig = Rig::new();
    let shown = alike(&rig, |route| {
        let ssh = rig.ssh("free", route, "echo $TERM; stty -a; test -t 2 && exit 4");
        let Keyboard { ssh, keys: _keys, .. } = Keyboard::start(&ssh, "rows 31 cols 99 erase ^H intr ^G -ixon tostop");
        let ran = ssh.finish();
        (ran.status, ran.stdout)
    });
    assert_eq!(shown.0, 4);
    for part in ["vt220\r\n", "rows 31; columns 99", "erase = ^H", "intr = ^G", "-ixon", " tostop"] {
        assert!(shown.1.contains(part), "{part} in {}", shown.1);
    }
}

#[test]
fn a_shell_is_resized_interrupted_and_left() {
    let rig = Rig::new();
    let got = alike(&rig, |route| {
        let mut keyboard = shell(&rig, "free", route);
        let login = keyboard.answer("a", "$0 $(stty size)");
        Command::new("stty").args(["-F", &keyboard.device, "rows", "40", "cols", "132"]).run().ok();
        keyboard.ssh.signal(Signal::WINCH);
        keyboard.press("until stty size | grep -q 132; do sleep 0.02; done\r");
        let resized = keyboard.answer("b", "$(stty size)");
        keyboard.press("sh -c 'echo a\"\"sleep; exec sleep 300'\r");
        keyboard.ssh.wait_for("asleep");
        keyboard.press("\x03");
        keyboard.ssh.wait_for("^C");
        let interrupted = keyboard.answer("c", "$?");
        keyboard.press("exit 6\r");
        ([login, resized, interrupted], keyboard.ssh.finish().status)
    });
    assert_eq!(got, (["-bash 30 100", "40 132", "130"].map(str::to_owned), 6));
}

#[test]
fn a_caller_that_leaves_hangs_up_its_terminal() {
    let rig = Rig::new();
    alike(&rig, |route| {
        let command = "trap 'touch hung-up; exit' HUP; echo ready; sleep 100 & wait";
        rig.client("ssh", "free").args(["-tt", route, command]).start().wait_for("ready");
        until("the hang-up", || std::fs::remove_file(rig.in_home("hung-up")).ok());
    });
}

#[test]
fn what_a_terminal_showed_is_recorded_and_what_was_typed_unseen_is_not() {
    let rig = Rig::new();
    for host in HOSTS {
        let mut keyboard = shell(&rig, "free", host);
        keyboard.press("read -rsp \"pass\"word: word\r");
        keyboard.ssh.wait_for("password:");
        keyboard.press("hunter2\r");
        assert_eq!(keyboard.answer("a", "${#word}"), "7");
        keyboard.press("exit\r");
        let shown = keyboard.ssh.finish().ok();

        let record = rig.audit().into_iter().rfind(|record| record["event"] == "allowed").unwrap();
        assert!(record["tool"] == "terminal_open" && record["terminal"] == true);
        assert_eq!(rig.gatehouse().args(["replay", &record["seq"].to_string()]).run().ok(), shown);
        let cast = rig.machine.read(&format!("gateway/recordings/{}.cast", record["seq"]));
        let header: serde_json::Value = serde_json::from_str(cast.lines().next().unwrap()).unwrap();
        assert!(header["version"] == 2 && header["width"] == 100 && !cast.contains("hunter2"));
    }
    rig.gatehouse().args(["replay", "999"]).run().refused(1, "no recording");
}

#[test]
fn a_terminal_gets_the_verdict_of_code_that_cannot_be_read() {
    let rig = Rig::with_config("[clients.reader]\nowner = 'alice'\nkeys = ['{key:reader}']\npolicy = 'observe'");
    for route in ROUTES {
        let terminal = |caller| rig.client("ssh", caller).args(["-tt", route]).feed("exit 3\n");
        terminal("reader").finish().refused(77, "denied");
        let held = terminal("claude");
        rig.approve(&held.held());
        assert_eq!(held.finish().status, 3);
    }
}

#[test]
fn a_person_at_a_terminal_is_asked_where_a_script_or_a_client_gets_76() {
    let rig = Rig::new();
    for route in ROUTES {
        rig.run("alice", route, "mkdir -p scratch").ok();
        rig.ssh("alice", route, "rm -r scratch").feed("y\n").finish().refused(76, "confirm=true");
        let at_terminal = |caller| Keyboard::start(&rig.ssh(caller, route, "rm -r scratch"), "sane");
        let Keyboard { ssh: client, keys: _keys, .. } = at_terminal("free");
        client.finish().refused(76, "confirm=true");
        for (keys, status) in [("\r", 76), ("y\x03", 76), ("y\x7fn\r", 76), ("y\r", 0)] {
            assert!(rig.in_home("scratch").exists());
            let mut keyboard = at_terminal("alice");
            keyboard.ssh.wait_for("[y/N]");
            keyboard.press(keys);
            assert_eq!(keyboard.ssh.finish().status, status, "{keys:?}");
        }
        assert!(!rig.in_home("scratch").exists());
    }
}

#[test]
fn only_the_minimal_and_the_listed_variables_reach_a_command() {
    let config = "[clients.listed]\nowner = 'alice'\nkeys = ['{key:listed}']\npolicy = 'listed'
        [policies.listed]\nlevel = 'full'\nenv = ['APP_*', 'LD_*', 'P*', 'BASH*', 'TMPDIR']";
    let ceiling = OPEN_CEILING.replace("[\"APP_*\"]", "['*', 'TMPDIR']");
    let rig = Rig::with(Setup { config, ceiling: &ceiling, sshd: "AcceptEnv *", ..Setup::default() });
    let sent = "SetEnv=LC_X=sent GIT_PROTOCOL=sent APP_MODE=sent APP_TOKEN=sent OTHER=sent TMPDIR=sent \
        PATH=sent:/usr/bin BASH_ENV=sent LD_LIBRARY_PATH=sent LC_PATH=../sent GATEHOUSE_REASON=sent";
    for route in ROUTES {
        let arrived = |caller| {
            let printed = rig.client("ssh", caller).args(["-o", sent, route, "confirm=true env"]).run().ok();
            let sent = printed.lines().filter(|line| line.contains("sent"));
            let mut names = Vec::from_iter(sent.map(|line| line.split('=').next().unwrap().to_owned()));
            names.sort();
            names
        };
        assert_eq!(arrived("free"), ["GIT_PROTOCOL", "LC_X"], "{route}");
        assert_eq!(arrived("listed"), ["APP_MODE", "GIT_PROTOCOL", "LC_X", "TMPDIR"], "{route}");
    }
}
