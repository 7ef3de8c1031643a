//! What each caller has in use, over all of its connections, against `[limits]`.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use tokio::sync::Semaphore;

use super::Gate;
use crate::directory::{Caller, Limits};
use crate::quota::{Gauge, Limit, Reached, Share};
use crate::ssh::refusal::Refusal;
use crate::ssh::server::Room;

/// A caller may send this much of its `request_rate` at once.
const BURST: Duration = Duration::from_secs(5);
const DAY: Duration = Duration::from_hours(24);
/// A flood of refusals is not to become a flood in the log.
const WARN_EVERY: Duration = Duration::from_secs(10);

/// By identity, since a name that was given up can be taken by another client.
#[derive(Default)]
pub(super) struct Usages(Mutex<HashMap<String, Arc<Usage>>>);

pub struct Usage {
    pub caller: String,
    pub connections: Gauge,
    pub channels: Gauge,
    pub requests: Gauge,
    pub held: Gauge,
    /// Turns to have a request decided. One processor is always left to the other callers.
    turns: Semaphore,
    /// When the requests so far will have been paid for, at the allowed rate.
    paid_up: Mutex<Instant>,
    /// When the day began, and the bytes recorded in it.
    recorded: Mutex<(Instant, i64)>,
    warned: Mutex<Option<Instant>>,
}

impl Gate {
    pub fn usage_of(&self, caller: &Caller) -> Arc<Usage> {
        let mut usages = self.usages.0.lock();
        if let Some(usage) = usages.get(&caller.identity) {
            return usage.clone();
        }
        let directory = self.directory();
        usages.retain(|identity, usage| directory.caller(&usage.caller).is_some_and(|now| now.identity == *identity));
        usages.entry(caller.identity.clone()).or_insert_with(|| Arc::new(Usage::new(&caller.name))).clone()
    }

    pub fn usages(&self) -> Vec<Arc<Usage>> {
        self.usages.0.lock().values().cloned().collect()
    }

    pub fn limits(&self) -> Limits {
        self.directory().limits
    }
}

impl Usage {
    pub(crate) fn new(caller: &str) -> Usage {
        let processors = std::thread::available_parallelism().map_or(1, usize::from);
        Usage {
            caller: caller.to_owned(),
            connections: Gauge::default(),
            channels: Gauge::default(),
            requests: Gauge::default(),
            held: Gauge::default(),
            turns: Semaphore::new(processors.max(2) - 1),
            paid_up: Mutex::new(Instant::now()),
            recorded: Mutex::new((Instant::now(), 0)),
            warned: Mutex::default(),
        }
    }

    /// Counts a connection or a jump.
    pub fn connect(&self, limits: &Limits) -> Result<Share, Refusal> {
        self.connections.take(limits.connections()).map_err(|reached| self.refuse(&reached))
    }

    /// Counts a channel, and the request that it is opened for.
    pub fn open_channel(&self, limits: &Limits) -> Result<Room, Refusal> {
        self.pace(limits)?;
        let place = self.channels.take(limits.channels()).map_err(|reached| self.refuse(&reached))?;
        Ok(Room { place, held: self.held.bytes(limits.held_mib()) })
    }

    /// Counts a request against the rate.
    pub fn pace(&self, limits: &Limits) -> Result<(), Refusal> {
        self.pace_at(limits.request_rate(), Instant::now()).map_err(|reached| self.refuse(&reached))
    }

    /// Counts bytes of terminal recordings, and says whether today's are still within the limit.
    pub fn record(&self, bytes: usize, limit: Limit) -> Result<(), Reached> {
        let mut recorded = self.recorded.lock();
        if recorded.0.elapsed() >= DAY {
            *recorded = (Instant::now(), 0);
        }
        recorded.1 += bytes as i64;
        if recorded.1 > limit.bytes() { Err(limit.reached()) } else { Ok(()) }
    }

    pub(super) async fn in_turn<T>(&self, work: impl Future<Output = T>) -> T {
        let _turn = self.turns.acquire().await;
        let done = work.await;
        // Otherwise a flood would hand its turn on within one thread, which would never look at its sockets.
        tokio::task::yield_now().await;
        done
    }

    pub(super) fn refuse(&self, reached: &Reached) -> Refusal {
        let mut warned = self.warned.lock();
        if warned.is_none_or(|at| at.elapsed() >= WARN_EVERY) {
            *warned = Some(Instant::now());
            tracing::warn!(caller = self.caller, told = %reached, "a caller is being refused at a limit");
        }
        Refusal::unavailable(reached.to_string()).then("Nothing ran. Do less at once, and send it again.")
    }

    fn pace_at(&self, rate: Limit, now: Instant) -> Result<(), Reached> {
        let mut paid_up = self.paid_up.lock();
        let with_this = now.max(*paid_up) + Duration::from_secs(1) / rate.value;
        if with_this > now + BURST {
            return Err(rate.reached());
        }
        *paid_up = with_this;
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_burst_passes_and_then_only_the_rate_does() {
        let (usage, start) = (Usage::new("claude"), Instant::now());
        let rate = Limit { value: 10, ..Limits::default().request_rate() };
        let passing = |after| (0..1000).filter(|_| usage.pace_at(rate, start + after).is_ok()).count();
        assert_eq!([0, 1, 3, 3600].map(Duration::from_secs).map(passing), [50, 10, 20, 50]);
    }
}
