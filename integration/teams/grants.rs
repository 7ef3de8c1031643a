//! Grants, the two-person rule, and redeeming under a race.

use super::*;

const CAREFUL: &str = r#"
[clients.bot]
owner = "alice"
keys = ["{key:bot}"]
accounts = ["app"]
policy = "careful"

[policies.careful]
approval.tools = ["terminal_open"]
commands.rules = [{ match = "mkfifo *", action = "approve" }, { match = "ln *", action = "deny" }]
"#;

#[test]
fn fifty_racing_retries_of_one_approved_request_run_once() {
    let rig = Rig::new();
    let command = "echo run >> log";
    rig.approve(&rig.ask("claude", "db1", command));
    let racing: Vec<Process> =
        (0..50).map(|_| rig.ssh("claude", "db1", &format!("{NOW} {command}")).feed("")).collect();
    let statuses: Vec<i32> = racing.into_iter().map(|process| process.finish().status).collect();
    assert_eq!([0, 75].map(|status| statuses.iter().filter(|each| **each == status).count()), [1, 49]);
    assert_eq!(rig.machine.read("home/deploy/log"), "run\n");
}

#[test]
fn a_saved_grant_covers_one_exact_command_of_one_client() {
    let rig = Rig::with_config(CAREFUL);
    let send = |caller, host, command: &str, input: &str| {
        rig.ssh(caller, host, &format!("{NOW} {command}")).feed(input).finish()
    };
    let command = "tee -a log";
    send("bot", "web1", command, "one\n").refused(75, "held");
    let id = rig.listed("alice", "queue")[0]["id"].as_str().unwrap().to_owned();
    rig.coded("alice", &format!("approve {id} --save 91d")).refused(1, "90d");
    rig.coded("alice", &format!("approve {id} --save 1d")).ok();
    for _ in 0..3 {
        send("bot", "web1", command, "one\n").ok();
    }
    send("bot", "web1", command, "two\n").refused(75, "held");
    send("bot", "web1", "tee -a log other", "one\n").refused(75, "held");
    for (caller, host) in [("bot", "db1"), ("bot", "app+web1@console"), ("claude", "web1")] {
        send(caller, host, command, "one\n").refused(75, "held");
    }
    let grant = rig.listed("alice", "grants")[0]["id"].clone();
    assert_eq!(rig.records("allowed").iter().filter(|record| record["grant"] == grant).count(), 3);
    assert!(rig.listed("bob", "grants").is_empty());
    rig.console("bot", &format!("grants revoke {grant}")).refused(77, "only a person");
    rig.console("bob", &format!("grants revoke {grant}")).refused(1, "no grant");
    rig.console("alice", &format!("grants revoke {grant}")).ok();
    // Not even the approval that it came with is left to use.
    send("bot", "web1", command, "one\n").refused(75, "Nothing ran");
    assert_eq!(rig.machine.read("home/deploy/log"), "one\n".repeat(3));

    let shell = rig.ssh("bot", "web1", "python3").start();
    rig.coded("alice", &format!("approve {} --save 1d", shell.held())).refused(1, "cannot be saved");
}

#[test]
fn a_timed_grant_covers_writes_and_opaque_code_and_nothing_else() {
    let rig = Rig::with_config(CAREFUL);
    let (first, waiting) = (rig.ssh("bot", "web1", "touch a").feed(""), rig.ssh("bot", "db1", "touch b").feed(""));
    waiting.held();
    rig.console("alice", &format!("reject {}", rig.ask("bot", "web1", "touch no"))).ok();
    rig.coded("alice", &format!("approve {} --for 10m --hosts db*", first.held())).ok();
    first.finish().ok();
    waiting.finish().ok();
    rig.run("bot", "web1", "touch no").refused(77, "rejected");
    for host in HOSTS {
        let run = |command: &str| rig.run("bot", host, &format!("{NOW} {command}"));
        for covered in ["mkdir -p d/e && echo x > d/f", "perl -e 1", "x=true; eval \"$x$PPID\" || true"] {
            run(covered).ok();
        }
        for asked in ["rm -r d", "confirm=true rm -r d", "mkfifo pipe", "touch c; perl -e 1; rm -r d"] {
            run(asked).refused(75, "held");
        }
        run("ln -s a link").refused(77, "denied");
        run("cat /etc/shadow").refused(77, "denied");
        rig.run("claude", host, &format!("{NOW} touch c")).refused(75, "held");
        rig.run("bot", &format!("app+{host}@console"), &format!("{NOW} touch c")).refused(75, "held");
    }
    // A script that never ends is opaque, but the risky command at its start still counts.
    let mut endless = rig.ssh("bot", "db1", "bash -s").start();
    endless.send("rm -r d\n");
    rig.coded("alice", &format!("approve {} --save 1d", endless.held())).refused(1, "cannot be saved");
    let terminal = rig.client("ssh", "bot").args(["-tt", "web1"]).start();
    rig.coded("alice", &format!("approve {} --for 10m", terminal.held())).refused(1, "always needs an approval");

    let running = rig.ssh("bot", "db1", "touch c; echo began; sleep 200").start();
    running.wait_for("began");
    rig.operator(&format!("grants revoke {}", rig.listed("alice", "grants")[0]["id"])).ok();
    assert_eq!(running.finish().status, 77);

    rig.operator(&format!("approve {} --for 1s", rig.ask("bot", "db1", "touch e"))).ok();
    until("the grant's end", || (rig.run("bot", "db1", &format!("{NOW} touch f")).status == 75).then_some(()));
}

#[test]
fn nothing_passes_to_a_later_client_of_the_same_name() {
    let rig = Rig::new();
    let add = format!("client add bot --owner alice --expires 1d --key {}", rig.machine.key("bot"));
    rig.operator(&add).ok();
    for caller in ["bot", "claude"] {
        rig.operator(&format!("approve {} --for 1h", rig.ask(caller, "db1", "touch a"))).ok();
        rig.run(caller, "db1", "touch b").ok();
        rig.approve(&rig.ask(caller, "web1", "touch c"));
    }
    rig.operator("client remove bot").ok();
    rig.operator(&add).ok();
    rig.reconfigure(|config| config.replace("[clients.claude]", "[clients.away]"));
    rig.reconfigure(|config| config.replace("[clients.away]", "[clients.claude]"));
    for caller in ["bot", "claude"] {
        rig.run(caller, "db1", &format!("{NOW} touch b")).refused(75, "held");
        rig.run(caller, "web1", &format!("{NOW} touch c")).refused(75, "held");
    }
    assert!(rig.listed("alice", "grants").is_empty());
}

#[test]
fn two_people_and_a_grant_that_falls_with_its_approver() {
    let rig = Rig::with_config(
        "roles.judge.permissions = ['approve']\n[people.carol]\nrole = 'judge'\nkeys = ['{key:carol}']\nhosts = ['db*']\n\
         [clients.bot]\nowner = 'alice'\nkeys = ['{key:bot}']\npolicy = 'pair'\n[policies.pair]\napproval.approvers = 'others'",
    );
    rig.run("bot", "web1", "touch a").refused(77, "nobody can give it");
    let id = rig.ask("bot", "db1", "touch a");
    rig.coded("alice", &format!("approve {id}")).refused(1, "approvers = \"others\"");
    rig.coded("carol", &format!("approve {id} --for 1h --hosts '*'")).ok();
    rig.run("bot", "db1", "touch b").ok();
    rig.run("bot", "web1", "touch b").refused(77, "nobody can give it");
    rig.console("carol", "audit").refused(77, "permission `audit`");
    rig.operator("revoke carol").ok();
    rig.run("bot", "db1", "touch b").refused(77, "nobody can give it");
}
