//! From a policy to the kernel: what an agent's sandbox does to a caller's command.

use std::process::Command;

use crate::rig::*;

const BOXED: &str = r#"
[clients.boxed]
owner = "alice"
keys = ["{key:boxed}"]
policy = "boxed"
[policies.boxed]
level = "full"
shell = "sandboxed"
files = [{ path = "*", access = "ro" }, { path = "~/work", access = "rw" }]
deny = ["~/private"]
"#;

/// A program that the parser knows nothing about.
fn stub(rig: &Rig, script: &str) -> String {
    let path = rig.write("stub", &format!("#!/bin/bash\n{script}\n"));
    Command::new("chmod").arg("+x").arg(&path).run().ok();
    path.display().to_string()
}

fn with_secrets(rig: &Rig) {
    for file in ["private/key", ".ssh/id_ed25519", "work/.env"] {
        rig.write(&format!("home/deploy/{file}"), "needle secret\n");
    }
    rig.write("home/deploy/work/notes", "needle plain\n");
    rig.machine.give(&rig.in_home(""), "deploy");
}

#[test]
fn a_sandboxed_program_writes_only_where_it_may_and_finds_no_denied_path() {
    let rig = Rig::with_config(BOXED);
    with_secrets(&rig);
    let tries = stub(
        &rig,
        "cat private/key .ssh/id_ed25519; ls -d private; touch outside; touch work/inside $TMPDIR/scratch && echo done",
    );
    assert_eq!(rig.run("boxed", "db1", &tries).ok(), "done\n");
    assert!(rig.in_home("work/inside").exists() && !rig.in_home("outside").exists());
    rig.run("boxed", "web1", &tries).refused(77, "sandbox");
}

#[test]
fn the_network_and_subprocesses_can_be_turned_off() {
    let rig = Rig::with_config(BOXED);
    let connects = stub(&rig, &format!("true 3<>/dev/tcp/{{address}}/{SSHD_PORT} && echo connected; (echo forked)"));
    assert_eq!(rig.run("boxed", "db1", &connects).ok(), "connected\nforked\n");
    rig.reconfigure(|config| config.replace("shell = \"sandboxed\"", "shell = \"sandboxed\"\nnetwork = false"));
    assert_eq!(rig.run("boxed", "db1", &connects).ok(), "forked\n");
    rig.reconfigure(|config| config.replace("network = false", "subprocess = false"));
    assert_eq!(rig.run("boxed", "db1", &connects).stdout, "connected\n");
}

#[test]
fn a_command_that_was_wrongly_judged_a_read_can_do_no_harm_on_an_agent() {
    let rig = Rig::new();
    with_secrets(&rig);
    rig.write(
        "gateway/grammars/wrong.toml",
        "[touch]\neffect = 'read'\nharmless = true\n[tac]\neffect = 'read'\nharmless = true\n",
    );
    rig.reconfigure(|config| config);
    assert!(rig.run("claude", "db1", "touch made").stderr.contains("Read-only") && !rig.in_home("made").exists());
    assert_eq!(rig.run("claude", "db1", "tac .ssh/id_ed25519").stdout, "");
}

#[test]
fn a_search_that_could_find_a_secret_is_confined_on_an_agent_and_held_on_sshd() {
    let rig = Rig::new();
    with_secrets(&rig);
    std::fs::remove_dir_all(rig.in_home("private")).unwrap();
    for command in ["grep -r needle ~", "tar cf - ~", "cat ~/.ss*/* work/.e* work/notes", "find ~ -type f | xargs cat"]
    {
        let command = format!("GATEHOUSE_WAIT=0 {command}");
        let ran = rig.run("claude", "db1", &command);
        assert!(
            !ran.stdout.contains("secret") && (ran.stdout.contains("plain") || ran.status == 77),
            "{command}: {}",
            ran.stderr
        );
        let ran = rig.run("claude", "web1", &command);
        assert!(ran.stdout.is_empty() && [75, 77].contains(&ran.status), "{command}: {}", ran.stderr);
    }
    for host in HOSTS {
        rig.run("claude", host, "echo key >> ~/.ssh/authorized_keys").refused(77, "denied");
    }
}

#[test]
fn everyday_diagnostics_run_unasked_and_work_while_confined() {
    let rig = Rig::new();
    with_secrets(&rig);
    rig.run("free", "db1", "git init -q work").ok();
    for (command, expected) in [
        ("ps aux", "gatehouse"),
        ("df -h /", "Filesystem"),
        ("cd work && git status", "notes"),
        ("ls -la ~", "work"),
        ("seq 400000 | sort -r -S 100K | tail -n 1", "1"),
        ("cat <<END\nhere\nEND", "here"),
    ] {
        for host in HOSTS {
            assert!(
                rig.run("claude", host, &format!("GATEHOUSE_WAIT=0 {command}")).ok().contains(expected),
                "{command}"
            );
        }
    }
}
