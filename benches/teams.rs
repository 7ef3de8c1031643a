//! Times an approval, a pause, and decisions in a large installation. Run it as root: `cargo bench --bench teams`.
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

use std::io::{BufRead, BufReader};
use std::process::{Command, Stdio};
use std::time::{Duration, Instant, SystemTime};

use gatehouse::ssh::keys::Key;
use rig::{HOSTS, Process, Rig, Start, until};
use russh::keys::ssh_key::public::{Ed25519PublicKey, KeyData};

const ROUNDS: usize = 100;

fn main() {
    let (small, large) = (Rig::new(), large());
    let mut rows: Vec<(String, [Vec<Duration>; 2])> = Vec::new();
    let mut measure = |what: String, rounds, work: &dyn Fn(&Rig, usize) -> Duration| {
        let mut times = [Vec::new(), Vec::new()];
        // Interleaved, so that both meet the same load.
        for round in 0..rounds {
            times.iter_mut().zip([&small, &large]).for_each(|(times, rig)| times.push(work(rig, round)));
        }
        rows.push((what, times));
    };
    for host in HOSTS {
        measure(format!("last byte of the code to the command's start, {host}"), ROUNDS, &|rig, round| {
            approval(rig, host, round)
        });
        measure(format!("`gatehouse pause` started to the caller's exit, {host}"), 20, &|rig, _| pause(rig, host));
    }
    let _masters = [&small, &large].map(master);
    measure("an allowed command, over a ControlMaster".to_owned(), 3 * ROUNDS, &|rig, _| shared(rig, "true", 0));
    measure("holding a command".to_owned(), ROUNDS, &|rig, round| {
        let took = shared(rig, &format!("GATEHOUSE_WAIT=0 touch held{round}"), 75);
        rig.gatehouse().args(["reject", &pending(rig)]).run().ok();
        took
    });
    for rig in [&small, &large] {
        shared(rig, "GATEHOUSE_WAIT=0 touch a", 75);
        rig.gatehouse().args(["approve", &pending(rig), "--for", "1h"]).run().ok();
    }
    measure("a write under a grant".to_owned(), 3 * ROUNDS, &|rig, _| shared(rig, "touch a", 0));

    println!("Median / 95th percentile in ms. Large: 10,000 hosts, 1,000 clients, 100,000 past approvals.");
    println!("{:<58}{:>16}{:>16}", "", "small", "large");
    for (what, times) in rows {
        let [small, large] = times.map(|mut times| {
            times.sort();
            let at = |percent: usize| times[times.len() * percent / 100].as_secs_f64() * 1000.0;
            format!("{:.1} / {:.1}", at(50), at(95))
        });
        println!("{what:<58}{small:>16}{large:>16}");
    }
}

fn large() -> Rig {
    let mut config = "[groups.fleet]\nhosts = ['node*']\nmembers = ['alice']\n".to_owned();
    config.extend((0..10_000).map(|n| format!("[hosts.node{n}]\nagent = 'enrolled'\nuser = 'deploy'\n")));
    for n in 0..1000_u32 {
        let key = Key::from(&KeyData::Ed25519(Ed25519PublicKey(std::array::from_fn(|at| n.to_le_bytes()[at % 4]))));
        config += &format!("[clients.client{n}]\nowner = 'alice'\nkeys = ['{key}']\n");
    }
    let rig = Rig::with_config(&config);
    approval(&rig, "db1", usize::MAX);
    let copy = "WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n WHERE i < 100000)
        INSERT INTO approvals (id, fingerprint, caller, state, created, expires, request, decided_by)
        SELECT 'past' || i, hex(randomblob(32)), caller, state, created - i, expires - i, request, decided_by FROM n, approvals";
    assert_eq!(rusqlite::Connection::open(rig.path("gateway/gatehouse.db")).unwrap().execute(copy, []), Ok(100_000));
    rig
}

/// The command reads the clock that this process reads, so the time includes starting a shell and `date`.
fn approval(rig: &Rig, host: &str, round: usize) -> Duration {
    let held = rig.ssh("claude", host, &format!("date +%s%N; touch made{round}")).feed("");
    let (id, code) = (held.held(), rig.fresh_code("alice"));
    let mut approver = rig.ssh("alice", "console", &format!("approve {id}")).start();
    approver.wait_for("Code from");
    let typed = SystemTime::UNIX_EPOCH.elapsed().unwrap();
    approver.send(&format!("{code}\n"));
    Duration::from_nanos(held.finish().ok().trim().parse().unwrap()) - typed
}

fn pause(rig: &Rig, host: &str) -> Duration {
    let mut ssh = rig.ssh("free", host, "echo began; sleep 60");
    let mut running = ssh.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::null()).spawn().unwrap();
    BufReader::new(running.stdout.as_mut().unwrap()).read_line(&mut String::new()).unwrap();
    let began = Instant::now();
    let pausing = rig.gatehouse().args(["pause", "--all"]).start();
    assert_eq!(running.wait().unwrap().code(), Some(77));
    let took = began.elapsed();
    pausing.finish().ok();
    rig.gatehouse().args(["resume", "--all"]).run().ok();
    took
}

fn master(rig: &Rig) -> Process {
    let master = rig.client("ssh", "claude").args(["-M", "-N", "-S"]).arg(rig.path("master")).arg("db1").start();
    until("the master", || rig.path("master").exists().then_some(master.id()));
    master
}

fn shared(rig: &Rig, command: &str, status: i32) -> Duration {
    let mut ssh = rig.client("ssh", "claude");
    ssh.arg("-S").arg(rig.path("master")).args(["db1", command]).stdin(Stdio::null()).stderr(Stdio::null());
    let began = Instant::now();
    assert_eq!(ssh.status().unwrap().code(), Some(status));
    began.elapsed()
}

fn pending(rig: &Rig) -> String {
    let queue: serde_json::Value = serde_json::from_str(&rig.run("alice", "console", "queue --json").ok()).unwrap();
    queue[0]["id"].as_str().unwrap().to_owned()
}
