//! The live queue, in tmux.

use std::process::Command;

use super::*;

struct Pane<'a> {
    rig: &'a Rig,
    _server: Process,
}

impl Pane<'_> {
    fn open<'a>(rig: &'a Rig, person: &str) -> Pane<'a> {
        let pane = Pane { rig, _server: Pane::tmux(rig).args(["-f", "/dev/null", "-D"]).start() };
        until("tmux", || rig.path("tmux").exists().then_some(()));
        let ssh = format!("ssh -F {} console; echo left with $?; read line", rig.ssh_config(person).display());
        until("a pane", || {
            (pane.run(&["new-session", "-d", "-x", "80", "-y", "24", "sh", "-c", &ssh]).status == 0).then_some(())
        });
        pane
    }

    fn tmux(rig: &Rig) -> Command {
        let mut tmux = Command::new("tmux");
        tmux.env("LC_ALL", "C.UTF-8").arg("-u").arg("-S").arg(rig.path("tmux"));
        tmux
    }

    fn run(&self, arguments: &[&str]) -> Ran {
        Pane::tmux(self.rig).arg("-N").args(arguments).run()
    }

    fn press(&self, keys: &[&str]) {
        self.run(&[&["send-keys"], keys].concat()).ok();
    }

    fn screen(&self) -> String {
        self.run(&["capture-pane", "-p"]).ok()
    }

    /// Waits until all of these are on the screen.
    #[track_caller]
    fn shows(&self, texts: &[&str]) -> String {
        let shown = until(&format!("{texts:?}"), || {
            Some(self.screen()).filter(|screen| texts.iter().all(|text| screen.contains(text)))
        });
        println!("{shown}");
        shown
    }
}

impl Drop for Pane<'_> {
    fn drop(&mut self) {
        if std::thread::panicking() {
            eprintln!("{}", self.run(&["capture-pane", "-p"]).stdout);
        }
    }
}

#[test]
fn requests_appear_and_keys_decide_them() {
    let rig = Rig::new();
    let pane = Pane::open(&rig, "alice");
    pane.shows(&["Nothing is waiting"]);
    let hold = |command: &str| {
        let ssh = rig.ssh("claude", "db1", command).feed("");
        ssh.held();
        ssh
    };
    let first = hold("GATEHOUSE_REASON='the disk is full' uptime && touch one");
    pane.shows(&["claude (owner alice)", "deploy@db1", "│ uptime && touch one", "│ the disk is full", "left (1/1)"]);
    let coloured = pane.run(&["capture-pane", "-p", "-e"]).ok();
    assert!(coloured.contains("uptime && \x1b[") && coloured.contains("mtouch one"), "{coloured:?}");

    let [second, third, fourth] = ["touch two", "touch three", "touch four"].map(hold);
    pane.shows(&["4 waiting", "(1/4)"]);
    let code = rig.fresh_code("alice");
    pane.press(&["Space", "Space", "a", if code == "000000" { "111111" } else { "000000" }]);
    assert!(!pane.shows(&["2 selected", "that code is wrong"]).contains("│ touch three"));
    pane.press(&[&code]);
    first.finish().ok();
    second.finish().ok();
    pane.shows(&["Approved", "│ touch three"]);

    // A paste is text, whatever letters it holds.
    pane.run(&["set-buffer", "rrq"]).ok();
    pane.run(&["paste-buffer", "-p"]).ok();
    pane.press(&["R", "nicht jetzt, später"]);
    pane.shows(&["2 waiting", "Reason: nicht jetzt, später"]);
    pane.press(&["Enter"]);
    third.finish().refused(77, "rejected by alice: nicht jetzt, später");
    pane.shows(&["│ touch four"]);
    pane.press(&["r"]);
    fourth.finish().refused(77, "rejected");

    let fifth = hold("touch five");
    pane.shows(&["│ touch five"]);
    pane.press(&["t", "Up", "web*", "Enter"]);
    pane.shows(&["For: 15m", "Also on hosts: web*"]);
    pane.press(&[&rig.fresh_code("alice")]);
    fifth.finish().ok();
    pane.shows(&["Granted g-"]);
    rig.run("claude", "web1", "touch six").ok();
    pane.press(&["q"]);
    assert!(!pane.shows(&["left with 0"]).contains("Gatehouse"));
}

#[test]
fn hostile_and_long_text_is_shown_whole_at_any_size() {
    let rig = Rig::new();
    let pane = Pane::open(&rig, "alice");
    let long = format!("touch '\x1b[2J\u{202E}日本語{}\nWhere      root@fake' {}END", " ".repeat(150), "x".repeat(900));
    let script: String = (1..=40).map(|line| format!("line {line}\n")).collect();
    let held = rig.ssh("claude", "db1", &long).feed(script);
    held.held();
    pane.shows(&["│ touch '⟨U+001B⟩[2J⟨U+202E⟩日本語", "│ Where      root@fake", "MORE LINES", "…"]);
    pane.press(&["a"]);
    pane.shows(&["Not read to the end"]);
    pane.press(&["Escape"]);
    pane.shows(&["q quit"]);

    pane.run(&["resize-window", "-x", "40", "-y", "12"]).ok();
    let mut seen = pane.shows(&["\nCaller\n", "MORE LINES"]);
    let mut screen = seen.clone();
    while let Some(more) = screen.lines().find(|line| line.contains("MORE LINES")).map(str::to_owned) {
        pane.press(&["PageDown"]);
        // The rule is drawn after the rows above it.
        screen = until("the next page", || {
            Some(pane.screen()).filter(|next| !next.contains(&more) && next.contains(": Pg"))
        });
        seen += &screen;
    }
    let quoted: String = seen.lines().filter_map(|line| line.strip_prefix("│ ").or(line.strip_prefix("┊ "))).collect();
    assert!(quoted.contains(&format!("' {}END", "x".repeat(900))), "{seen}");
    assert!((1..=40).all(|line| seen.contains(&format!("│ line {line}\n"))), "{seen}");
    pane.press(&["t"]);
    assert!(!pane.shows(&["Code:"]).contains("Not read"));
    pane.run(&["resize-window", "-x", "20", "-y", "5"]).ok();
    pane.shows(&["The queue needs"]);

    rig.operator("revoke alice").ok();
    held.finish().refused(77, "revoked");
    pane.shows(&["left with 77"]);
}
