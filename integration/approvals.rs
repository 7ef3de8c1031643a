//! Holding a command, and what a person does about it.

use serde_json::Value;

use crate::rig::*;

const NOW: &str = "GATEHOUSE_WAIT=0";

fn queue(rig: &Rig, person: &str) -> Vec<Value> {
    serde_json::from_str(&rig.run(person, "console", "queue --json").ok()).unwrap()
}

#[test]
fn a_change_waits_for_a_code_and_then_runs_once() {
    let rig = Rig::new();
    for host in HOSTS {
        let command = format!("echo run >> {host}.log");
        let held = rig.client("ssh", "claude").args(["-o", "SetEnv=GATEHOUSE_REASON=tidying", host, &command]).feed("");
        let id = held.held();
        assert_eq!(queue(&rig, "alice")[0]["id"], id.as_str());
        let shown = rig.run("alice", "console", &format!("show {id}")).ok();
        assert!(["claude", host, "tidying", &command].iter().all(|part| shown.contains(part)), "{shown}");
        let code = rig.fresh_code("alice");
        rig.run("alice", "console", &format!("approve {id} --code 12")).refused(1, "wrong");
        assert!(!rig.in_home(&format!("{host}.log")).exists());
        rig.run("alice", "console", &format!("approve {id} --code {code}")).ok();
        held.finish().ok();

        let again = rig.ssh("claude", host, &command).feed("");
        let next = again.held();
        assert_ne!(next, id);
        rig.run("alice", "console", &format!("approve {next} --code {code}")).refused(1, "already used");
        rig.run("alice", "console", &format!("reject {next} --reason not twice")).ok();
        again.finish().refused(77, "rejected by alice: not twice");
        assert!(!rig.run("claude", host, &command).refused(77, "rejected").contains("held"));
        assert_eq!(rig.machine.read(&format!("home/deploy/{host}.log")), "run\n");
    }
    assert_eq!(rig.events()[..5], ["requested", "wrong_code", "granted", "allowed", "finished"]);
    for event in ["requested", "granted", "rejected", "blocked"] {
        rig.gateway().wait_for(&format!("event=\"{event}\""));
    }
    rig.gatehouse().args(["audit", "verify"]).run().ok();
}

#[test]
fn nothing_runs_after_its_caller_has_left_and_the_same_request_redeems_the_approval() {
    let rig = Rig::new();
    for host in HOSTS {
        let (command, made) = (format!("touch {host}"), rig.in_home(host));
        let held = rig.ssh("claude", host, &command).feed("");
        let id = held.held();
        drop(held);
        rig.approve(&id);
        // The approval is still there to be had, so nothing has used it.
        rig.run("claude", "console", &format!("wait {id}")).ok();
        rig.run("claude", host, &format!("{NOW} {command} other")).refused(75, "not approved yet");
        assert!(!made.exists());
        rig.run("claude", host, &format!("{NOW} {command}")).ok();
        assert!(made.exists());
        rig.run("claude", host, &format!("{NOW} {command}")).refused(75, "not approved yet");
    }
}

#[test]
fn identical_requests_are_one_item_and_one_run() {
    let rig = Rig::new();
    let racing: Vec<Process> = (0..8).map(|_| rig.ssh("claude", "web1", "echo run >> log").feed("")).collect();
    let ids: Vec<String> = racing.iter().map(Process::held).collect();
    assert!(ids.iter().all(|id| *id == ids[0]) && queue(&rig, "alice").len() == 1);
    rig.approve(&ids[0]);
    let mut statuses: Vec<i32> = racing.into_iter().map(|process| process.finish().status).collect();
    statuses.sort();
    assert_eq!(statuses, [0, 75, 75, 75, 75, 75, 75, 75]);
    assert_eq!(rig.machine.read("home/deploy/log"), "run\n");
}

#[test]
fn input_that_has_arrived_is_shown_and_bound() {
    let rig = Rig::new();
    let send = |input: &str| rig.ssh("claude", "db1", &format!("{NOW} tee note")).feed(input);
    let id = send("one\x1b[2K\n").held();
    let shown = rig.run("alice", "console", &format!("show {id}")).ok();
    assert!(shown.contains("| one") && !shown.contains('\x1b'), "{shown}");
    rig.approve(&id);
    send("two\n").finish().refused(75, "not approved");
    assert_eq!(send("one\x1b[2K\n").finish().ok(), "one\x1b[2K\n");

    let mut open = rig.ssh("claude", "db1", "tee note").start();
    let id = open.held();
    assert!(rig.run("alice", "console", &format!("show {id}")).ok().contains("UNSEEN"));
    rig.approve(&id);
    open.send("late\n");
    assert_eq!(open.finish().ok(), "late\n");
}

#[test]
fn an_approved_request_is_decided_again_under_the_policy_then_in_force() {
    let rig = Rig::new();
    let held = rig.ssh("claude", "web1", "touch made").feed("");
    let id = held.held();
    rig.reconfigure(|config| config.replace("[clients.claude]", "[clients.claude]\npolicy = 'observe'"));
    rig.approve(&id);
    held.finish().refused(77, "denied");
    assert!(!rig.in_home("made").exists());
}

#[test]
fn only_an_eligible_person_approves_and_is_asked_for_the_code() {
    let rig = Rig::new();
    let held = rig.ssh("claude", "web1", "touch made").feed("");
    let id = held.held();
    held.wait_for("no approver has an authenticator");
    let code = rig.fresh_code("alice");
    rig.run("claude", "console", &format!("approve {id} --code {code}")).refused(1, "only a person");
    rig.run("bob", "console", &format!("approve {id} --code {}", rig.fresh_code("bob"))).refused(1, "no request");
    assert!(queue(&rig, "bob").is_empty());
    rig.run("claude", "console", "audit").refused(77, "audit log");
    let asked = rig.ssh("alice", "console", "approve").feed(format!("{code}\n")).finish();
    assert!(asked.status == 0 && asked.stderr.contains("touch made"), "{}", asked.stderr);
    held.finish().ok();
}

#[test]
fn pending_requests_and_the_back_off_survive_a_crash() {
    let mut rig = Rig::new();
    let id = rig.ssh("claude", "web1", "touch made").feed("").held();
    let code = rig.fresh_code("alice");
    for _ in 0..3 {
        rig.run("alice", "console", &format!("approve {id} --code wrong")).refused(1, "wrong");
    }
    // Lengthened, so that the wait outlasts any slowness of this test.
    let database = rusqlite::Connection::open(rig.path("gateway/gatehouse.db")).unwrap();
    let extend = "UPDATE authenticators SET locked_until = locked_until + 600000 WHERE failures = 3";
    assert_eq!(database.execute(extend, []), Ok(1));
    rig.start_gateway();
    rig.run("alice", "console", &format!("approve {id} --code {code}")).refused(1, "too many wrong codes");
    rig.approve(&id);
    rig.run("claude", "web1", "touch made").ok();
}

#[test]
fn a_request_that_nobody_decides_expires() {
    let rig = Rig::with_config(
        "[clients.brief]\nowner = 'alice'\nkeys = ['{key:brief}']\npolicy = 'brief'\n[policies.brief]\napproval.expires = '1m'",
    );
    let held = rig.ssh("brief", "db1", "touch made").feed("");
    let id = held.held();
    assert!(held.finish().refused(75, "expired").matches("still waiting").count() >= 10);
    rig.gateway().wait_for("event=\"timed_out\"");
    rig.run("alice", "console", &format!("approve {id} --code {}", rig.fresh_code("alice"))).refused(1, "expired");
    assert!(!rig.in_home("made").exists());
}
