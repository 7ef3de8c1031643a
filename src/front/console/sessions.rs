//! `sessions` and `kill`.

use super::{Console, Failure};
use crate::approval::view::{place, summary};
use crate::directory::{Actor, Directory, Permission};
use crate::store::audit::{Entry, Record};

impl Console<'_> {
    pub(super) async fn sessions(&self) -> Result<(), Failure> {
        let (directory, mut running) = (self.gate.directory(), self.gate.store.read(|store| store.sessions()).await?);
        running.retain(|record| oversees(&self.actor, &record.entry, &directory));
        let heading = ["SESSION", "CALLER", "WHERE", "SINCE", "REQUEST"];
        self.list(&running, (heading, "Nothing is running."), |Record { seq, time, entry, .. }| {
            let caller = entry.caller.clone().unwrap_or_default();
            [seq.to_string(), caller, place(entry), format!("{time:.0}"), summary(entry)]
        })
        .await
    }

    /// Ends all of these or none.
    pub(super) async fn kill(&self, runs: Vec<i64>) -> Result<(), Failure> {
        self.refuse_clients()?;
        let (actor, directory, wanted) = (self.actor.clone(), self.gate.directory(), runs.clone());
        self.change(move |store| {
            for &run in &wanted {
                if !store.session(run)?.is_some_and(|record| oversees(&actor, &record.entry, &directory)) {
                    return Ok(Err(Failure::Other(format!("there is no running session {run} that you may see"))));
                }
            }
            wanted.iter().try_for_each(|&run| store.request_kill(run, actor.name())).map(Ok)
        })
        .await?;
        self.print(&runs, || runs.iter().map(|run| format!("Ending session {run}.\n")).collect()).await
    }
}

fn oversees(actor: &Actor, Entry { caller, owner, host, .. }: &Entry, directory: &Directory) -> bool {
    [caller, owner].into_iter().flatten().any(|name| name == actor.name())
        || actor.passes(|person| person.may_on(Permission::Sessions, host.as_deref().unwrap_or_default(), directory))
}
