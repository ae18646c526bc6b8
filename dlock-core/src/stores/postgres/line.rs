//! This process's waiters. However many wait for a key, one task checks on the first of them, to show
//! that the process is alive and to notice an expiry or a hand-over of which no message came.

use std::{
    collections::{BTreeMap, HashMap},
    sync::Arc,
    time::Duration,
};

use parking_lot::Mutex;
use tokio::{
    runtime::Handle,
    sync::{Notify, Semaphore},
    time::{Instant, sleep},
};
use tokio_util::task::AbortOnDropHandle;

use super::{
    batch::{Action, LockBatches, Outcome, paused},
    inbox::{Inbox, Seat},
};
use crate::{
    LockError,
    backend::{
        Contender, Grant, Owner, Request, SILENCE, Shape,
        batch::{Batcher, MAX_BATCH},
        count_failure,
    },
};

/// The time between checks while messages arrive, and while they do not.
const LISTENING: Duration = Duration::from_millis(500);
const POLLING: Duration = Duration::from_millis(50);

/// With its owner, since a crash of the server can repeat a number.
type Place = (i64, Owner);

pub(super) struct Lines {
    pub(super) batcher: Batcher<LockBatches>,
    inbox: Arc<Inbox>,
    runtime: Handle,
    /// However many keys are waited for, their checks leave room in each batch for other work.
    checks: Semaphore,
    by_key: Mutex<HashMap<String, Line>>,
}

struct Line {
    by_place: BTreeMap<Place, Arc<Seat>>,
    /// How the last check failed.
    failure: Option<LockError>,
    /// When the check that is under way began.
    asked: Option<Instant>,
    check_now: Arc<Notify>,
    _checker: AbortOnDropHandle<()>,
}

impl Lines {
    pub(super) fn new(batcher: Batcher<LockBatches>, inbox: Arc<Inbox>) -> Arc<Self> {
        Arc::new(Self {
            batcher,
            inbox,
            runtime: Handle::current(),
            checks: Semaphore::new(MAX_BATCH / 2),
            by_key: Mutex::default(),
        })
    }

    /// Asks until the server has got past whoever has expired or gone.
    pub(super) async fn ask(&self, action: Action, request: &Arc<Request>) -> Result<Outcome, LockError> {
        loop {
            match self.batcher.submit((action, request.clone()), 1).await? {
                Outcome::Again => {}
                outcome => return Ok(outcome),
            }
        }
    }

    fn join(self: &Arc<Self>, seat: &Arc<Seat>, place: Place, wake: Option<Duration>) {
        let mut by_key = self.by_key.lock();
        let line = by_key.entry(seat.request.key.clone()).or_insert_with(|| {
            self.inbox.wanted.notify_one();
            let check_now = Arc::new(Notify::new());
            let checker = self.clone().check_on(seat.request.clone(), check_now.clone(), wake);
            let _checker = AbortOnDropHandle::new(self.runtime.spawn(checker));
            Line { by_place: BTreeMap::new(), failure: None, asked: None, check_now, _checker }
        });
        line.by_place.insert(place, seat.clone());
        line.failure = None;
    }

    fn leave(&self, key: &str, place: Place, others_may_follow: bool) {
        let mut by_key = self.by_key.lock();
        let Some(line) = by_key.get_mut(key) else { return };
        line.by_place.remove(&place);
        if line.by_place.is_empty() {
            by_key.remove(key);
        } else if others_may_follow {
            line.check_now.notify_one();
        }
    }

    /// Ends when the line of `founder`'s key does.
    async fn check_on(
        self: Arc<Self>,
        founder: Arc<Request>,
        check_now: Arc<Notify>,
        mut wake: Option<Duration>,
    ) {
        let mut listening = self.inbox.listening.subscribe();
        // The founder may have joined before the server knew that this process listens.
        let mut usual = POLLING;
        loop {
            tokio::select! {
                () = sleep(wake.unwrap_or(usual).min(usual).min(founder.lease / 6)) => {}
                () = check_now.notified() => {}
                _ = listening.changed() => {}
            }
            usual = if *listening.borrow_and_update() { LISTENING } else { POLLING };
            let _turn = self.checks.acquire().await;
            let first = self.by_key.lock().get_mut(&founder.key).and_then(|line| {
                line.asked = Some(Instant::now());
                line.by_place.first_key_value().map(|(place, seat)| (*place, seat.request.clone()))
            });
            let Some((place, request)) = first else { return };
            let outcome = self.batcher.submit((Action::Check, request), 1).await;
            let mut by_key = self.by_key.lock();
            let Some(line) = by_key.get_mut(&founder.key) else { return };
            wake = line.learn(place, outcome);
            if line.by_place.is_empty() {
                by_key.remove(&founder.key);
            }
        }
    }
}

impl Line {
    /// Acts on the check of the waiter at `place`, and says how soon the next is due if sooner than usual.
    fn learn(&mut self, place: Place, outcome: Result<Outcome, LockError>) -> Option<Duration> {
        (self.asked, self.failure) = (None, None);
        let (grant, followers) = match outcome {
            Ok(Outcome::Waiting { wake, .. }) => return wake,
            Ok(Outcome::Again) => return Some(Duration::ZERO),
            Ok(Outcome::Paused(left)) => {
                self.failure = Some(paused(left));
                return Some(left);
            }
            Err(error) => {
                count_failure("check", &error);
                self.failure = Some(error);
                return Some(POLLING);
            }
            Ok(Outcome::Granted(grant)) => (Some(grant), 0),
            Ok(Outcome::Mismatch(_)) => (None, 0),
            // If the first has lost its place then so may the rest have. Each keeps it if it has not.
            Ok(Outcome::Absent) => (None, usize::MAX),
        };
        if let Some(first) = self.by_place.remove(&place) {
            // The readers behind a reader were let in with it.
            let reads = grant.is_some() && first.request.shape == Shape::Shared;
            let followers = if reads { MAX_BATCH } else { followers };
            first.call(grant);
            std::iter::from_fn(|| self.by_place.pop_first())
                .take(followers)
                .for_each(|(_, seat)| seat.call(None));
        }
        Some(Duration::ZERO)
    }
}

/// One call's way through the line.
pub(super) struct Waiter<'a> {
    lines: &'a Arc<Lines>,
    request: &'a Arc<Request>,
    /// Taken before the first attempt, since a message may overtake the reply.
    seat: Option<Arc<Seat>>,
    place: Option<Place>,
}

impl<'a> Waiter<'a> {
    pub(super) fn new(lines: &'a Arc<Lines>, request: &'a Arc<Request>) -> Self {
        Self { lines, request, seat: request.waits().then(|| lines.inbox.seat(request)), place: None }
    }

    fn leave_line(&mut self, others_may_follow: bool) {
        if let Some(place) = self.place.take() {
            self.lines.leave(&self.request.key, place, others_may_follow);
        }
    }
}

impl Contender for Waiter<'_> {
    async fn attempt(&mut self) -> Result<Option<Grant>, LockError> {
        let may_be_free = self.request.shape == Shape::Exclusive
            && !self.lines.by_key.lock().contains_key(&self.request.key);
        let action = if may_be_free { Action::Take } else { Action::Acquire };
        match (self.lines.ask(action, self.request).await?, &self.seat) {
            (Outcome::Granted(grant), _) => Ok(Some(grant)),
            (Outcome::Waiting { place, wake }, Some(seat)) => {
                let place = (place, self.request.owner);
                self.lines.join(seat, place, wake);
                self.place = Some(place);
                Ok(None)
            }
            (Outcome::Waiting { .. } | Outcome::Again | Outcome::Absent, _) => Ok(None),
            (Outcome::Mismatch(theirs), _) => Err(self.request.permit_mismatch(theirs)),
            (Outcome::Paused(left), _) => Err(paused(left)),
        }
    }

    async fn pause(&mut self) -> Option<Grant> {
        let grant = self.seat.as_ref()?.called().await;
        // One call lets in only so many, and a check lets in the next of them.
        self.leave_line(grant.is_some() && self.request.shape == Shape::Shared);
        grant
    }

    fn outage(&self) -> Option<LockError> {
        let by_key = self.lines.by_key.lock();
        let line = by_key.get(&self.request.key)?;
        let is_silent = line.asked.is_some_and(|asked| asked.elapsed() > SILENCE);
        line.failure.clone().or(is_silent.then(LockError::no_answer))
    }
}

impl Drop for Waiter<'_> {
    fn drop(&mut self) {
        self.leave_line(false);
        if self.seat.is_some() {
            self.lines.inbox.unseat(self.request.owner);
        }
    }
}
