//! People and their AI clients.

use std::sync::Arc;

use russh::keys::Certificate;
use serde::{Deserialize, Serialize};
use wildmatch::WildMatch;

use super::Host;
use crate::policy::{CallerLimits, Policy};
use crate::ssh::keys::Key;

/// What a connection logged in with. Who that is gets looked up again for each request.
#[derive(Clone, Debug)]
pub enum Credential {
    Key(Key),
    Certificate(Arc<Certificate>),
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, clap::ValueEnum)]
#[serde(rename_all = "lowercase")]
pub enum Role {
    Owner,
    Admin,
    #[default]
    Member,
}

pub struct Person {
    pub name: String,
    pub role: Role,
    pub email: Option<String>,
    /// Caps her and her clients.
    pub(super) hosts: Vec<WildMatch>,
    /// If she lists any, they cap her clients too.
    pub(super) accounts: Option<Vec<String>>,
}

impl Person {
    pub fn is_admin(&self) -> bool {
        matches!(self.role, Role::Owner | Role::Admin)
    }
}

/// A person, or a client of one.
#[derive(Clone)]
pub struct Caller {
    pub name: String,
    /// The person who answers for the caller. A person answers for herself.
    pub owner: Arc<Person>,
    /// A person without one runs nothing herself.
    pub policy: Option<Arc<Policy>>,
    pub limits: CallerLimits,
    pub(super) hosts: Vec<WildMatch>,
    pub(super) accounts: Vec<String>,
}

impl Caller {
    /// None for a client, which can therefore never approve.
    pub fn as_person(&self) -> Option<&Person> {
        (self.name == self.owner.name).then_some(&self.owner)
    }

    pub fn may_reach(&self, host: &Host) -> bool {
        [&self.hosts, &self.owner.hosts].iter().all(|patterns| patterns.iter().any(|name| name.matches(&host.name)))
    }

    /// The host's own account, then those that the host and the caller both list.
    pub fn accounts_on<'a>(&'a self, host: &'a Host) -> impl Iterator<Item = &'a str> {
        let listed = host.accounts.iter().filter(|account| {
            **account != host.user
                && self.accounts.contains(account)
                && self.owner.accounts.as_ref().is_none_or(|cap| cap.contains(account))
        });
        std::iter::once(&host.user).chain(listed).map(String::as_str)
    }
}
