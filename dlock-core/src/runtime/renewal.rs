//! The one task that keeps all leases of a `Locker` alive, locks and idempotency claims alike.
//!
//! It runs on the `Locker`'s own thread, unless a test has paused its caller's clock.

use std::{
    future::pending,
    sync::{Arc, Weak},
    time::Duration,
};

use futures_util::{StreamExt, future::BoxFuture, stream::FuturesUnordered};
use parking_lot::Mutex;
use tokio::{
    runtime::{self, Handle, RuntimeFlavor},
    sync::{Notify, watch},
    task::JoinHandle,
    time::{Instant, sleep_until},
};
use tokio_util::task::AbortOnDropHandle;

use super::{OwnRuntime, own_runtime::clock_is_real, schedule::Schedule};
use crate::backend::{Owner, until};

/// Bounds the memory that renewals in flight take.
const MAX_IN_FLIGHT: usize = 8192;

/// The longest that the driver stays without a lease, once it has noticed.
const IDLE: Duration = Duration::from_secs(1);

/// Shorter than a third of the shortest lease.
const LOOK_FOR_A_PAUSE: Duration = Duration::from_millis(20);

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
    state: Mutex<State>,
    /// Weak, so that the driver does not keep its own thread alive.
    own: Weak<OwnRuntime>,
    doubts: Option<watch::Receiver<()>>,
}

#[derive(Default)]
struct State {
    schedule: Schedule,
    driver: Option<Driver>,
    /// When the driver will look next without being woken.
    alarm: Option<Instant>,
    /// With the time at which it will look.
    clock_watcher: Option<(AbortOnDropHandle<()>, Instant)>,
}

struct Driver {
    runtime: runtime::Id,
    is_on_own_thread: bool,
    wake: Arc<Notify>,
    task: JoinHandle<()>,
}

impl Renewer {
    pub(crate) fn new(own: &Arc<OwnRuntime>, doubts: Option<watch::Receiver<()>>) -> Arc<Self> {
        Arc::new(Self { state: Mutex::default(), own: Arc::downgrade(own), doubts })
    }

    pub(crate) fn add(self: &Arc<Self>, owner: Owner, lease: Arc<dyn Renewable>, at: Instant) {
        let caller = Handle::current();
        // Only a runtime of one thread can pause its clock, so the others are spared the look at it.
        let is_multi_thread = caller.runtime_flavor() == RuntimeFlavor::MultiThread;
        let mut state = self.state.lock();
        state.schedule.add(owner, lease, at);
        if is_multi_thread
            && state.driver.as_ref().is_some_and(|it| it.is_on_own_thread && !it.task.is_finished())
        {
            return state.wake_by(at);
        }
        let Some(background) = self.own.upgrade().map(|own| own.background()) else { return };
        self.drive_on(&background, &mut state);
        state.wake_by(at);
        let can_be_paused = !is_multi_thread && caller.id() != background.id();
        if can_be_paused
            && state.clock_watcher.as_ref().is_none_or(|(task, due)| *due > at || task.is_finished())
        {
            state.clock_watcher = Some(self.watch_clock(&caller, at));
        }
    }

    pub(crate) fn hasten_all(&self) {
        let mut state = self.state.lock();
        state.schedule.hasten_all();
        state.wake_by(Instant::now());
    }

    pub(crate) fn remove(&self, owner: Owner) {
        // Dropped once the state is unlocked.
        let _lease = self.state.lock().schedule.remove(owner);
    }

    /// Brings the next visit forward, if it is due after `latest`.
    pub(crate) fn hasten(&self, owner: Owner, latest: Instant) {
        let mut state = self.state.lock();
        state.schedule.hasten(owner, latest);
        state.wake_by(latest);
    }

    /// The driver starts with the first lease, and ends when its alarm finds none.
    fn drive_on(self: &Arc<Self>, runtime: &Handle, state: &mut State) {
        if state.driver.as_ref().is_some_and(|it| it.runtime == runtime.id() && !it.task.is_finished()) {
            return;
        }
        if let Some(earlier) = state.driver.take() {
            earlier.task.abort();
            state.schedule.abandon_visits();
        }
        let (wake, mut doubts) = (Arc::new(Notify::new()), self.doubts.clone());
        doubts.iter_mut().for_each(watch::Receiver::mark_unchanged);
        let task = runtime.spawn(self.clone().drive(wake.clone(), doubts));
        let is_on_own_thread = self.own.upgrade().is_some_and(|own| own.is(runtime));
        (state.driver, state.alarm) =
            (Some(Driver { runtime: runtime.id(), is_on_own_thread, wake, task }), None);
    }

    async fn drive(self: Arc<Self>, wake: Arc<Notify>, mut doubts: Option<watch::Receiver<()>>) {
        let mut visits = FuturesUnordered::new();
        loop {
            let alarm = {
                let (mut state, now) = (self.state.lock(), Instant::now());
                if !state.driver.as_ref().is_some_and(|driver| Arc::ptr_eq(&driver.wake, &wake)) {
                    return;
                }
                // Ending at once would cost a single caller a new task for every lock.
                let last_alarm = state.alarm.filter(|alarm| *alarm > now).map(|alarm| alarm.min(now + IDLE));
                if state.schedule.is_empty() && visits.is_empty() && last_alarm.is_none() {
                    (state.schedule, state.driver) = Default::default();
                    return;
                }
                while visits.len() < MAX_IN_FLIGHT
                    && let Some((owner, lease)) = state.schedule.take_due(now)
                {
                    visits.push(async move { (owner, lease.tend().await) });
                }
                state.alarm = state.schedule.next_visit().or(last_alarm);
                state.alarm.filter(|_| visits.len() < MAX_IN_FLIGHT)
            };
            tokio::select! {
                Some((owner, next)) = visits.next() => match next {
                    Some(next) => self.state.lock().schedule.visited(owner, next),
                    None => self.remove(owner),
                },
                () = doubt(&mut doubts) => self.state.lock().schedule.hasten_all(),
                _ = until(alarm, wake.notified()) => {}
            }
        }
    }

    /// Moves the driver to `runtime` if its clock is paused while leases are held.
    fn watch_clock(self: &Arc<Self>, runtime: &Handle, due: Instant) -> (AbortOnDropHandle<()>, Instant) {
        let renewer = self.clone();
        let look = async move {
            sleep_until(due).await;
            let (mut state, runtime) = (renewer.state.lock(), Handle::current());
            if state.schedule.is_empty() {
                return;
            }
            if clock_is_real() {
                let next = state.schedule.next_visit().unwrap_or(due).max(Instant::now() + LOOK_FOR_A_PAUSE);
                state.clock_watcher = Some(renewer.watch_clock(&runtime, next));
            } else {
                renewer.drive_on(&runtime, &mut state);
            }
        };
        (AbortOnDropHandle::new(runtime.spawn(look)), due)
    }
}

impl State {
    fn wake_by(&mut self, at: Instant) {
        if self.alarm.is_none_or(|alarm| at < alarm) {
            self.alarm = Some(at);
            self.driver.iter().for_each(|driver| driver.wake.notify_one());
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
