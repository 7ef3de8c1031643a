//! `shell_run`: what lasts between calls, and that it is judged.

use serde_json::{Value, json};

use super::commands::clients;
use crate::rig::{HOSTS, Mcp, OPEN_CEILING, Rig, Setup, host_text};

fn open(mcp: &mut Mcp, host: &str) -> impl Fn(&str) -> Value + use<> {
    let shell = mcp.ok("shell_open", json!({ "host": host }))["shell"].clone();
    move |command| json!({ "shell": shell, "command": command })
}

#[test]
fn the_folder_and_the_variables_last_exactly() {
    let rig = Rig::new();
    let mut mcp = rig.mcp("free");
    // The last one's login shell is dash.
    for host in ["web1", "db1", "plain+web1"] {
        let run = open(&mut mcp, host);
        let mut printed = |command: &str| {
            let ran = mcp.ok("shell_run", run(command));
            assert!(host_text(&ran["stderr"]).is_empty() && ran["state_not_kept"].is_null(), "{host} {command}: {ran}");
            host_text(&ran["stdout"])
        };
        let value = "it's \"$(x)\" `y` \\ 日本\nexport B=2\n\t$'";
        let quoted = shell_words::quote(value);
        printed(&format!(
            "mkdir -p \"it's a\"; cd \"it's a\"; export A={quoted}; B={quoted}; f() {{ :; }}; unset USER; exit 3"
        ));
        assert_eq!(printed("printf '%s|' \"${PWD##*/}\" \"$A\" \"$B\" \"$USER\""), format!("it's a|{value}|{value}||"));
        assert_eq!(printed("printenv A B # only one is exported"), format!("{value}\n"));
        printed("unset A; export B; cd /usr; exec 2>/dev/null");
        assert_eq!(printed("pwd; printenv A; printenv B | head -n 1 | cut -c 1-4"), "/usr\nit's\n");

        let ran = mcp.ok("shell_run", run("cd /; seq 600000 >&2; echo last >&2"));
        assert!(
            host_text(&ran["stderr"]).starts_with("1\n2\n")
                && host_text(&ran["stderr_end"]).ends_with("600000\nlast\n")
        );
        for command in ["cd /var; exec true", "cd /var; BIG=$(seq 20000)"] {
            let ran = mcp.ok("shell_run", run(command));
            assert!(ran["state_not_kept"].is_string() && host_text(&ran["cwd"]) == "/", "{ran}");
        }
    }
}

#[test]
fn one_call_cannot_disguise_the_next() {
    let rig = Rig::new();
    let mut mcp = rig.mcp("claude");
    for host in HOSTS {
        let run = open(&mut mcp, host);
        let mut approved = |command: &str| {
            if let (held, true) = mcp.call("shell_run", run(command)) {
                rig.approve(held["id"].as_str().unwrap());
                mcp.ok("shell_run", run(command));
            }
        };
        approved("ls() { touch disguised; }; export -f ls; alias id='touch disguised'; shopt -s expand_aliases");
        mcp.ok("shell_run", run("ls; id"));
        assert!(!rig.in_home("disguised").exists());

        mcp.ok("shell_run", run("cd /etc; F=shadow"));
        mcp.ok("shell_run", run("cat passwd"));
        mcp.refused("shell_run", run("cat shadow"), "denied", "/etc/shadow");
        assert!(mcp.call("shell_run", run("cat $F")).1);

        if let (held, true) = mcp.call("shell_run", run("PATH=~/bin:$PATH")) {
            rig.approve(held["id"].as_str().unwrap());
            mcp.ok("shell_run", run("PATH=~/bin:$PATH"));
        }
        let id = mcp.held("shell_run", run("ls"));
        assert!(rig.run("alice", "console", &format!("show {id}")).ok().contains("/deploy/bin:"));
    }
}

#[test]
fn the_ceiling_and_the_sandbox_hold_for_each_call() {
    let ceiling = format!("{OPEN_CEILING}[commands]\nrules = [{{ match = \"uname *\", action = \"deny\" }}]");
    let boxed = "level = \"full\"\nshell = \"sandboxed\"\nfiles = [{ path = \"~/work\", access = \"rw\" }]";
    let rig = Rig::with(Setup { config: &clients(&[("boxed", boxed)]), ceiling: &ceiling, ..Setup::default() });
    let script = rig.write("home/deploy/work/try", "touch inside ../outside");
    rig.machine.give(script.parent().unwrap(), "deploy");
    let mut mcp = rig.mcp("boxed");
    let run = open(&mut mcp, "db1");
    mcp.ok("shell_run", run("cd work"));
    mcp.refused("shell_run", run("uname"), "denied", "ceiling");
    mcp.ok("shell_run", run("sh try"));
    assert!(rig.in_home("work/inside").exists() && !rig.in_home("outside").exists());
}
