//! Each host. Only the gateway has the agents' links, so it examines those itself when it gets SIGUSR1.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use futures_util::{StreamExt, stream};
use jiff::Timestamp;
use rustix::process::{Pid, Signal, kill_process};

use super::Finding;
use super::machine::CLOCK_TOLERANCE;
use crate::directory::{Directory, Home, Host};
use crate::front::Gateway;
use crate::gate::{Hosts, Place};
use crate::ssh::link::Checkup;
use crate::ssh::refusal::Refusal;
use crate::target::{Targets, test_login};

/// sshd starts to drop connections once 10 have not logged in, and many hosts may lie behind one.
const LOGINS_AT_ONCE: usize = 6;
/// An agent has two questions to answer, and 15 s for each.
const ANSWER_DEADLINE: Duration = Duration::from_secs(40);
const ANSWER_POLL: Duration = Duration::from_millis(20);

pub(super) async fn examine(directory: &Arc<Directory>, gateway: Option<Pid>) -> Vec<Finding> {
    let (sshds, agents): (Vec<_>, Vec<_>) = directory.hosts().partition(|host| host.sshd().is_some());
    let logins = stream::iter(sshds).map(|host| sshd(directory, host)).buffered(LOGINS_AT_ONCE);
    let mut findings: Vec<Finding> = logins.collect().await;
    match gateway {
        _ if agents.is_empty() => {}
        None => {
            findings.push(Finding::warning("agents", "they were not checked", "Start the gateway, which they call."))
        }
        Some(gateway) => findings.extend(ask(&directory.home, gateway).await.unwrap_or_else(|cause| {
            vec![Finding::fault("agents", format!("the gateway gave no report: {cause}"), "Read the gateway's log.")]
        })),
    }
    findings
}

async fn sshd(directory: &Arc<Directory>, host: &Arc<Host>) -> Finding {
    match test_login(directory.clone(), host).await {
        Ok(_) => Finding::ok(&subject(host), format!("the login as {} works", host.user)),
        Err(refusal) => failure(host, refusal, "Check its `address`, that sshd runs there, and the firewall between."),
    }
}

async fn ask(home: &Home, gateway: Pid) -> io::Result<Vec<Finding>> {
    let path = home.checkup();
    if path.try_exists()? {
        std::fs::remove_file(&path)?;
    }
    kill_process(gateway, Signal::USR1)?;
    let answered = async {
        while !path.exists() {
            tokio::time::sleep(ANSWER_POLL).await;
        }
    };
    tokio::time::timeout(ANSWER_DEADLINE, answered).await?;
    Ok(serde_json::from_slice(&std::fs::read(&path)?)?)
}

/// The gateway's side of `ask`.
pub(in crate::cli) async fn answer_for_ever(gateway: Arc<Gateway>, mut asked: tokio::signal::unix::Signal) {
    while asked.recv().await.is_some() {
        let directory = gateway.gate.directory();
        let agents = directory.hosts().filter(|host| host.sshd().is_none());
        let findings = futures_util::future::join_all(agents.map(|host| agent(&gateway.targets, host))).await;
        let write = || {
            let draft = tempfile::NamedTempFile::new_in(directory.home.path())?;
            serde_json::to_writer(io::BufWriter::new(&draft), &Vec::from_iter(findings.iter().flatten()))?;
            Ok::<_, io::Error>(draft.persist(directory.home.checkup())?)
        };
        if let Err(cause) = write() {
            tracing::error!(%cause, "the report for `gatehouse doctor` could not be written");
        }
    }
}

async fn agent(targets: &Targets, host: &Arc<Host>) -> Vec<Finding> {
    let place = Place { host: host.clone(), account: host.user.clone(), caller: "operator".to_owned() };
    let asked = Timestamp::now();
    let Checkup { version, time, has_namespaces } = match targets.checkup(&place).await {
        Ok(checkup) => checkup,
        Err(refusal) => {
            return vec![failure(host, refusal, "Start `gatehouse-agent run` there. Its log says why it has no link.")];
        }
    };
    let (subject, time) = (subject(host), Timestamp::try_from(time).unwrap_or(Timestamp::MAX));
    let off_by = asked.duration_since(time).max(time.duration_since(Timestamp::now()));
    let mut findings = vec![match targets.ceiling(&place).await.and(targets.facts(&place).await) {
        Ok(_) => Finding::ok(&subject, format!("its agent, release {version}, runs commands as {}", host.user)),
        Err(refusal) => {
            let cause = refusal.lines.into_iter().next().unwrap_or_default();
            Finding::fault(&subject, cause, "Run `gatehouse-agent ceiling check` there.")
        }
    }];
    findings.push(match has_namespaces {
        Ok(true) => Finding::ok(&subject, "its sandbox works"),
        Ok(false) => Finding::warning(
            &subject,
            "its sandbox has Landlock alone, so hidden names stay visible",
            "Run the agent as root, or allow it user namespaces.",
        ),
        Err(cause) => Finding::warning(&subject, cause, "The sandbox needs Linux with Landlock: see docs/sandbox.md."),
    });
    if off_by > CLOCK_TOLERANCE {
        let found = format!("its clock and the gateway's differ by {} s", off_by.as_secs());
        findings.push(Finding::warning(&subject, found, "Keep both set by NTP."));
    }
    findings
}

/// A refusal's later lines are its own remedy.
fn failure(host: &Host, Refusal { lines, .. }: Refusal, usual_remedy: &str) -> Finding {
    let mut lines = lines.into_iter();
    Finding::fault(&subject(host), lines.next().unwrap_or_default(), lines.next().as_deref().unwrap_or(usual_remedy))
}

fn subject(host: &Host) -> String {
    format!("host {}", host.name)
}
