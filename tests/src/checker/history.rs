//! What the workers saw, on one monotonic clock, and the rules that it must obey.

use std::{collections::HashMap, ops::Range};

use dlock_core::records::{Progress, RecordInfo};
use rustix::time::{ClockId, clock_gettime};
use serde::{Deserialize, Serialize};

pub const PERMITS: u32 = 3;

/// Microseconds on a clock that all processes of this machine share.
pub fn now() -> u64 {
    let time = clock_gettime(ClockId::Monotonic);
    time.tv_sec as u64 * 1_000_000 + time.tv_nsec as u64 / 1000
}

#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub enum Role {
    Exclusive,
    Reader,
    Permit,
}

/// A guard said that it was valid at `until`, and so had been since `from`.
#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
pub struct Hold {
    pub process: u32,
    pub role: Role,
    pub token: u64,
    pub from: u64,
    pub until: u64,
}

#[derive(Debug, Serialize, Deserialize)]
pub enum Event {
    /// A long hold is reported again as it goes on, in case its process is killed.
    Held(String, Hold),
    /// The handler of an idempotency key ran in this process. Its claim was made between the two times.
    Ran(String, u32, Range<u64>),
    /// The ledger refused a guard that was still valid afterwards.
    Fenced(String, u64),
    /// An error that no fault explains.
    Failed(String),
    /// All its tasks have ended, and its `Locker` has shut down.
    Idle,
}

#[derive(Default)]
pub struct History {
    /// By key, then by process and start.
    holds: HashMap<String, HashMap<(u32, u64, u64), Hold>>,
    runs: HashMap<String, Vec<(u32, Range<u64>)>>,
    latest_grant: HashMap<String, u64>,
    latest_grant_of_process: HashMap<u32, u64>,
    latest_run: u64,
    /// When the store was made to lose data, which takes its idempotency records along.
    pub data_losses: Vec<Range<u64>>,
    /// When each process was killed, which takes its memory of those records along.
    pub deaths: HashMap<u32, u64>,
    pub violations: Vec<String>,
    pub idle_workers: usize,
}

impl History {
    pub fn record(&mut self, event: Event) {
        match event {
            Event::Held(key, hold) => {
                let latest = self.latest_grant.entry(key.clone()).or_default();
                *latest = hold.from.max(*latest);
                let latest = self.latest_grant_of_process.entry(hold.process).or_default();
                *latest = hold.from.max(*latest);
                self.holds.entry(key).or_default().insert((hold.process, hold.from, hold.token), hold);
            }
            Event::Ran(key, process, span) => {
                self.latest_run = self.latest_run.max(span.start);
                self.runs.entry(key).or_default().push((process, span));
            }
            Event::Fenced(key, token) => {
                self.violations.push(format!("token fell: {key} refused the valid {token}"))
            }
            Event::Failed(error) => self.violations.push(format!("unexpected error: {error}")),
            Event::Idle => self.idle_workers += 1,
        }
    }

    pub fn grants(&self) -> usize {
        self.holds.values().map(HashMap::len).sum()
    }

    pub fn runs(&self) -> usize {
        self.runs.values().map(Vec::len).sum()
    }

    pub fn was_granted_after(&self, key: &str, moment: u64) -> bool {
        self.latest_grant.get(key).is_some_and(|latest| *latest > moment)
    }

    pub fn first_grant_after(&self, key: &str, moment: u64) -> Option<u64> {
        self.holds.get(key)?.values().map(|hold| hold.from).filter(|from| *from > moment).min()
    }

    /// The process whose guard of this key was valid at some time after `moment`.
    pub fn holder_after(&self, key: &str, moment: u64) -> Option<u32> {
        self.holds.get(key)?.values().find(|hold| hold.until > moment).map(|hold| hold.process)
    }

    /// Whether each of these processes has had a lock since, and a keyed request has run if any ever did.
    pub fn all_worked_after(&self, mut processes: impl Iterator<Item = u32>, moment: u64) -> bool {
        processes.all(|id| self.latest_grant_of_process.get(&id).is_some_and(|latest| *latest > moment))
            && (self.runs.is_empty() || self.latest_run > moment)
    }

    /// The keys that are not free though no handler ran, and whose runner lived to free them.
    pub fn wedged(&self, records: &[RecordInfo]) -> Vec<String> {
        let origins = records
            .iter()
            .filter(|record| record.progress != Progress::Done)
            .flat_map(|record| &record.origin);
        origins
            .filter(|origin| {
                !self.runs.contains_key(&origin.key) && !self.deaths.contains_key(&origin.runner.process)
            })
            .map(|origin| format!("wedged: {origin:?}"))
            .collect()
    }

    /// Every broken promise so far.
    pub fn check(&self) -> Vec<String> {
        let mut found = self.violations.clone();
        for (key, holds) in &self.holds {
            let mut holds: Vec<_> = holds.values().copied().collect();
            holds.sort_unstable_by_key(|hold| hold.from);
            found.extend(
                overlap(&holds)
                    .into_iter()
                    .chain(fallen_token(&holds))
                    .map(|what| format!("{what} on {key}")),
            );
        }
        for (key, runs) in &self.runs {
            let mut runs = runs.clone();
            runs.sort_unstable_by_key(|(_, run)| run.start);
            // A record is gone only once both the store and the process that made it have lost it.
            let is_excused = |pair: &[(u32, Range<u64>)]| {
                let ((runner, first), end) = (&pair[0], pair[0].1.end.max(pair[1].1.end));
                self.deaths.get(runner).is_some_and(|death| *death < end)
                    && self.data_losses.iter().any(|loss| first.start < loss.end && loss.start < end)
            };
            found.extend(
                runs.windows(2)
                    .find(|pair| !is_excused(pair))
                    .map(|pair| format!("second run: {key} {pair:?}")),
            );
        }
        found
    }
}

/// `holds` are in the order of their starts.
fn overlap(holds: &[Hold]) -> Option<String> {
    let mut inside: Vec<Hold> = Vec::new();
    for hold in holds {
        inside.retain(|earlier| earlier.until > hold.from);
        let room = match hold.role {
            Role::Exclusive => 1,
            Role::Reader => usize::MAX,
            Role::Permit => PERMITS as usize,
        };
        if inside.len() >= room || inside.iter().any(|earlier| earlier.role != hold.role) {
            return Some(format!("overlap: {hold:?} beside {inside:?}"));
        }
        inside.push(*hold);
    }
    None
}

/// Holders that share a key may report in any order among themselves.
fn fallen_token(holds: &[Hold]) -> Option<String> {
    let (mut highest, mut last_exclusive) = (0, 0);
    for hold in holds {
        let must_exceed = if hold.role == Role::Exclusive { highest } else { last_exclusive };
        if hold.token <= must_exceed {
            return Some(format!("token fell: {hold:?} after {must_exceed}"));
        }
        highest = highest.max(hold.token);
        if hold.role == Role::Exclusive {
            last_exclusive = hold.token;
        }
    }
    None
}
