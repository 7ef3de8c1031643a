//! What idle connections and stalled transfers cost the gateway, and whether a stall delays another caller. It fails
//! if a goal is missed. Run it as root: `cargo bench --bench memory`.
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

use std::fs::File;
use std::io::Read;
use std::process::{Child, ExitCode, Stdio};
use std::time::{Duration, Instant};

use rustix::process::{Pid, Signal, kill_process};

use rig::{Process, ROUTES, Rig, Start};

const IDLE_CONNECTIONS: u64 = 200;
const IDLE_GOAL_KIB: u64 = 130;
const STALLED_GOAL_KIB: u64 = 8 << 10;
/// How many times longer a neighbour's command may take beside a stall.
const DELAY_GOAL: f64 = 1.5;

fn main() -> ExitCode {
    let mut met = true;
    println!("An idle connection: growth of the gateway's private memory over {IDLE_CONNECTIONS}, for each");
    for route in ["web1", "jump-web1"] {
        let each = idle(route);
        println!("  {route:<10}{each:>6} KiB");
        met &= each <= IDLE_GOAL_KIB;
    }
    println!("A stalled transfer: growth of a new gateway and agent; another caller's `true`, without and with it");
    let calm = Rig::new();
    for route in ROUTES {
        for stall in [Stall::Download, Stall::Upload, Stall::BothWays, Stall::Suspended] {
            let ([gateway, agent], [without, with]) = stalled(&calm, route, stall);
            let stall = format!("{stall:?}");
            println!("  {route:<10}{stall:<10}{gateway:>6} KiB{agent:>6} KiB{without:>7.1} ms{with:>7.1} ms");
            met &= gateway.max(agent) <= STALLED_GOAL_KIB && with <= without * DELAY_GOAL;
        }
    }
    if met { ExitCode::SUCCESS } else { ExitCode::FAILURE }
}

fn idle(route: &str) -> u64 {
    let rig = Rig::new();
    rig.run("free", route, "true").ok();
    let before = private_kib(rig.gateway());
    let connect = |_| {
        let ssh =
            rig.client("ssh", "free").args(["-oPermitLocalCommand=yes", "-oLocalCommand=echo in", "-N", route]).start();
        ssh.wait_for("in\n");
        ssh
    };
    let _connections = Vec::from_iter((0..IDLE_CONNECTIONS).map(connect));
    (private_kib(rig.gateway()) - before) / IDLE_CONNECTIONS
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Stall {
    Download,
    Upload,
    BothWays,
    /// A download whose ssh is stopped, and so does not even read its socket.
    Suspended,
}

/// What the transfer costs the gateway and the agent, and a neighbour's time at the calm gateway and at this one.
fn stalled(calm: &Rig, route: &str, stall: Stall) -> ([u64; 2], [f64; 2]) {
    let rig = Rig::new();
    rig.run("free", route, "true").ok();
    let memory = || [rig.gateway(), rig.agent.as_ref().unwrap()].map(private_kib);
    let before = memory();
    let mut ssh = stall.start(&rig, route);
    std::thread::sleep(Duration::from_millis(500));
    let (after, times) = (memory(), neighbour_ms([calm, &rig], route));
    ssh.kill().and_then(|()| ssh.wait()).unwrap();
    ([0, 1].map(|side| after[side].saturating_sub(before[side])), times)
}

impl Stall {
    /// The transfer runs at full speed first, so that buffers have grown by the time that its reader stops.
    fn start(self, rig: &Rig, route: &str) -> Child {
        let (command, input, wanted) = match self {
            Stall::Download | Stall::Suspended => ("head -c 1G /dev/zero", "/dev/null", 32 << 20),
            Stall::Upload => ("head -c 32M >/dev/null; echo; sleep 30", "/dev/zero", 1),
            Stall::BothWays => ("cat", "/dev/zero", 32 << 20),
        };
        let mut ssh = rig.ssh("free", route, command);
        let mut ssh =
            ssh.stdin(File::open(input).unwrap()).stdout(Stdio::piped()).stderr(Stdio::null()).spawn().unwrap();
        ssh.stdout.as_mut().unwrap().read_exact(&mut vec![0; wanted]).unwrap();
        if self == Stall::Suspended {
            kill_process(Pid::from_child(&ssh), Signal::STOP).unwrap();
        }
        ssh
    }
}

/// The medians of interleaved runs, so that both meet the same load.
fn neighbour_ms(rigs: [&Rig; 2], route: &str) -> [f64; 2] {
    let time = |rig: &Rig| {
        let began = Instant::now();
        assert!(rig.ssh("claude", route, "true").stdin(Stdio::null()).status().unwrap().success());
        began.elapsed().as_secs_f64() * 1000.0
    };
    let rounds = Vec::from_iter((0..15).map(|_| rigs.map(time)));
    [0, 1].map(|side| {
        let mut times = Vec::from_iter(rounds.iter().map(|round| round[side]));
        times.sort_by(f64::total_cmp);
        times[times.len() / 2]
    })
}

fn private_kib(process: &Process) -> u64 {
    rig::process_figure(process.id(), "status", "RssAnon:")
}
