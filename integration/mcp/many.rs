//! `exec_many`.

use serde_json::{Value, json};

use super::commands::clients;
use super::{TWO_SLEEPS, two_sleeps};
use crate::rig::{OPEN_CEILING, Rig, Setup, host_text};

fn outcomes(ran: &Value) -> Vec<String> {
    let results = ran["results"].as_array().unwrap().iter();
    results.map(|result| format!("{} {}", result["host"], result["outcome"]).replace('"', "")).collect()
}

#[test]
fn hosts_are_chosen_by_name_pattern_or_tag_run_at_once_and_are_each_judged() {
    let ceiling = format!("{OPEN_CEILING}[commands]\nrules = [{{ match = \"uname *\", action = \"deny\" }}]");
    let rig = Rig::with(Setup { web1: "tags = [\"web\", \"eu\"]", ceiling: &ceiling, ..Setup::default() });
    let mut mcp = rig.mcp("free");
    let ran =
        mcp.ok("exec_many", json!({ "hosts": ["db*", "deploy+db1", "nowhere"], "tags": ["eu"], "command": "uname" }));
    assert_eq!(outcomes(&ran), ["db1 denied", "nowhere denied", "web1 exited"]);
    assert!(ran["succeeded"] == 1 && host_text(&ran["results"][2]["stdout"]) == "Linux\n");
    mcp.refused("exec_many", json!({ "tags": ["eu", "us"], "command": "id" }), "invalid", "no host");

    // Each waits for the other, since the two hosts share a home.
    let meet = "echo >> met; until [ $(wc -l < met) = 2 ]; do sleep 0.05; done; seq 10000";
    let ran = mcp.ok("exec_many", json!({ "hosts": ["*"], "command": meet }));
    let rest = mcp.ok("job_output", json!({ "job": ran["results"][1]["job"], "offset": 23_888 }));
    assert!(
        ran["succeeded"] == 2 && ran.to_string().len() < 70_000 && host_text(&rest["output"]).starts_with("5000\n")
    );

    let risky = |confirm| json!({ "hosts": ["*"], "command": "rm -rf met", "confirm": confirm });
    mcp.refused("exec_many", risky(false), "needs_confirm", "Show your user");
    assert!(rig.in_home("met").exists() && mcp.ok("exec_many", risky(true))["succeeded"] == 2);
}

#[test]
fn one_approval_covers_exactly_its_set_and_nothing_runs_before_it() {
    let rig =
        Rig::with_config(&clients(&[("asked", "approval.tools = [\"exec\"]"), ("no", "excluded_tools = [\"exec\"]")]));
    let mut mcp = rig.mcp("claude");
    let on = |hosts: &[&str]| json!({ "hosts": hosts, "command": "echo x >> log" });
    let id = mcp.held("exec_many", on(&["web1", "db1"]));
    assert_eq!(mcp.held("exec_many", on(&["db1", "web1", "nowhere"])), id);
    let shown = rig.run("alice", "console", &format!("show {id}")).ok();
    assert!(["deploy@db1,web1", "exec_many"].iter().all(|part| shown.contains(part)), "{shown}");
    rig.approve(&id);
    assert_ne!(mcp.held("exec_many", on(&["db1"])), id);
    assert!(!rig.in_home("log").exists());
    assert_eq!(mcp.ok("exec_many", on(&["web1", "db1"]))["succeeded"], 2);
    assert_ne!(mcp.held("exec_many", on(&["web1", "db1"])), id);
    assert_eq!(std::fs::read_to_string(rig.in_home("log")).unwrap(), "x\nx\n");
    let under_it = rig.audit().into_iter().filter(|record| record["event"] == "allowed" && record["approval"] == id);
    assert_eq!(under_it.filter(|record| record["tool"] == "exec_many" && record["by"] == "alice").count(), 2);

    let read = json!({ "hosts": ["*"], "command": "id" });
    rig.mcp("asked").held("exec_many", read.clone());
    assert_eq!(outcomes(&rig.mcp("no").call("exec_many", read).0), ["db1 denied", "web1 denied"]);
}

#[test]
fn a_command_that_the_operator_ends_says_so() {
    let rig = Rig::new();
    let mut mcp = rig.mcp("free");
    mcp.begin("tools/call", json!({ "name": "exec_many", "arguments": { "hosts": ["db1"], "command": TWO_SLEEPS } }));
    let ended = two_sleeps(&rig);
    rig.run("alice", "console", "pause --host db1").ok();
    assert_eq!(outcomes(&mcp.receive()["result"]["structuredContent"]), ["db1 ended"]);
    ended();
}
