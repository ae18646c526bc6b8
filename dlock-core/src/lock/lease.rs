//! The life of one granted lock: how long it is trusted, its renewal, and its end.

use std::{sync::Arc, time::Duration};

use futures_util::future::BoxFuture;
use parking_lot::Mutex;
use tokio::{
    sync::Notify,
    time::{Instant, timeout, timeout_at},
};
use tokio_util::task::task_tracker::TaskTrackerToken;

use super::{Locker, cleanup::Cleanup, retained::Guards, turns::Turn, write_back::WriteBack};
use crate::{
    LockError,
    backend::{Grant, Owner, Request, count_failure, until},
    runtime::{
        renewal::{Renewable, retry_pause},
        telemetry,
    },
};

/// The part of a lease that is trusted. The rest covers clock drift, and the time to tell the holder.
fn trusted(lease: Duration) -> Duration {
    (lease - lease / 20).saturating_sub(Duration::from_millis(2))
}

pub(crate) struct Lease {
    pub(crate) locker: Locker,
    /// Its name in the schedule of renewals. The holders of one turn share a request.
    id: Owner,
    pub(crate) request: Arc<Request>,
    pub(crate) token: u64,
    pub(super) guards: Mutex<Guards>,
    since: Instant,
    state: Mutex<State>,
    changed: Notify,
}

struct State {
    phase: Phase,
    /// Until then the store is sure to keep the lock.
    kept_until: Instant,
    /// When the last grant or renewal that counted was sent.
    renewed: Instant,
    /// Where `max_hold` ends trust, whatever the store would do.
    limit: Option<Instant>,
    /// Once the guard is gone, when work that it left behind must stop. `None` after a plain release.
    leftovers_until: Option<Instant>,
    /// Whether a revoked lock stays taken while its guard lives.
    is_kept_after_loss: bool,
    /// Cleared by whoever takes on the release.
    is_to_release: bool,
    /// The rest of the turn that it is part of.
    turn: Option<Box<Turn>>,
    write_back: WriteBack,
    /// Whether the store will end the lock on time, with no release.
    ends_by_itself: bool,
}

enum Phase {
    /// The guard is alive and, if the time allows, trusted.
    Guarded,
    /// The guard is gone, but the lock stays taken. `shutdown` waits until the store knows.
    Lingering { until: Instant, unconfirmed: Option<TaskTrackerToken> },
    /// No longer trusted or renewed. It is released when its lease ends.
    RunningOut,
}

impl State {
    fn trusted_until(&self) -> Option<Instant> {
        let until = self.limit.map_or(self.kept_until, |limit| limit.min(self.kept_until));
        (matches!(self.phase, Phase::Guarded) && Instant::now() < until).then_some(until)
    }
}

impl Lease {
    pub(crate) fn start(
        locker: &Locker,
        id: Owner,
        request: Arc<Request>,
        grant: Grant,
        turn: Option<Box<Turn>>,
        max_hold: Option<Duration>,
    ) -> Arc<Self> {
        let since = Instant::now();
        let limit = max_hold.and_then(|longest| since.checked_add(longest));
        let kept_until = grant.sent + trusted(grant.lease);
        let state = Mutex::new(State {
            phase: Phase::Guarded,
            kept_until,
            renewed: grant.sent,
            limit,
            leftovers_until: None,
            is_kept_after_loss: false,
            is_to_release: true,
            turn,
            ends_by_itself: false,
            write_back: WriteBack::new(grant.sent),
        });
        let lease = Arc::new(Self {
            locker: locker.for_a_lease(),
            id,
            request,
            token: grant.token,
            guards: Mutex::new(Guards::one()),
            since,
            state,
            changed: Notify::new(),
        });
        let renew_at = grant.sent + grant.lease / 3;
        locker.renewer().add(id, lease.clone(), limit.map_or(renew_at, |at| at.min(renew_at)));
        telemetry::hold_began();
        lease
    }

    /// For a lease that was started without `max_hold`.
    pub(crate) fn limit_to(&self, longest: Duration) {
        self.state.lock().limit = Instant::now().checked_add(longest);
        self.locker.renewer().hasten(self.id, Instant::now());
    }

    pub(crate) fn is_lost(&self) -> bool {
        self.state.lock().trusted_until().is_none()
    }

    pub(crate) fn trusted_for(&self) -> Duration {
        self.state.lock().trusted_until().map_or(Duration::ZERO, |until| until - Instant::now())
    }

    pub(crate) fn keep_after_loss(&self) {
        self.state.lock().is_kept_after_loss = true;
    }

    /// Runs on its own timer, so it resolves on time even while a renewal hangs.
    pub(crate) async fn lost(&self) {
        loop {
            let changed = self.changed.notified();
            let Some(until) = self.state.lock().trusted_until() else { return };
            _ = timeout_at(until, changed).await;
        }
    }

    /// When locked calls made under this lease must stop, should they be detached and outlive it.
    pub(crate) fn covers_until(&self) -> Option<Instant> {
        let mut state = self.state.lock();
        self.notice_lapse(&mut state);
        if matches!(state.phase, Phase::Guarded) {
            state.trusted_until().or(Some(self.since))
        } else {
            state.leftovers_until
        }
    }

    pub(crate) async fn uncovered(&self) {
        loop {
            let changed = self.changed.notified();
            let limit = self.covers_until();
            if limit.is_some_and(|limit| limit <= Instant::now()) {
                return;
            }
            until(limit, changed).await;
        }
    }

    /// Waits for the store to let go of the lock, or to keep it until `keep_until`.
    pub(crate) fn release(&self, keep_until: Option<Instant>) -> impl Future<Output = Result<(), LockError>> {
        let releasing = self.end(keep_until).map(Cleanup::run);
        async {
            match releasing {
                Some(releasing) => releasing.await,
                None if self.is_kept() => Ok(()),
                // Boxed, to keep the future of the common case small.
                None => Box::pin(timeout(self.request.timeout, self.kept()))
                    .await
                    .map_err(|_| LockError::no_answer()),
            }
        }
    }

    fn is_kept(&self) -> bool {
        !matches!(self.state.lock().phase, Phase::Lingering { unconfirmed: Some(_), .. })
    }

    async fn kept(&self) {
        loop {
            let changed = self.changed.notified();
            if self.is_kept() {
                return;
            }
            changed.await;
        }
    }

    /// Ends trust, and hands over the release if it is due now rather than at `keep_until`.
    pub(crate) fn end(&self, keep_until: Option<Instant>) -> Option<Cleanup<'_>> {
        let mut state = self.state.lock();
        self.notice_lapse(&mut state);
        let turn = state.turn.take().filter(|_| matches!(state.phase, Phase::Guarded));
        let Some(until) = keep_until.filter(|until| *until > Instant::now() && state.is_to_release) else {
            self.enter(&mut state, Phase::RunningOut);
            let is_to_release = std::mem::take(&mut state.is_to_release);
            drop(state);
            self.locker.renewer().remove(self.id);
            let cleanup = is_to_release.then(|| Cleanup::new(&self.locker, &self.request))?;
            return match turn {
                Some(turn) => turn.pass_on(&self.locker, cleanup),
                None => Some(cleanup),
            };
        };
        let unconfirmed = (state.kept_until < until).then(|| self.locker.tasks().token());
        let next_visit = if unconfirmed.is_some() { Instant::now() } else { until };
        self.enter(&mut state, Phase::Lingering { until, unconfirmed });
        drop(state);
        self.locker.renewer().hasten(self.id, next_visit);
        None
    }

    pub(crate) fn run_out(&self, keep_until: Option<Instant>) {
        let mut state = self.state.lock();
        state.leftovers_until = state.leftovers_until.or(state.trusted_until());
        self.count_on_whole_lease(&mut state);
        let kept_until = state.kept_until;
        drop(state);
        drop(self.end(keep_until.max(Some(kept_until))));
    }

    /// A store that may lose data vouches for less of a long lease than it keeps. Once no guard trusts the
    /// lock, that is no reason to let go of it sooner.
    fn count_on_whole_lease(&self, state: &mut State) {
        if self.locker.losses().is_some() && Instant::now() < state.kept_until {
            state.kept_until = state.kept_until.max(state.renewed + trusted(self.request.lease));
        }
    }

    fn enter(&self, state: &mut State, phase: Phase) {
        if matches!(state.phase, Phase::Guarded) {
            telemetry::hold_ended(self.since.elapsed());
        }
        state.phase = phase;
        self.changed.notify_waiters();
    }

    fn lose(&self, state: &mut State, reason: &'static str) {
        telemetry::lost(&self.request.key, reason);
        state.leftovers_until = Some(self.since);
        self.enter(state, Phase::RunningOut);
    }

    fn notice_lapse(&self, state: &mut State) {
        if matches!(state.phase, Phase::Guarded) && state.trusted_until().is_none() {
            let reason = if Instant::now() < state.kept_until { "max-hold" } else { "expired" };
            self.lose(state, reason);
            self.count_on_whole_lease(state);
            if state.is_kept_after_loss {
                // The margin is the work's time to stop, so no release may cut it short.
                state.kept_until = state.kept_until.max(state.renewed + self.request.lease);
            }
        }
    }

    fn next_step(&self) -> Step {
        let mut state = self.state.lock();
        self.notice_lapse(&mut state);
        let (now, kept_until) = (Instant::now(), state.kept_until);
        let (lease, may_be_missing) = (self.request.lease, state.write_back.is_due(self.locker.losses()));
        match &mut state.phase {
            Phase::Guarded => Step::Renew { lease, by: state.trusted_until().unwrap_or(now) },
            Phase::Lingering { until, unconfirmed }
                if now < *until && (may_be_missing || kept_until <= now) =>
            {
                // A store that has been away for a lease must not hold up `shutdown`.
                if unconfirmed.take_if(|_| kept_until <= now).is_some() {
                    self.changed.notify_waiters();
                }
                Step::Restore(*until)
            }
            Phase::Lingering { until, .. } if now < kept_until && kept_until < *until => {
                Step::Keep { time: *until - now, by: kept_until }
            }
            Phase::Lingering { until, unconfirmed } if now < kept_until.min(*until) => {
                *unconfirmed = None;
                self.changed.notify_waiters();
                Step::Sleep(*until)
            }
            Phase::RunningOut if now < kept_until => Step::Sleep(kept_until),
            Phase::Lingering { .. } | Phase::RunningOut => Step::Release,
        }
    }

    async fn renew(&self, lease: Duration, by: Instant, is_keep: bool) -> Option<Instant> {
        let (sent, store) = (Instant::now(), self.locker.backend());
        let renewal =
            if is_keep { store.keep(&self.request, lease) } else { store.renew(&self.request, lease) };
        let answer = timeout_at(by.min(sent + self.request.timeout), renewal).await;
        let mut state = self.state.lock();
        // A late answer does not bring back a lock that the holder may have seen lapse.
        self.notice_lapse(&mut state);
        let next = match answer.unwrap_or_else(|_| Err(LockError::no_answer())) {
            Ok(Some(kept)) => {
                if sent + trusted(kept) < state.kept_until {
                    // Those who wait for the loss have set their timers too late.
                    self.changed.notify_waiters();
                }
                (state.renewed, state.kept_until) = (sent, sent + trusted(kept));
                if let Phase::Lingering { until, unconfirmed } = &mut state.phase
                    && sent + if is_keep { lease } else { kept } >= *until
                {
                    // One try is enough: a store that cannot keep the lock alone must not hold up `shutdown`.
                    *unconfirmed = None;
                    self.changed.notify_waiters();
                    // No guard is left to need a margin.
                    state.kept_until = sent + kept;
                    state.ends_by_itself = lease > self.request.lease && kept >= lease;
                    if self.is_left_to_the_store(&mut state) {
                        return None;
                    }
                }
                sent + kept / 3
            }
            Ok(None)
                if matches!(state.phase, Phase::Lingering { .. })
                    && state.write_back.is_due(self.locker.losses()) =>
            {
                sent
            }
            Ok(None) => {
                if matches!(state.phase, Phase::Guarded) {
                    self.lose(&mut state, "gone");
                    if state.is_kept_after_loss {
                        return Some(state.kept_until);
                    }
                }
                drop(state);
                self.release_now();
                return None;
            }
            Err(error) => {
                count_failure("renew", &error);
                Instant::now() + retry_pause(self.request.lease)
            }
        };
        Some(match state.phase {
            Phase::Guarded => state.trusted_until().map_or(sent, |until| until.min(next)),
            Phase::Lingering { until, .. } => next.min(until),
            Phase::RunningOut => sent,
        })
    }

    /// A lock that is remembered only to be written back must fit the budget, and not pin a dropped `Locker`.
    fn is_left_to_the_store(&self, state: &mut State) -> bool {
        let budget = &self.locker.workload().kept_lock_bytes;
        let is_left = state.ends_by_itself
            && (self.locker.is_abandoned() || !state.write_back.fits(budget, &self.request.key))
            && self.locker.backend().forget(&self.request);
        state.is_to_release &= !is_left;
        is_left
    }

    async fn restore(&self, until: Instant) -> Option<Instant> {
        let (time, lease) = (until - Instant::now(), self.request.lease);
        let restoring = self.locker.backend().restore(&self.request, time);
        let answer = timeout(self.request.timeout, restoring).await;
        let mut state = self.state.lock();
        let pause = match answer.unwrap_or_else(|_| Err(LockError::no_answer())) {
            Ok(true) => {
                state.write_back.done();
                state.kept_until = until;
                state.ends_by_itself |= time > lease;
                Duration::ZERO
            }
            // Nothing is granted just after a loss, so what is in the way is a leftover that will go.
            Ok(false) if state.write_back.has_been_due_for_less_than(lease) => retry_pause(lease),
            Ok(false) => {
                drop(state);
                self.release_now();
                return None;
            }
            Err(error) => {
                count_failure("restore", &error);
                // Seldom, since there may be many, and a new connection brings them all forward.
                (lease / 5).min(Duration::from_secs(2))
            }
        };
        Some(until.min(Instant::now() + pause))
    }

    fn release_now(&self) {
        drop(self.end(None));
    }
}

enum Step {
    Renew { lease: Duration, by: Instant },
    Restore(Instant),
    Keep { time: Duration, by: Instant },
    Sleep(Instant),
    Release,
}

impl Renewable for Lease {
    fn tend(self: Arc<Self>) -> BoxFuture<'static, Option<Instant>> {
        Box::pin(async move {
            match self.next_step() {
                Step::Restore(until) => self.restore(until).await,
                Step::Renew { lease, by } => self.renew(lease, by, false).await,
                Step::Keep { time, by } => self.renew(time, by, true).await,
                Step::Sleep(until) => (!self.is_left_to_the_store(&mut self.state.lock())).then_some(until),
                Step::Release => {
                    self.release_now();
                    None
                }
            }
        })
    }
}
