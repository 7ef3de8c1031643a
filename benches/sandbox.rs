//! What the sandbox adds to starting `true` and waiting for it, with the usual secrets hidden and some of them present.
//! Run it as root and as an ordinary user: `cargo bench --bench sandbox`.
#![allow(clippy::unwrap_used, reason = "a benchmark fails by panicking")]

use std::collections::BTreeMap;
use std::fs;
use std::time::Instant;

use gatehouse::agent::account::Account;
use gatehouse::agent::process::{self, Launch};
use gatehouse::agent::sandbox;
use gatehouse::policy::Confinement;
use gatehouse::ssh::channel::Ending;

const ROUNDS: usize = 500;
const PRESENT: [&str; 6] =
    [".ssh/id_ed25519", ".aws/credentials", ".netrc", ".kube/config", ".docker/config.json", ".config/gh/hosts.yml"];

#[tokio::main]
async fn main() {
    let home = tempfile::tempdir().unwrap();
    let others = (0..30).map(|number| format!("folder{number}/file"));
    for file in PRESENT.map(String::from).into_iter().chain(others).map(|file| home.path().join(file)) {
        fs::create_dir_all(file.parent().unwrap()).unwrap();
        fs::write(file, "").unwrap();
    }
    let account = Account { home: home.path().to_owned(), ..Account::current().unwrap() };
    let home = home.path().to_str().unwrap();
    let lines = include_str!("../src/policy/secrets.txt").lines().filter(|line| line.starts_with(['~', '/']));
    let in_every_home = |line: &str| [home, "/root", "/home/*", "/Users/*"].map(|home| line.replace('~', home));
    let mut hidden: Vec<String> = lines.flat_map(in_every_home).collect();
    hidden.dedup();
    println!("{:?}, {} hidden paths, median of {ROUNDS}", sandbox::probe().unwrap(), hidden.len());

    let hiding = Confinement { hidden, ..Confinement::default() };
    let writable = Some(vec![format!("{home}/folder0")]);
    let kinds = [
        ("unconfined", Confinement::default()),
        ("a read", Confinement { writable: Some(Vec::new()), ..hiding.clone() }),
        ("sandboxed, no network", Confinement { writable, no_network: true, no_elevation: true, ..hiding.clone() }),
        ("writes anywhere", hiding),
    ];
    let mut times = kinds.each_ref().map(|_| Vec::new());
    for _ in 0..ROUNDS {
        for ((_, confinement), times) in kinds.iter().zip(&mut times) {
            let (account, confinement, argv) = (account.clone(), confinement.clone(), vec!["true".to_owned()]);
            let launch = Launch { account, argv, login: false, env: BTreeMap::new(), terminal: None, confinement };
            let began = Instant::now();
            assert_eq!(process::start(launch).await.unwrap().exit.wait().await, Ending::Status(0));
            times.push(began.elapsed().as_secs_f64() * 1000.0);
        }
    }
    let medians = times.map(|mut times| *times.select_nth_unstable_by(ROUNDS / 2, f64::total_cmp).1);
    let [unconfined, ..] = medians;
    for ((label, _), median) in kinds.iter().zip(medians) {
        println!("  {label:<24}{median:>6.2} ms{:>+7.2}", median - unconfined);
    }
}
