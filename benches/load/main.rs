//! The gateway under load. It fails if a goal is missed. Run it as root:
//! `cargo bench --bench load [-- connections | commands | flood | crashes]`.
#![allow(
    dead_code,
    unused_imports,
    clippy::unwrap_used,
    clippy::panic,
    clippy::indexing_slicing,
    clippy::string_slice,
    reason = "it shares the rig of the integration tests"
)]

mod client;
#[path = "../../integration/operations/crash_rounds.rs"]
mod crash_rounds;
#[path = "../../integration/rig/mod.rs"]
mod rig;

use std::process::{ExitCode, Stdio};
use std::time::{Duration, Instant};

use client::Client;
use futures_util::{StreamExt, stream};
use rig::{Process, Rig};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use tokio::task::JoinSet;

const CONNECTIONS: usize = 5000;
const CONNECTIONS_GOAL_MIB: u64 = 650;
const COMMANDS: usize = 100_000;
const PARTS: usize = 10;
/// From the end of the second part, by when caches have filled, to the end of the last.
const GROWTH_GOAL_KIB: u64 = 4 << 10;
/// Connections to hosts come and go.
const DESCRIPTORS_LEEWAY: u64 = 16;
const FLOOD_WIDTH: usize = 64;
const FLOOD_GOAL: f64 = 2.0;
const FLOODER: &str = "[clients.flooder]\nowner = 'alice'\nkeys = ['{key:flooder}']";
const CRASHES: usize = 200;

#[tokio::main(flavor = "current_thread")]
async fn main() -> ExitCode {
    let allowed = getrlimit(Resource::Nofile);
    setrlimit(Resource::Nofile, Rlimit { current: allowed.maximum, ..allowed }).unwrap();
    let named = Vec::from_iter(std::env::args().skip(1).filter(|word| !word.starts_with('-')));
    let skips = |name| !named.is_empty() && !named.iter().any(|word| word == name);
    let met = [
        skips("connections") || connections().await,
        skips("commands") || commands().await,
        skips("flood") || flood().await,
    ];
    if !skips("crashes") {
        println!("{}", crash_rounds::survive(CRASHES));
    }
    if met == [true; 3] { ExitCode::SUCCESS } else { ExitCode::FAILURE }
}

async fn connections() -> bool {
    let rig = Rig::new();
    let open = async |number: usize| {
        let client = Client::connect(&rig, "free", rig::HOSTS[number % 2]).await;
        assert_eq!(client.run("true").await, 0);
        client
    };
    let clients: Vec<Client> = stream::iter(0..CONNECTIONS).map(open).buffer_unordered(8).collect().await;
    let [_, descriptors] = figures(rig.gateway());
    let resident = rig::process_figure(rig.gateway().id(), "status", "VmHWM:") >> 10;
    println!(
        "{CONNECTIONS} open connections, each after a command: at most {resident} MiB resident, {descriptors} descriptors"
    );
    for client in clients.iter().step_by(50) {
        assert_eq!(client.run("true").await, 0);
    }
    resident <= CONNECTIONS_GOAL_MIB
}

/// On the same 8 connections throughout, half of them to each kind of host.
async fn commands() -> bool {
    let (rig, mut clients, mut parts) = (Rig::new(), Vec::new(), Vec::new());
    for host in rig::HOSTS.repeat(4) {
        clients.push(Client::connect(&rig, "free", host).await);
    }
    println!("commands  a second  gateway KiB, descriptors  agent KiB, descriptors");
    for part in 1..=PARTS {
        let (began, each) = (Instant::now(), COMMANDS / PARTS / clients.len());
        let run = async |client: &Client| {
            for number in 0..each {
                assert_eq!(client.run(&format!("exit {}", number % 7)).await, number as u32 % 7);
            }
        };
        futures_util::future::join_all(clients.iter().map(run)).await;
        let rate = (COMMANDS / PARTS) as f64 / began.elapsed().as_secs_f64();
        let [gateway, agent] = [rig.gateway(), rig.agent.as_ref().unwrap()].map(figures);
        println!("{:>8}{rate:>10.0}  {gateway:>24?}  {agent:>22?}", part * COMMANDS / PARTS);
        parts.push([gateway, agent]);
    }
    let is_flat = |(early, late): (&[u64; 2], [u64; 2])| {
        late[0] <= early[0] + GROWTH_GOAL_KIB && late[1] <= early[1] + DESCRIPTORS_LEEWAY
    };
    parts[1].iter().zip(parts[PARTS - 1]).all(is_flat)
}

async fn flood() -> bool {
    let costly = format!("{} cat ~/.ssh/absent", "a=$(b | c) && ".repeat(60));
    let long = format!("{} cat ~/.ssh/absent", "true; ".repeat(20_000));
    println!("Another caller's cold `true`, as the median of 41, beside {FLOOD_WIDTH} requests at a time that are:");
    let mut met = true;
    for (kind, command) in [("allowed", "true"), ("costly to judge", &costly), ("120 KB long", &long)] {
        let rig = std::sync::Arc::new(Rig::with_config(FLOODER));
        let timed = || {
            let rig = rig.clone();
            tokio::task::spawn_blocking(move || neighbour_ms(&rig))
        };
        let (alone, mut flood) = (timed().await.unwrap(), JoinSet::new());
        for _ in 0..FLOOD_WIDTH {
            let (client, command) = (Client::connect(&rig, "flooder", "db1").await, command.to_owned());
            flood.spawn(async move {
                loop {
                    client.run(&command).await;
                }
            });
        }
        tokio::time::sleep(Duration::from_secs(2)).await;
        let beside = timed().await.unwrap();
        println!("  {kind:<16}{alone:>7.1} ms alone{beside:>7.1} ms beside{:>6.2}x", beside / alone);
        met &= beside <= alone * FLOOD_GOAL;
    }
    met
}

fn neighbour_ms(rig: &Rig) -> f64 {
    let mut times = [(); 41].map(|()| {
        let began = Instant::now();
        assert!(rig.ssh("claude", "web1", "true").stdin(Stdio::null()).status().unwrap().success());
        began.elapsed()
    });
    times.sort();
    times[20].as_secs_f64() * 1000.0
}

/// Private memory in KiB, and descriptors.
fn figures(process: &Process) -> [u64; 2] {
    let descriptors = std::fs::read_dir(format!("/proc/{}/fd", process.id())).unwrap().count();
    [rig::process_figure(process.id(), "status", "RssAnon:"), descriptors as u64]
}
