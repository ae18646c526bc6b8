//! The one task that keeps all leases of a `Locker` alive, locks and idempotency claims alike.

use std::{collections::BTreeSet, future::pending, sync::Arc, time::Duration};

use futures_util::{StreamExt, future::BoxFuture, stream::FuturesUnordered};
use parking_lot::Mutex;
use rustc_hash::FxHashMap;
use tokio::{
    sync::{Notify, watch},
    time::Instant,
};

use crate::backend::{Owner, until};

/// Bounds the memory that renewals in flight take.
const MAX_IN_FLIGHT: usize = 8192;

/// The longest that the driver stays without a lease, once it has noticed.
const IDLE: Duration = Duration::from_secs(1);

/// The pause before a failed renewal is tried again.
pub(crate) fn retry_pause(lease: Duration) -> Duration {
    (lease / 20).min(Duration::from_millis(200))
}

/// Something that needs a visit from time to time.
pub(crate) trait Renewable: Send + Sync {
    /// Does what is due, and says when to come again. Visits to one lease never overlap.
    fn tend(self: Arc<Self>) -> BoxFuture<'static, Option<Instant>>;
}

pub(crate) struct Renewer {
    schedule: Mutex<Schedule>,
    wake: Notify,
    doubts: Option<watch::Receiver<()>>,
}

#[derive(Default)]
struct Schedule {
    leases: FxHashMap<Owner, Entry>,
    by_time: BTreeSet<(Instant, Owner)>,
    running: bool,
    /// When the driver will look next without being woken.
    alarm: Option<Instant>,
}

struct Entry {
    lease: Arc<dyn Renewable>,
    visit: Visit,
}

#[derive(Clone, Copy)]
enum Visit {
    At(Instant),
    UnderWay { again: bool },
}

impl Renewer {
    pub(crate) fn new(doubts: Option<watch::Receiver<()>>) -> Arc<Self> {
        Arc::new(Self { schedule: Mutex::default(), wake: Notify::new(), doubts })
    }

    /// The driver starts with the first lease and ends when its alarm finds none, so an idle `Locker` has
    /// no task and can move between runtimes.
    pub(crate) fn add(self: &Arc<Self>, owner: Owner, lease: Arc<dyn Renewable>, at: Instant) {
        let mut schedule = self.schedule.lock();
        schedule.leases.insert(owner, Entry { lease, visit: Visit::At(at) });
        schedule.by_time.insert((at, owner));
        if !schedule.running {
            (schedule.running, schedule.alarm) = (true, Some(at));
            drop(schedule);
            let mut doubts = self.doubts.clone();
            doubts.iter_mut().for_each(watch::Receiver::mark_unchanged);
            tokio::spawn(Driver { renewer: self.clone(), ended: false }.run(doubts));
        } else if schedule.alarm.is_none_or(|alarm| at < alarm) {
            schedule.alarm = Some(at);
            self.wake.notify_one();
        }
    }

    pub(crate) fn remove(&self, owner: Owner) {
        let mut schedule = self.schedule.lock();
        let entry = schedule.leases.remove(&owner);
        if let Some(Entry { visit: Visit::At(at), .. }) = entry {
            schedule.by_time.remove(&(at, owner));
        }
    }

    /// Brings the next visit forward to now.
    pub(crate) fn hasten(&self, owner: Owner) {
        self.schedule.lock().hasten(owner, Instant::now());
        self.wake.notify_one();
    }
}

impl Schedule {
    fn hasten(&mut self, owner: Owner, now: Instant) {
        let Some(entry) = self.leases.get_mut(&owner) else { return };
        match &mut entry.visit {
            Visit::UnderWay { again } => *again = true,
            Visit::At(at) => {
                self.by_time.remove(&(*at, owner));
                *at = now.min(*at);
                self.by_time.insert((*at, owner));
            }
        }
    }

    fn hasten_all(&mut self) {
        let now = Instant::now();
        for owner in self.leases.keys().copied().collect::<Vec<_>>() {
            self.hasten(owner, now);
        }
    }

    fn take_due(&mut self, now: Instant) -> Option<(Owner, Arc<dyn Renewable>)> {
        let &(_, owner) = self.by_time.first().filter(|(at, _)| *at <= now)?;
        self.by_time.pop_first();
        let entry = self.leases.get_mut(&owner)?;
        entry.visit = Visit::UnderWay { again: false };
        Some((owner, entry.lease.clone()))
    }

    fn visited(&mut self, owner: Owner, next: Option<Instant>) {
        let Some(entry) = self.leases.get_mut(&owner) else { return };
        let Some(next) = next else {
            self.leases.remove(&owner);
            return;
        };
        let at = if matches!(entry.visit, Visit::UnderWay { again: true }) { Instant::now() } else { next };
        entry.visit = Visit::At(at);
        self.by_time.insert((at, owner));
    }
}

struct Driver {
    renewer: Arc<Renewer>,
    ended: bool,
}

impl Driver {
    async fn run(mut self, mut doubts: Option<watch::Receiver<()>>) {
        let mut visits = FuturesUnordered::new();
        loop {
            let alarm = {
                let mut schedule = self.renewer.schedule.lock();
                let now = Instant::now();
                // Ending at once would cost a single caller a new task for every lock.
                let last_alarm =
                    schedule.alarm.filter(|alarm| *alarm > now).map(|alarm| alarm.min(now + IDLE));
                if schedule.leases.is_empty() && visits.is_empty() && last_alarm.is_none() {
                    *schedule = Schedule::default();
                    self.ended = true;
                    return;
                }
                while visits.len() < MAX_IN_FLIGHT
                    && let Some((owner, lease)) = schedule.take_due(now)
                {
                    visits.push(async move { (owner, lease.tend().await) });
                }
                schedule.alarm = schedule.by_time.first().map(|&(at, _)| at).or(last_alarm);
                schedule.alarm.filter(|_| visits.len() < MAX_IN_FLIGHT)
            };
            tokio::select! {
                Some((owner, next)) = visits.next() => self.renewer.schedule.lock().visited(owner, next),
                () = doubt(&mut doubts) => self.renewer.schedule.lock().hasten_all(),
                _ = until(alarm, self.renewer.wake.notified()) => {}
            }
        }
    }
}

/// A driver that dies with its runtime leaves its work to the next one.
impl Drop for Driver {
    fn drop(&mut self) {
        if self.ended {
            return;
        }
        let mut schedule = self.renewer.schedule.lock();
        schedule.running = false;
        let cut_short =
            schedule.leases.iter().filter(|(_, entry)| matches!(entry.visit, Visit::UnderWay { .. }));
        for owner in cut_short.map(|(owner, _)| *owner).collect::<Vec<_>>() {
            schedule.visited(owner, Some(Instant::now()));
        }
    }
}

async fn doubt(doubts: &mut Option<watch::Receiver<()>>) {
    if let Some(doubts) = doubts
        && doubts.changed().await.is_ok()
    {
        return;
    }
    pending().await
}
