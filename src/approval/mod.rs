//! The queue of held requests. Every change of state is one transaction, with its audit record.

mod approvers;
mod totp;

use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use tokio::sync::broadcast;

pub use approvers::{may_approve, may_see};
pub use totp::{Authenticators, CodeError};

use crate::directory::{Caller, Directory};
use crate::ssh::keys::random_bytes;
use crate::store::approvals::{Evidence, Held, Item, State};
use crate::store::audit::{Entry, Event, word};
use crate::store::{Store, StoreError, Transaction};

pub const MAX_PENDING_PER_CALLER: u32 = 20;
const EXPIRY_CHECK: Duration = Duration::from_secs(1);
/// Without the letters and digits that are taken for each other.
const ID_ALPHABET: &[u8] = b"abcdefghjkmnpqrstuvwxyz23456789";

#[derive(Clone)]
pub struct Queue {
    store: Store,
    authenticators: Arc<Authenticators>,
    /// The id of each item that changes.
    changes: broadcast::Sender<String>,
}

/// A request that needs a person.
pub struct Draft {
    pub fingerprint: String,
    pub request: Held,
    pub evidence: Evidence,
    pub lifetime: Duration,
}

/// Why a person's decision was not taken.
#[derive(Debug, thiserror::Error)]
pub enum DecisionError {
    #[error("only a person can approve; an AI client never can")]
    NotAPerson,
    #[error("there is no request {0} that you may see")]
    Unknown(String),
    #[error("request {id} is no longer pending: it is {state}")]
    Settled { id: String, state: String },
    #[error("you may not approve request {id}: its policy has approvers = \"{approvers}\"")]
    NotEligible { id: String, approvers: String },
    #[error(transparent)]
    Code(#[from] CodeError),
    #[error("the store failed: {0}")]
    Store(#[from] StoreError),
}

impl Queue {
    pub fn new(store: Store, authenticators: Authenticators) -> Queue {
        Queue { store, authenticators: Arc::new(authenticators), changes: broadcast::Sender::new(1024) }
    }

    /// The item that answers for this request, which is a new one unless an identical request still has one.
    /// None if the caller has too many pending.
    pub async fn submit(&self, draft: Draft, now: Timestamp) -> Result<Option<Item>, StoreError> {
        let Draft { fingerprint, request, evidence, lifetime } = draft;
        let submitted = self.store.write(move |store| {
            if let Some(item) = store.standing_item(&fingerprint, now)? {
                return Ok(Some(item));
            }
            if store.pending_count(request.entry.caller.as_deref().unwrap_or_default(), now)? >= MAX_PENDING_PER_CALLER
            {
                return Ok(None);
            }
            let expires = now.checked_add(lifetime).map_err(StoreError::new)?;
            let (id, state) = (unused_id(store)?, State::Pending);
            let item = Item { id, fingerprint, state, created: now, expires, request, decided_by: None, note: None };
            store.add_item(&item, &evidence)?;
            store.record(Event::Requested, item.entry())?;
            Ok(Some(item))
        });
        Ok(submitted.await?.inspect(|item| self.announce(item)))
    }

    /// Approves all of these requests or none, for one code.
    pub async fn approve(
        &self,
        caller: Arc<Caller>,
        ids: Vec<String>,
        code: String,
        now: Timestamp,
    ) -> Result<Vec<Item>, DecisionError> {
        let authenticators = self.authenticators.clone();
        self.settle(caller, ids, now, (State::Approved, None), move |store, caller, items| {
            let Some(person) = caller.as_person() else { return Ok(Err(DecisionError::NotAPerson)) };
            if let Some(item) = items.iter().find(|item| !may_approve(person, &item.request)) {
                let (id, approvers) = (item.id.clone(), word(&item.request.approvers));
                return Ok(Err(DecisionError::NotEligible { id, approvers }));
            }
            Ok(authenticators.use_code(store, &person.name, &code, now)?.map_err(DecisionError::Code))
        })
        .await
    }

    /// Any person who may see a request may turn it down.
    pub async fn reject(
        &self,
        caller: Arc<Caller>,
        ids: Vec<String>,
        reason: Option<String>,
        now: Timestamp,
    ) -> Result<Vec<Item>, DecisionError> {
        self.settle(caller, ids, now, (State::Rejected, reason), |_, caller, _| {
            Ok(caller.as_person().map(|_| ()).ok_or(DecisionError::NotAPerson))
        })
        .await
    }

    /// Uses an approval up. None if it was not there to use, or its approver may no longer give it.
    pub async fn redeem(
        &self,
        id: String,
        directory: Arc<Directory>,
        now: Timestamp,
    ) -> Result<Option<Item>, StoreError> {
        // The record of the run that follows brings this to disk.
        let redeemed = self.store.write_unsynced(move |store| {
            let Some(mut item) = store.item(&id)?.filter(|item| item.state_at(now) == State::Approved) else {
                return Ok(None);
            };
            let approver = item.decided_by.as_ref().and_then(|name| directory.caller(name)?.as_person());
            let stands = approver.is_some_and(|approver| may_approve(approver, &item.request));
            item.state = if stands { State::Used } else { State::Expired };
            store.update_item(&item)?;
            Ok(stands.then_some(item))
        });
        Ok(redeemed.await?.inspect(|item| self.announce(item)))
    }

    pub async fn pending(&self, caller: &Caller) -> Result<Vec<Item>, StoreError> {
        let mut items = self.store.read(|store| store.pending_items(Timestamp::now())).await?;
        items.retain(|item| may_see(caller, &item.request));
        Ok(items)
    }

    pub async fn item(&self, caller: &Caller, id: &str) -> Result<(Item, Option<Evidence>), DecisionError> {
        let wanted = id.to_owned();
        let (item, evidence) =
            self.store.read(move |store| Ok((store.item(&wanted)?, store.evidence(&wanted)?))).await?;
        let item = item.filter(|item| may_see(caller, &item.request));
        Ok((item.ok_or_else(|| DecisionError::Unknown(id.to_owned()))?, evidence))
    }

    /// Completes with the item once it is no longer pending.
    pub async fn settled(&self, id: &str) -> Result<Item, StoreError> {
        let mut changes = self.changes.subscribe();
        loop {
            let wanted = id.to_owned();
            let item = self.store.read(move |store| store.item(&wanted)).await?;
            let mut item = item.ok_or_else(|| StoreError::new(format!("request {id} has gone from the store")))?;
            item.state = item.state_at(Timestamp::now());
            if item.state != State::Pending {
                return Ok(item);
            }
            // Another process may have decided it, so look again now and then.
            let changed = async { while changes.recv().await.is_ok_and(|changed| changed != id) {} };
            let _ = tokio::time::timeout(EXPIRY_CHECK, changed).await;
        }
    }

    /// Which of these people could give a code.
    pub async fn with_authenticator(&self, people: Vec<String>) -> Result<Vec<String>, StoreError> {
        self.store
            .read(move |store| {
                let enrolled = |person: String| Ok(store.authenticator(&person)?.map(|_| person));
                people.into_iter().filter_map(|person| enrolled(person).transpose()).collect()
            })
            .await
    }

    /// Records each expiry soon after it happens, whether or not a caller is waiting.
    pub async fn expire_for_ever(self) {
        loop {
            if let Err(cause) = self.expire(Timestamp::now()).await {
                tracing::error!(%cause, "expired requests could not be recorded");
            }
            tokio::time::sleep(EXPIRY_CHECK).await;
        }
    }

    async fn expire(&self, now: Timestamp) -> Result<(), StoreError> {
        if self.store.read(move |store| store.overdue_items(now)).await?.is_empty() {
            return Ok(());
        }
        let expired = self.store.write(move |store| {
            let mut items = store.overdue_items(now)?;
            for item in &mut items {
                let note = (item.state == State::Approved).then(|| "approved, but never used".to_owned());
                item.state = State::Expired;
                store.update_item(item)?;
                store.record(Event::TimedOut, Entry { note, ..item.entry() })?;
            }
            Ok(items)
        });
        expired.await?.iter().for_each(|item| self.announce(item));
        Ok(())
    }

    /// Gives pending items a new state, if `permit` agrees. What `permit` wrote is kept either way.
    async fn settle(
        &self,
        caller: Arc<Caller>,
        mut ids: Vec<String>,
        now: Timestamp,
        (state, note): (State, Option<String>),
        permit: impl FnOnce(&Transaction<'_>, &Caller, &[Item]) -> Result<Result<(), DecisionError>, StoreError>
        + Send
        + 'static,
    ) -> Result<Vec<Item>, DecisionError> {
        ids.sort();
        ids.dedup();
        let settled = self.store.write(move |store| {
            let mut items = Vec::new();
            for id in ids {
                match store.item(&id)?.filter(|item| may_see(&caller, &item.request)) {
                    Some(item) if item.state_at(now) == State::Pending => items.push(item),
                    Some(item) => return Ok(Err(DecisionError::Settled { id, state: word(&item.state_at(now)) })),
                    None => return Ok(Err(DecisionError::Unknown(id))),
                }
            }
            if let Err(refused) = permit(store, &caller, &items)? {
                return Ok(Err(refused));
            }
            for item in &mut items {
                (item.state, item.decided_by, item.note) = (state, Some(caller.name.clone()), note.clone());
                store.update_item(item)?;
                store.record(if state == State::Approved { Event::Granted } else { Event::Rejected }, item.entry())?;
            }
            Ok(Ok(items))
        });
        let items = settled.await??;
        items.iter().for_each(|item| self.announce(item));
        Ok(items)
    }

    fn announce(&self, item: &Item) {
        // Nobody need be listening.
        let _ = self.changes.send(item.id.clone());
    }
}

fn unused_id(store: &Transaction<'_>) -> Result<String, StoreError> {
    loop {
        let letter =
            |byte: u8| ID_ALPHABET.get(usize::from(byte) % ID_ALPHABET.len()).map(|&letter| char::from(letter));
        let id: String = random_bytes::<6>().map_err(StoreError::new)?.into_iter().filter_map(letter).collect();
        if store.item(&id)?.is_none() {
            return Ok(id);
        }
    }
}

#[cfg(test)]
mod tests;
