//! The file tools whose traffic names files: SFTP, and scp's old protocol.

mod destination;
mod scp;
pub(super) mod sftp;

use super::Gateway;
use crate::gate::{Call, Conversation, FileSession, Order, Outcome, Permit};
use crate::policy::{Action, TransferKind};
use crate::ssh::channel::{Ending, Reader};
use crate::ssh::refusal::Refusal;
use crate::ssh::session::Output;
use crate::target::Survey;

pub(super) fn is_inspected(order: &Order) -> bool {
    let is_scp = order.plan.transfer.as_ref().is_some_and(|transfer| transfer.kind == TransferKind::Scp);
    is_scp || order.case.request.action == Action::Sftp
}

/// Runs a request that `is_inspected`.
pub(super) async fn serve(
    gateway: &Gateway,
    call: &Call,
    permit: Permit,
    input: &mut Reader,
    output: &Output,
) -> Result<Ending, Refusal> {
    let session = FileSession::new(&gateway.gate, call, &permit);
    let transfer = permit.order().plan.transfer.clone();
    let survey = match prepare(gateway, permit.order()).await {
        Ok(survey) => survey,
        Err(refusal) => return Err(permit.into_run().fail(refusal).await),
    };
    let mut running = gateway.targets.start(permit).await?;
    let outcome = match &transfer {
        Some(transfer) => scp::serve(session, survey, transfer, (input, output), &mut running.channel).await,
        None => sftp::serve(session, &gateway.targets, input, output, &mut running.channel).await,
    };
    let ending = outcome.ending_on(&call.destination.host);
    running.finish(outcome).await;
    ending
}

/// scp cannot tell where a name leads, so that is asked beside it.
async fn prepare(gateway: &Gateway, order: &Order) -> Result<Option<Survey>, Refusal> {
    if order.terminal.is_some() {
        return Err(Refusal::denied("a terminal would alter a transfer's bytes: send it again without one (ssh -T)"));
    }
    let Action::Exec { command, .. } = &order.case.request.action else { return Ok(None) };
    scp::check_wildcards(command, &order.case)?;
    gateway.targets.survey(&order.place, &order.case).await
}

/// The outcome of a transfer that has `ended` so. If it was cut, the caller is told why.
async fn conclude(outcome: Outcome, ended: Result<(), Refusal>, caller: &mut impl Conversation) -> Outcome {
    let Err(refusal) = ended else { return outcome };
    let cause = refusal.lines.into_iter().next();
    caller.say(cause.as_deref().unwrap_or_default()).await;
    Outcome { ending: Some(Ending::Status(refusal.status as u32)), note: cause, ..outcome }
}

fn caller_left() -> Refusal {
    Refusal::unavailable("the caller left")
}

impl Conversation for &Output {
    async fn say(&mut self, line: &str) {
        // The gate learns from its token that the caller has left.
        let _ = Output::say(self, line).await;
    }
}
