//! Times MCP calls through a real ssh, with policy and durable audit on. Run it as root: `cargo bench --bench mcp`.
#![allow(
    dead_code,
    unused_imports,
    clippy::unwrap_used,
    clippy::panic,
    clippy::indexing_slicing,
    clippy::string_slice,
    reason = "it shares the rig of the integration tests"
)]

#[path = "../integration/rig/mod.rs"]
mod rig;

use std::process::Command;
use std::time::Instant;

use rig::{AGENT, OPEN_CEILING, Rig, Start};
use serde_json::json;

const AGENTS: usize = 100;

fn main() {
    let rig = Rig::new();
    warm_exec(&rig);
    many_agents(&rig);
}

/// The goal is at most 1 ms more than the process.
fn warm_exec(rig: &Rig) {
    const ROUNDS: usize = 1000;
    let [mut supervised, mut full, mut to_sshd, mut pinged] =
        ["claude", "free", "claude", "claude"].map(|name| rig.mcp(name));
    let call = |host| json!({ "host": host, "command": "true" });
    let mut process = Command::new("/bin/bash");
    process.args(["-c", "--", "true"]).env_clear();
    let mut ways: [(&str, &mut dyn FnMut()); 5] = [
        ("the process alone", &mut || assert!(process.output().unwrap().status.success())),
        ("exec on an agent, supervised", &mut || assert_eq!(supervised.ok("exec", call("db1"))["exit_status"], 0)),
        ("exec on an agent, full", &mut || assert_eq!(full.ok("exec", call("db1"))["exit_status"], 0)),
        ("exec on an sshd", &mut || assert_eq!(to_sshd.ok("exec", call("web1"))["exit_status"], 0)),
        ("an MCP ping", &mut || assert!(pinged.request("ping", json!({}))["result"].is_object())),
    ];
    // Interleaved, so that every way meets the same load.
    let rounds: Vec<_> = (0..ROUNDS).map(|_| ways.each_mut().map(|(_, work)| milliseconds(work))).collect();
    println!("a warm `exec` of `true`, median of {ROUNDS}");
    for (way, (label, _)) in ways.iter().enumerate() {
        println!("  {label:<32}{:>7.2} ms", median(rounds.iter().map(|round| round[way]).collect()));
    }
}

/// The goal is at most 1 s.
fn many_agents(rig: &Rig) {
    const ROUNDS: usize = 11;
    let agent = |number: usize, command: &str| {
        let mut agent = rig.machine.as_root(AGENT);
        agent.arg("--dir").arg(rig.path(&format!("agent{number}"))).arg(command);
        agent
    };
    let declare = |number| {
        let key = agent(number, "key").run().ok();
        rig.write(&format!("agent{number}/ceiling.toml"), OPEN_CEILING);
        rig.write(&format!("agent{number}/agent.toml"), &rig.machine.read("agent/agent.toml"));
        format!("[hosts.node{number}]\nagent_key = \"{}\"\nuser = \"deploy\"\ntags = [\"fleet\"]\n", key.trim())
    };
    rig.reconfigure(|config| config + &(0..AGENTS).map(declare).collect::<String>());
    let agents: Vec<_> = (0..AGENTS).map(|number| agent(number, "run").start()).collect();
    agents.iter().for_each(|agent| drop(agent.wait_for("linked")));
    let mut mcp = rig.mcp("claude");
    let mut everywhere = || {
        let ran = mcp.ok("exec_many", json!({ "tags": ["fleet"], "command": "uptime" }));
        assert_eq!(ran["succeeded"], AGENTS, "{ran}");
    };
    let times: Vec<f64> = (0..ROUNDS).map(|_| milliseconds(&mut everywhere)).collect();
    println!("`exec_many` of `uptime` on {AGENTS} agents, each a process on this machine");
    println!("  the first call {:.0} ms, median of {ROUNDS} {:.0} ms", times[0], median(times.clone()));
}

fn milliseconds(mut work: impl FnMut()) -> f64 {
    let began = Instant::now();
    work();
    began.elapsed().as_secs_f64() * 1000.0
}

fn median(mut times: Vec<f64>) -> f64 {
    times.sort_by(f64::total_cmp);
    times[times.len() / 2]
}
