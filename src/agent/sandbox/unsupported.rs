//! Systems other than Linux, where every confinement is refused.

use super::{Means, Sandbox, Unavailable};
use crate::agent::account::Account;
use crate::agent::child::{Failure, Limits};
use crate::policy::Confinement;

pub enum Cage {}

impl Limits for Cage {
    fn enter(&mut self) -> Result<(), Failure<'_>> {
        match *self {}
    }
}

pub enum Reservation {}

impl Reservation {
    pub fn started(self) -> Self {
        self
    }

    pub async fn release(self) {}
}

pub fn probe() -> Result<Means, Unavailable> {
    Err(refusal())
}

pub fn prepare(_: &Confinement, _: &Account) -> Result<Sandbox, Unavailable> {
    Err(refusal())
}

fn refusal() -> Unavailable {
    Unavailable(format!("the sandbox needs Linux, and this is {}", std::env::consts::OS))
}
