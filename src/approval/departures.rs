//! Clearing up after callers who are gone, so that nothing of theirs passes to a later one of the same name.

use jiff::Timestamp;

use super::Queue;
use super::grants::entry_of;
use crate::directory::Directory;
use crate::store::approvals::State;
use crate::store::audit::{Entry, Event};
use crate::store::{StoreError, Transaction};

impl Queue {
    /// For when gatehouse.toml has just been read, and so is known to say who is gone.
    pub async fn forget_removed(&self) -> Result<(), StoreError> {
        let directory = self.directory();
        self.store
            .write(move |store| forget_factors(store, &directory).and_then(|()| forget_departed(store, &directory)))
            .await
    }
}

fn forget_factors(store: &Transaction<'_>, directory: &Directory) -> Result<(), StoreError> {
    for person in store.people_with_factors()? {
        if directory.caller(&person).and_then(|caller| caller.as_person()).is_none() {
            store.remove_factors(&person)?;
            let note = Some("no longer among [people], so their authenticator and invitation are dropped".to_owned());
            store.record(Event::Revoked, Entry { caller: Some(person), note, ..Entry::default() })?;
        }
    }
    Ok(())
}

/// Drops the clients, passkeys and devices of people whom the directory no longer declares, then the grants and
/// undecided or unused requests of every caller who can no longer log in.
pub fn forget_departed(store: &Transaction<'_>, directory: &Directory) -> Result<(), StoreError> {
    let (directory, now) = (directory.with_roster(store.roster()?), Timestamp::now());
    for client in &directory.roster.clients {
        if directory.caller(&client.owner).and_then(|owner| owner.as_person()).is_none() {
            store.remove_client(&client.name)?;
            let (caller, owner) = (Some(client.name.clone()), Some(client.owner.clone()));
            let note = Some("its owner is gone".to_owned());
            store.record(Event::ClientRemoved, Entry { caller, owner, note, ..Entry::default() })?;
        }
    }
    for person in store.web_users()? {
        if directory.caller(&person).and_then(|caller| caller.as_person()).is_none() {
            store.sign_out(&person)?;
            store.passkeys(&person)?.iter().try_for_each(|passkey| super::passkeys::remove(store, passkey, None))?;
        }
    }
    let is_gone = |name: &str, holder: &str| {
        !directory.caller(name).is_some_and(|caller| caller.identity == holder && directory.is_active(caller))
    };
    let note = || Some("its caller is gone".to_owned());
    for grant in store.grants(now)?.iter().filter(|grant| is_gone(&grant.caller, &grant.holder)) {
        store.remove_grant(&grant.id)?;
        store.record(Event::GrantRevoked, Entry { by: None, note: note(), ..entry_of(grant) })?;
    }
    for mut item in store.open_items(Timestamp::MAX)? {
        if is_gone(item.request.entry.caller.as_deref().unwrap_or_default(), &item.request.holder) {
            (item.state, item.note) = (State::Expired, note());
            store.update_item(&item)?;
            store.record(Event::TimedOut, item.entry())?;
        }
    }
    Ok(())
}
