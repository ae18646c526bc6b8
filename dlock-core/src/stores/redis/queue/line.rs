//! This process's waiters. However many wait for a key, one task checks on them with the server,
//! to show that they are alive and to notice a lost message, an expiry or another client's `DEL`.

use std::{
    collections::{BTreeMap, HashMap},
    sync::{
        Arc,
        atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed},
    },
    time::Duration,
};

use parking_lot::Mutex;
use redis::Value;
use rustc_hash::FxHashMap;
use tokio::{
    sync::{Notify, Semaphore},
    time::{Instant, sleep, timeout},
};
use tokio_util::task::AbortOnDropHandle;

use super::{
    super::client::{Client, Reply, Session},
    batch::{Action, LockBatches, Operation, Outcome},
};
use crate::{
    LockError,
    backend::{Owner, Request, SILENCE, batch::Batcher, count_failure},
};

const CHECK_EVERY: Duration = Duration::from_millis(500);
/// While no message can arrive, or the last check failed.
const CHECK_OFTEN: Duration = Duration::from_millis(50);

/// Checks share the queue of the renewals, so this bounds what a renewal can find ahead of it.
const MAX_CHECKS: usize = 256;

/// An inbox that is silent for so long has been replaced.
const SLOWEST_MESSAGE: Duration = Duration::from_secs(120);

/// A reply that found a request waiting.
#[derive(Clone)]
pub(super) struct Position {
    pub(super) place: u64,
    /// Every later grant of the key has a higher token.
    pub(super) mark: u64,
    next_expiry: Option<Duration>,
    pub(super) sent: Instant,
    pub(super) session: Arc<Session>,
}

impl Position {
    pub(super) fn from_reply(reply: &Reply) -> Result<Self, LockError> {
        let (place, mark, ttl): (u64, u64, i64) = reply.read()?;
        let next_expiry = u64::try_from(ttl).ok().map(|ttl| Duration::from_millis(ttl + 1));
        Ok(Self { place, mark, next_expiry, sent: reply.sent, session: reply.session.clone() })
    }
}

/// A message that the lock has been handed over.
#[derive(Clone, Copy)]
pub(super) struct Offer {
    /// Zero for a waiter that is only to ask again.
    pub(super) token: u64,
    /// The session with the server that sent it.
    pub(super) session: u64,
    /// Whether the replicas are known to have the grant.
    pub(super) is_acknowledged: bool,
}

pub(super) struct Seat {
    request: Arc<Request>,
    offer: Mutex<Option<Offer>>,
    call: Notify,
    has_waited: AtomicBool,
}

impl Seat {
    /// Without an offer, the waiter is to ask the server again.
    pub(super) async fn called(&self) -> Option<Offer> {
        self.call.notified().await;
        self.offer.lock().take()
    }
}

struct Line {
    /// By their place in the server's line.
    seats: BTreeMap<u64, Arc<Seat>>,
    latest: Position,
    failure: Option<LockError>,
    checking_since: Option<Instant>,
    _checker: AbortOnDropHandle<()>,
}

impl Line {
    /// Takes in a check that called nobody, and says how soon to check again, if sooner than usual.
    fn learn(&mut self, position: Result<Position, LockError>) -> Option<Duration> {
        match position {
            Ok(position) => {
                self.latest = position;
                self.latest.next_expiry
            }
            Err(error) => {
                count_failure("check", &error);
                self.failure = Some(error);
                Some(CHECK_OFTEN)
            }
        }
    }
}

pub(super) struct Lines {
    pub(super) client: Client,
    batcher: Batcher<LockBatches>,
    /// Every request that may have joined a line, until its release.
    seats: Mutex<FxHashMap<Owner, Arc<Seat>>>,
    by_key: Mutex<HashMap<String, Line>>,
    /// About the size of `by_key`, which spares most calls its mutex.
    count: AtomicUsize,
    checks: Semaphore,
    listening: AtomicBool,
    listening_changed: Notify,
}

impl Lines {
    pub(super) fn new(client: Client, batcher: Batcher<LockBatches>) -> Arc<Self> {
        let (seats, by_key, listening, listening_changed) = Default::default();
        Arc::new(Self {
            client,
            batcher,
            seats,
            by_key,
            count: 0.into(),
            checks: Semaphore::new(MAX_CHECKS),
            listening,
            listening_changed,
        })
    }

    pub(super) fn submit(
        &self,
        action: Action,
        request: &Arc<Request>,
    ) -> impl Future<Output = Result<Outcome, LockError>> + use<> {
        self.batcher.submit(Operation(action, request.clone()), 1)
    }

    pub(super) fn seat(&self, request: &Arc<Request>) -> Arc<Seat> {
        let (offer, call, has_waited) = Default::default();
        let seat = Arc::new(Seat { request: request.clone(), offer, call, has_waited });
        if let Some(earlier) = self.seats.lock().insert(request.owner, seat.clone()) {
            seat.has_waited.store(earlier.has_waited.load(Relaxed), Relaxed);
        }
        seat
    }

    pub(super) fn has_line(&self, key: &str) -> bool {
        self.count.load(Relaxed) > 0 && self.by_key.lock().contains_key(key)
    }

    /// Says whether the request has stood in line.
    pub(super) fn unseat(&self, owner: Owner) -> bool {
        let seat = self.seats.lock().remove(&owner);
        seat.is_some_and(|seat| seat.has_waited.load(Relaxed))
    }

    /// One that has stood in line keeps its seat a while, or a slow message for it would be taken for an orphan's.
    pub(super) fn unseat_for_good(self: &Arc<Self>, owner: Owner) {
        if !self.seats.lock().get(&owner).is_some_and(|seat| seat.has_waited.load(Relaxed)) {
            self.unseat(owner);
            return;
        }
        let lines = Arc::downgrade(self);
        self.client.config().runtime.spawn(async move {
            sleep(SLOWEST_MESSAGE).await;
            lines.upgrade().map(|lines| lines.unseat(owner))
        });
    }

    /// False if the owner has been released.
    pub(super) fn offer(&self, owner: Owner, offer: Offer) -> bool {
        let Some(seat) = self.seats.lock().get(&owner).cloned() else { return false };
        *seat.offer.lock() = Some(offer);
        seat.call.notify_one();
        true
    }

    /// Messages may have been missed, so every line is checked at once.
    pub(super) fn set_listening(&self, listening: bool) {
        if self.listening.swap(listening, Relaxed) != listening {
            self.listening_changed.notify_waiters();
        }
    }

    pub(super) fn join(self: &Arc<Self>, seat: &Arc<Seat>, position: Position) {
        seat.has_waited.store(true, Relaxed);
        let key = &seat.request.key;
        let mut by_key = self.by_key.lock();
        let line = by_key.entry(key.clone()).or_insert_with(|| Line {
            seats: BTreeMap::new(),
            latest: position.clone(),
            failure: None,
            checking_since: None,
            _checker: AbortOnDropHandle::new(
                self.client.config().runtime.spawn(self.clone().check(key.clone(), position.next_expiry)),
            ),
        });
        line.seats.insert(position.place, seat.clone());
        (line.latest, line.failure) = (position, None);
        self.count.store(by_key.len(), Relaxed);
    }

    /// Gives the latest position of anyone in that line.
    pub(super) fn leave(&self, key: &str, place: u64) -> Option<Position> {
        let mut by_key = self.by_key.lock();
        let line = by_key.get_mut(key)?;
        line.seats.remove(&place);
        if line.seats.is_empty() {
            self.count.store(by_key.len() - 1, Relaxed);
            by_key.remove(key).map(|line| line.latest)
        } else {
            Some(line.latest.clone())
        }
    }

    pub(super) fn outage(&self, key: &str) -> Option<LockError> {
        let by_key = self.by_key.lock();
        let line = by_key.get(key)?;
        let is_silent = line.checking_since.is_some_and(|since| since.elapsed() > SILENCE);
        line.failure.clone().or_else(|| is_silent.then(LockError::no_answer))
    }

    /// Ends when its line does.
    async fn check(self: Arc<Self>, key: String, mut sooner: Option<Duration>) {
        loop {
            let changed = self.listening_changed.notified();
            let usual = if self.listening.load(Relaxed) { CHECK_EVERY } else { CHECK_OFTEN };
            let pause = usual.min(self.client.config().lease / 6).min(sooner.unwrap_or(usual));
            _ = timeout(pause, changed).await;
            let _turn = self.checks.acquire().await;
            let Some((place, first)) = self.start_check(&key) else { return };
            let reply = self.submit(Action::Check, &first.request).await;
            sooner = self.finish_check(&key, place, reply);
        }
    }

    fn start_check(&self, key: &str) -> Option<(u64, Arc<Seat>)> {
        let mut by_key = self.by_key.lock();
        let line = by_key.get_mut(key)?;
        line.checking_since = Some(Instant::now());
        line.seats.first_key_value().map(|(place, seat)| (*place, seat.clone()))
    }

    /// Says how soon to check again, if sooner than usual.
    fn finish_check(&self, key: &str, place: u64, reply: Result<Outcome, LockError>) -> Option<Duration> {
        let mut by_key = self.by_key.lock();
        let line = by_key.get_mut(key)?;
        (line.checking_since, line.failure) = (None, None);
        let called = match reply {
            // If the first lost its place then so may the rest have. Each keeps it if it has not.
            Ok(Outcome::Other(Reply { value: Value::Int(0), .. })) if line.seats.contains_key(&place) => {
                std::mem::take(&mut line.seats)
            }
            Ok(Outcome::Yes(..) | Outcome::Other(Reply { value: Value::Int(_), .. })) => {
                line.seats.remove_entry(&place).into_iter().collect()
            }
            Ok(Outcome::Other(reply)) => return line.learn(Position::from_reply(&reply)),
            Err(error) => return line.learn(Err(error)),
        };
        if line.seats.is_empty() {
            by_key.remove(key);
        }
        called.values().for_each(|seat| seat.call.notify_one());
        Some(Duration::ZERO)
    }
}
