//! Times the same work through Gatehouse (policy and durable audit on), OpenSSH ProxyJump and a direct login, to the
//! same sshd in the same run. Run it as root: `cargo bench --bench routes [-- MEASURE...]`.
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

use std::process::{Command, Stdio};
use std::time::Instant;

use rig::{Rig, Setup};

/// The first is what the others are compared with.
const ROUTES: [(&str, &str); 6] = [
    ("proxyjump", "OpenSSH ProxyJump"),
    ("direct", "no bastion"),
    ("web1", "Gatehouse to sshd"),
    ("db1", "Gatehouse to agent"),
    ("jump-web1", "Gatehouse by -J to sshd"),
    ("jump-db1", "Gatehouse by -J to agent"),
];

const PROXY_JUMP: &str = "\
Host proxyjump
  Port 2200
  User deploy
  HostKeyAlias direct
  IdentityFile {dir}/keys/direct
  ProxyJump direct
";

struct Measure {
    name: &'static str,
    what: &'static str,
    rounds: usize,
    work: fn(&Rig, &str),
}

const MEASURES: &[Measure] = &[
    Measure {
        name: "cold",
        what: "a cold `ssh HOST true`",
        rounds: 100,
        work: |rig, route| run(rig.ssh("claude", route, "true")),
    },
    Measure { name: "parallel", what: "80 cold commands, 8 at a time", rounds: 5, work: parallel },
    Measure {
        name: "download",
        what: "512 MiB of output",
        rounds: 5,
        work: |rig, route| run(rig.ssh("free", route, "head -c 512M /dev/zero")),
    },
    Measure {
        name: "sftp-put",
        what: "`sftp put` of 1 GiB",
        rounds: 3,
        work: |rig, route| sftp(rig, route, "put {files}/large /dev/null"),
    },
    Measure {
        name: "sftp-get",
        what: "`sftp get` of 1 GiB",
        rounds: 3,
        work: |rig, route| sftp(rig, route, "get {files}/large /dev/null"),
    },
    Measure {
        name: "sftp-put-small",
        what: "`sftp put -r` of 10,000 files of 1 KiB",
        rounds: 3,
        work: |rig, route| sftp(rig, route, "put -r {files}/small copy"),
    },
    Measure {
        name: "sftp-get-small",
        what: "`sftp get -r` of 10,000 files of 1 KiB",
        rounds: 3,
        work: |rig, route| sftp(rig, route, "get -r {files}/small copy"),
    },
];

/// Needs no approval, and has every path checked against the usual secrets.
const COPIER: &str = r#"
[clients.copier]
owner = "alice"
keys = ["{key:copier}"]
policy = "copying"

[policies.copying]
level = "full"
"#;

fn main() {
    let wanted: Vec<String> = std::env::args().skip(1).filter(|argument| !argument.starts_with('-')).collect();
    let rig = Rig::with(Setup {
        sshd: "MaxStartups 100",
        config: COPIER,
        ceiling: &rig::OPEN_CEILING.replace("hide_secrets = false", ""),
        ..Setup::default()
    });
    rig.write("ssh_config", &format!("{PROXY_JUMP}{}", rig.machine.read("ssh_config")));
    for measure in MEASURES.iter().filter(|measure| wanted.is_empty() || wanted.iter().any(|name| name == measure.name))
    {
        let mut times = ROUTES.map(|_| Vec::new());
        // Interleaved, so that every route meets the same load. The first round warms up.
        for _ in 0..=measure.rounds {
            for ((route, _), times) in ROUTES.iter().zip(&mut times) {
                let began = Instant::now();
                (measure.work)(&rig, route);
                times.push(began.elapsed().as_secs_f64() * 1000.0);
            }
        }
        let medians = times.map(|mut times| {
            times.remove(0);
            times.sort_by(f64::total_cmp);
            times[times.len() / 2]
        });
        println!("\n{}: {}, median of {}", measure.name, measure.what, measure.rounds);
        for ((_, label), median) in ROUTES.iter().zip(medians) {
            println!("  {label:<26}{median:>9.1} ms{:>7.1}x", medians[0] / median);
        }
    }
}

fn parallel(rig: &Rig, route: &str) {
    std::thread::scope(|threads| {
        for _ in 0..8 {
            threads.spawn(|| (0..10).for_each(|_| run(rig.ssh("claude", route, "true"))));
        }
    });
}

/// The files are made in the round that warms up.
fn sftp(rig: &Rig, route: &str, line: &str) {
    let files = rig.path("files");
    if !files.exists() {
        for number in 0..10_000 {
            rig.machine.write(&format!("files/small/{number}"), &"x".repeat(1024));
        }
        std::fs::File::create(files.join("large")).unwrap().set_len(1 << 30).unwrap();
    }
    let batch = rig.machine.write("batch", &line.replace("{files}", files.to_str().unwrap()));
    let mut sftp = rig.client("sftp", "copier");
    sftp.arg("-qb").arg(batch).arg(route).current_dir(rig.path(""));
    run(sftp);
}

/// Waits in the kernel, since the rig's polling would blur the time.
fn run(mut command: Command) {
    assert!(command.stdin(Stdio::null()).stdout(Stdio::null()).status().unwrap().success(), "{command:?}");
}
