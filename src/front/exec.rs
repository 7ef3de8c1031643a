//! A session on a host: a command, a script, a terminal or SFTP.

use super::options::Options;
use super::prompt::Dialogue;
use super::recording::Recording;
use super::relay::{Caller, Kind, relay};
use super::{Line, files};
use crate::gate::Call;
use crate::policy::{Action, Stdin};
use crate::ssh::channel::Ending;
use crate::ssh::refusal::Refusal;
use crate::ssh::session::{Session, Start};
use crate::store::audit::Entry;

pub(super) async fn serve(line: Line, mut session: Session) {
    // If these fail, the caller has left.
    let _ = match run(&line, &mut session).await {
        Ok(ending) => session.output.finish(ending).await,
        Err(refusal) => session.output.refuse(&refusal).await,
    };
}

async fn run(line: &Line, session: &mut Session) -> Result<Ending, Refusal> {
    let (gate, targets) = (&line.gateway.gate, &line.gateway.targets);
    let call = match call_for(line, session) {
        Ok(call) => call,
        Err(refusal) => {
            let entry = Entry { host: Some(line.destination.host.clone()), ..Entry::default() };
            return Err(gate.turn_away(&line.origin, entry, refusal).await);
        }
    };
    let Session { input, output, controls, terminal, .. } = session;
    let mut dialogue = Dialogue { input, output, terminal: terminal.is_some() };
    let permit = Box::pin(gate.admit(call.clone(), &mut dialogue, targets)).await?;
    if files::is_inspected(permit.order()) {
        return Box::pin(files::serve(&line.gateway, &call, permit, (Caller { input, output }, controls))).await;
    }

    let (permit, recording) = match terminal {
        Some(terminal) => {
            let (permit, recording) = Recording::of(permit, &gate.directory(), terminal).await?;
            (permit, Some(recording))
        }
        None => (permit, None),
    };
    let mut running = targets.start(permit).await?;
    let kind = Kind::Session { controls, sealed_input: running.sealed_input.take(), recording: recording.as_ref() };
    let outcome = relay(Caller { input, output }, &mut running.channel, kind).await;
    let ending = outcome.ending_on(&line.destination.host);
    running.finish(outcome).await;
    ending
}

fn call_for(line: &Line, session: &mut Session) -> Result<Call, Refusal> {
    let mut env = std::mem::take(&mut session.env);
    let mut command = match &session.start {
        Start::Exec(bytes) => str::from_utf8(bytes).ok().filter(|text| !text.contains('\0')).ok_or_else(|| {
            Refusal::denied("the command is not UTF-8 text, or holds a NUL; in bash, write other bytes as $'\\xNN'")
        })?,
        _ => "",
    };
    let Options { confirmed, reason, wait } = Options::take(&mut env, &mut command)?;
    let terminal = session.terminal.clone();
    let stdin = if terminal.is_some() { Stdin::Terminal } else { Stdin::Unseen };
    let action = match &session.start {
        Start::Exec(_) => Action::Exec { command: command.to_owned(), stdin },
        Start::Shell if terminal.is_some() => Action::Terminal,
        Start::Shell => Action::Script { stdin },
        Start::Subsystem(name) if name == "sftp" => Action::Sftp,
        Start::Subsystem(name) => return Err(Refusal::denied(format!("the subsystem `{name}` is not served"))),
    };
    // As a variable, the terminal's type is checked and bound like any other.
    env.extend(terminal.iter().map(|terminal| ("TERM".to_owned(), terminal.term.clone())));
    Ok(Call { env, terminal, confirmed, reason, wait, ..line.call(action, session.output.gone()) })
}
