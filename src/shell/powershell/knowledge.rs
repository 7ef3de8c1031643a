//! What a walk assumes about the session, and how it learns that it was wrong.
//!
//! A loop or script block is walked once, but may run after the code that follows it. So each fact that it leans on is
//! noted, and if later code changes that fact, the script is walked again without it.

use std::collections::{HashMap, HashSet};

use super::value::Value;

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Fact {
    /// Revoking it revokes all others.
    Anything,
    /// Only plain assignments set variables.
    Variables,
    Variable(String),
    /// Lists and tables hold what they were made with.
    Collections,
    /// No object has made-up members, so that `.Name` is a string.
    Members,
    /// No script block is about but those that the script spells out.
    NoOutsideCode,
    /// No object that stands for a file is about.
    NoFiles,
    Folder,
    Environment,
    /// This name has not been made an alias.
    Command(String),
}

#[derive(Default)]
pub struct Knowledge {
    bindings: HashMap<String, Binding>,
    /// The names set so far, to forget those that a branch sets.
    assigned: Vec<String>,
    /// The script block that first set each name.
    owners: HashMap<String, usize>,
    relied_on: HashSet<Fact>,
    revoked: HashSet<Fact>,
    /// The facts that were relied on and then changed, in this pass (`is_stale`) or an earlier one.
    disproved: HashSet<Fact>,
    is_stale: bool,
    /// How many loops and blocks are around the walk.
    level: usize,
    block: usize,
    blocks: usize,
    /// Variables set below this level are out of sight, as they are for a job or another computer.
    horizon: usize,
}

struct Binding {
    value: Value,
    level: usize,
}

/// How the code between brackets runs.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Region {
    /// At most once, in its place.
    Branch,
    Loop,
    /// At any time.
    Block,
    /// At any time, and perhaps in another session.
    Remote,
}

pub struct Outside {
    assigned: usize,
    level: usize,
    block: usize,
    horizon: usize,
}

impl Knowledge {
    /// What to start again with, if the walk leant on something that did not hold.
    pub fn for_another_pass(self) -> Option<Self> {
        let revoked = self.disproved.clone();
        self.is_stale.then(|| Self { revoked, disproved: self.disproved, ..Self::default() })
    }

    pub fn holds(&mut self, fact: Fact) -> bool {
        let holds = !self.revoked.contains(&fact) && !self.revoked.contains(&Fact::Anything);
        if holds && self.level > 0 {
            self.relied_on.insert(fact);
        }
        holds
    }

    /// The fact holds no longer.
    pub fn revoke(&mut self, fact: Fact) {
        self.change(fact.clone());
        self.revoked.insert(fact);
    }

    /// The fact has a new value, which the walk follows.
    pub fn change(&mut self, fact: Fact) {
        if self.relied_on.contains(&fact) && !self.revoked.contains(&fact) {
            self.revoked.insert(fact.clone());
            self.disproved.insert(fact);
            self.is_stale = true;
        }
    }

    pub fn is_straight(&self) -> bool {
        self.level == 0
    }

    pub fn get(&mut self, name: &str, from_afar: bool) -> Option<Value> {
        let Binding { value, level } =
            self.bindings.get(name).filter(|known| from_afar || known.level >= self.horizon)?;
        let (value, is_outer) = (value.clone(), *level < self.level);
        let fact = Fact::Variable(name.to_owned());
        let holds = if is_outer { self.holds(fact) } else { !self.revoked.contains(&fact) };
        let has_changed = matches!(value, Value::List(_) | Value::Table(_)) && !self.holds(Fact::Collections);
        (holds && self.holds(Fact::Variables)).then_some(if has_changed { Value::Local } else { value })
    }

    pub fn set(&mut self, name: &str, value: Value) {
        let fact = Fact::Variable(name.to_owned());
        if *self.owners.entry(name.to_owned()).or_insert(self.block) == self.block {
            self.change(fact);
        } else {
            self.revoke(fact);
        }
        self.assigned.push(name.to_owned());
        self.bindings.insert(name.to_owned(), Binding { value, level: self.level });
    }

    pub fn enter(&mut self, region: Region) -> Outside {
        let outside =
            Outside { assigned: self.assigned.len(), level: self.level, block: self.block, horizon: self.horizon };
        self.level += usize::from(region != Region::Branch);
        if matches!(region, Region::Block | Region::Remote) {
            self.blocks += 1;
            self.block = self.blocks;
        }
        if region == Region::Remote {
            self.horizon = self.level;
        }
        outside
    }

    pub fn leave(&mut self, outside: &Outside) {
        for name in self.assigned.drain(outside.assigned..) {
            self.bindings.remove(&name);
        }
        (self.level, self.block, self.horizon) = (outside.level, outside.block, outside.horizon);
    }
}
