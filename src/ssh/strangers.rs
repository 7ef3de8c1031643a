//! The connections that have not logged in, and which of them goes when there are too many.
//!
//! No address is ever refused or slowed, since a real caller may share it. A penalty only lets an address keep
//! fewer idle connections.

use std::cmp::Reverse;
use std::collections::{BTreeMap, HashMap};
use std::net::IpAddr;
use std::time::{Duration, Instant};

use super::socket::Switch;
use crate::quota::Limit;

/// Connections that may end without a login before their source has a penalty.
const FREE_FAILURES: u32 = 20;
/// A source's failures are forgotten once it has had none for this long.
const PENALTY_LASTS: Duration = Duration::from_secs(600);
/// Under a penalty, each slow connection counts as this many.
const PENALTY_WEIGHT: usize = 16;
const MAX_SOURCES_REMEMBERED: usize = 16_384;

#[derive(Default)]
pub(super) struct Strangers {
    by_source: HashMap<IpAddr, BTreeMap<u64, Switch>>,
    count: usize,
    /// How many, and when the last was.
    failures: HashMap<IpAddr, (u32, Instant)>,
}

impl Strangers {
    /// `number` rises with each connection.
    pub fn add(&mut self, source: IpAddr, number: u64, switch: Switch, limit: Limit) {
        self.by_source.entry(source).or_default().insert(number, switch);
        self.count += 1;
        if self.count > limit.value as usize {
            limit.reached();
            self.evict();
        }
    }

    /// The source with the most loses its oldest, sparing those that have shown a known key while it has others.
    pub fn evict(&mut self) {
        let counted = self.by_source.iter().filter_map(|(source, waiting)| {
            Some((waiting.len(), Reverse(*waiting.first_key_value()?.0), *source, waiting))
        });
        let Some((_, Reverse(oldest), source, waiting)) = counted.max_by_key(|(count, age, ..)| (*count, *age)) else {
            return;
        };
        let unknown = waiting.iter().find(|(_, switch)| !switch.has_known_key());
        self.cut(source, unknown.map_or(oldest, |(number, _)| *number));
    }

    /// This connection has turned out slow, as have all of its source's that are older. The oldest of too many go.
    pub fn note_slow(&mut self, source: IpAddr, number: u64, limit: Limit) {
        let Some(waiting) = self.by_source.get(&source) else { return };
        let slow = waiting.range(..=number).rev().filter(|(_, switch)| !switch.has_known_key());
        let kept = (limit.value as usize).div_ceil(self.weight(&source));
        for oldest in Vec::from_iter(slow.skip(kept).map(|(number, _)| *number)) {
            limit.reached();
            self.cut(source, oldest);
        }
    }

    pub fn note_failure(&mut self, source: IpAddr) {
        if self.failures.len() >= MAX_SOURCES_REMEMBERED {
            self.failures.clear();
        }
        let (count, last) = self.failures.entry(source).or_insert((0, Instant::now()));
        *count = if last.elapsed() < PENALTY_LASTS { count.saturating_add(1) } else { 1 };
        *last = Instant::now();
        if *count == FREE_FAILURES + 1 {
            tracing::warn!(%source, "logins keep failing, so this source may keep fewer idle connections");
        }
    }

    pub fn remove(&mut self, source: IpAddr, number: u64) -> Option<Switch> {
        let waiting = self.by_source.get_mut(&source)?;
        let switch = waiting.remove(&number)?;
        if waiting.is_empty() {
            self.by_source.remove(&source);
        }
        self.count -= 1;
        Some(switch)
    }

    fn cut(&mut self, source: IpAddr, number: u64) {
        if let Some(switch) = self.remove(source, number) {
            switch.cut();
        }
    }

    fn weight(&self, source: &IpAddr) -> usize {
        match self.failures.get(source) {
            Some((count, last)) if *count > FREE_FAILURES && last.elapsed() < PENALTY_LASTS => PENALTY_WEIGHT,
            _ => 1,
        }
    }
}

#[cfg(test)]
mod tests {
    use futures_util::FutureExt;

    use super::*;

    const LIMIT: Limit = Limit { key: "logins", value: 64, what: "" };
    const HERE: [u8; 4] = [192, 0, 2, 1];
    const THERE: [u8; 4] = [192, 0, 2, 2];

    fn arrive(strangers: &mut Strangers, source: [u8; 4], numbers: std::ops::Range<u64>) -> Vec<Switch> {
        let add = |number| {
            let switch = Switch::default();
            strangers.add(source.into(), number, switch.clone(), LIMIT);
            switch
        };
        numbers.map(add).collect()
    }

    /// Those that are cut must be the oldest.
    fn cut_of(switches: &[Switch]) -> usize {
        let cut = Vec::from_iter(switches.iter().map(|switch| switch.closed().now_or_never().is_some()));
        assert!(cut.iter().rev().is_sorted());
        cut.iter().filter(|cut| **cut).count()
    }

    #[test]
    fn a_flood_costs_only_its_own_source_and_there_no_connection_that_has_shown_a_known_key() {
        let mut strangers = Strangers::default();
        let (elsewhere, beside) = (arrive(&mut strangers, HERE, 0..1), arrive(&mut strangers, THERE, 1..2));
        beside.iter().for_each(Switch::note_known_key);
        let flood = arrive(&mut strangers, THERE, 2..202);
        assert_eq!([elsewhere, beside, flood].map(|switches| cut_of(&switches)), [0, 0, 138]);
    }

    #[test]
    fn a_source_that_keeps_failing_keeps_fewer_slow_connections_and_loses_no_fresh_one() {
        let mut strangers = Strangers::default();
        (0..=FREE_FAILURES).for_each(|_| strangers.note_failure(THERE.into()));
        let (failing, busy) = (arrive(&mut strangers, THERE, 0..24), arrive(&mut strangers, HERE, 30..70));
        assert_eq!([cut_of(&failing), cut_of(&busy)], [0, 0]);
        (0..20).for_each(|number| strangers.note_slow(THERE.into(), number, LIMIT));
        (30..70).for_each(|number| strangers.note_slow(HERE.into(), number, LIMIT));
        assert_eq!([cut_of(&failing), cut_of(&busy)], [16, 0]);
    }
}
