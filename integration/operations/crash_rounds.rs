//! Kills the gateway under load, again and again, and then holds its records to what the hosts saw.

use std::collections::{HashMap, HashSet};
use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};
use std::time::Duration;

use rustix::process::Signal;
use serde_json::Value;

use crate::rig::*;

/// Gives a line that says how much was done.
pub fn survive(rounds: usize) -> String {
    let mut rig = Rig::with_config("[limits]\npending = 100000");
    let (mut random, numbers, told) = (fastrand::Rng::with_seed(9), AtomicUsize::new(0), Mutex::new(Vec::new()));
    let next_command = || format!("echo {} >>ran", numbers.fetch_add(1, Relaxed));
    for _ in 0..rounds {
        until("the agent to come back", || (rig.run("free", "db1", "true").status == 0).then_some(()));
        let unfinished = rig.ssh("free", "db1", "echo begun; cat").start();
        unfinished.wait_for("begun");
        let (killed, approved) = (AtomicBool::new(false), AtomicUsize::new(0));
        std::thread::scope(|threads| {
            let (rig, killed) = (&rig, &killed);
            for host in HOSTS {
                let work = move || rig.run("free", host, &next_command());
                threads.spawn(move || std::iter::repeat_with(work).take_while(|_| !killed.load(Relaxed)).count());
            }
            threads.spawn(|| {
                while !killed.load(Relaxed) {
                    approve_and_race(rig, &next_command(), &told);
                    approved.fetch_add(1, Relaxed);
                }
            });
            until("an approval", || (approved.load(Relaxed) > 0).then_some(()));
            // Where in the work the crash falls.
            std::thread::sleep(Duration::from_micros(random.u64(..200_000)));
            rig.gateway().signal(Signal::KILL);
            killed.store(true, Relaxed);
        });
        rig.start_gateway();
    }
    // An approval that a crash had left to be used again would be used now.
    let told = told.into_inner().unwrap();
    let commands: HashSet<&String> = told.iter().map(|(_, command)| command).collect();
    let queue = rig.gatehouse().args(["queue", "--json"]).run().ok();
    commands.iter().for_each(|command| drop(ask(&rig, command)));
    check(&rig, rounds, &queue, &told)
}

/// Has a request approved once, and sends it twice at the same time. `told` gains each id that its caller learns.
fn approve_and_race(rig: &Rig, command: &str, told: &Mutex<Vec<(String, String)>>) {
    let send = || ask(rig, command).inspect(|id| told.lock().unwrap().push((id.clone(), command.to_owned())));
    let Some(id) = send() else { return };
    rig.gatehouse().args(["approve", &id]).run().ok();
    std::thread::scope(|threads| drop([threads.spawn(send), threads.spawn(send)]));
}

/// The id that the request is held as, if it is.
fn ask(rig: &Rig, command: &str) -> Option<String> {
    let said = rig.client("ssh", "claude").args(["-oSetEnv=GATEHOUSE_WAIT=0", "web1", command]).run().stderr;
    Some(said.split_once("held as request ")?.1.split(' ').next()?.to_owned())
}

fn check(rig: &Rig, rounds: usize, queue: &str, told: &[(String, String)]) -> String {
    let audit = rig.audit();
    let all = |event: &'static str| audit.iter().filter(move |record| record["event"] == event);
    let ran = std::fs::read_to_string(rig.in_home("ran")).unwrap();
    let mut allowed: HashSet<&str> = all("allowed").filter_map(|record| record["command"].as_str()).collect();
    for number in ran.lines() {
        assert!(allowed.remove(format!("echo {number} >>ran").as_str()), "{number} ran twice, or with no record");
    }
    let mut used = HashSet::new();
    for approval in all("allowed").filter_map(|record| record["approval"].as_str()) {
        assert!(used.insert(approval), "{approval} was used twice");
    }
    let settled: HashSet<&Value> = all("granted").chain(all("timed_out")).map(|record| &record["approval"]).collect();
    for (id, _) in told {
        assert!(queue.contains(&format!("\"{id}\"")) || settled.contains(&Value::from(id.as_str())), "{id} was lost");
    }
    let ends: HashMap<&Value, &Value> = all("finished").chain(all("failed")).map(|end| (&end["run"], end)).collect();
    let end_of = |record: &Value| *ends.get(&record["seq"]).unwrap_or_else(|| panic!("{record} has no end"));
    let is_unknown = |end: &&Value| end["status"].is_null() && end["note"].to_string().contains("is not known");
    let unknown = all("allowed").map(end_of).filter(is_unknown).count();
    let cut_off = all("allowed").filter(|record| record["command"] == "echo begun; cat");
    assert_eq!(cut_off.map(end_of).filter(is_unknown).count(), rounds);
    assert!(used.len() >= rounds);
    rig.gatehouse().args(["audit", "verify"]).run().ok();
    let (ran, used, held) = (ran.lines().count(), used.len(), told.len());
    format!(
        "{rounds} crashes: {ran} commands ran, {held} were held, {used} approvals were used, {unknown} ends are unknown"
    )
}
