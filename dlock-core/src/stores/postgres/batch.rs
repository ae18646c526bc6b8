//! Acquires, checks and releases as calls of `dlock_lock`, and renewals as calls of `dlock_renew`.

use std::{
    sync::{Arc, atomic::Ordering::Relaxed},
    time::Duration,
};

use parking_lot::Mutex;
use rustc_hash::{FxHashMap, FxHashSet};
use sqlx::Row;

use super::{
    call::{Call, Columns, Hex},
    inbox::Inbox,
    link::{Link, Reply},
    server::Server,
};
use crate::{
    LockError,
    backend::{
        Grant, Owner, Request,
        batch::{Batches, Queued},
    },
};

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Action {
    Acquire,
    /// Looks after a request that stands in line, and never puts one there.
    Check,
    Release,
    /// Takes a kept lock again, though grants are paused.
    Restore,
}

#[derive(Clone, Copy)]
pub(super) enum Outcome {
    Granted(Grant),
    /// `wake` is the time until a holder's lease ends.
    Waiting {
        place: i64,
        wake: Option<Duration>,
    },
    /// The holders gave this count of permits.
    Mismatch(u32),
    /// The call did not get past all who have expired or gone.
    Again,
    /// It neither holds nor waits.
    Absent,
    /// Nothing is granted for this long.
    Paused(Duration),
}

pub(super) fn paused(left: Duration) -> LockError {
    LockError::paused(
        "PostgreSQL may have lost commits, so grants wait until the longest lease has passed",
        left,
    )
}

pub(super) struct LockBatches {
    server: Arc<Server>,
    link: Link,
    inbox: Arc<Inbox>,
    /// Held from the look at a batch's callers until it has its place on the link.
    order: Mutex<()>,
}

impl LockBatches {
    pub(super) fn new(server: Arc<Server>, link: Link, inbox: Arc<Inbox>) -> Self {
        Self { server, link, inbox, order: Mutex::new(()) }
    }

    fn encode(&self, batch: &[Queued<Self>]) -> Call {
        let operations = || batch.iter().map(|queued| &queued.operation);
        let requests = || operations().map(|(_, request)| request);
        let word = |(action, request): &(Action, Arc<Request>)| match action {
            Action::Acquire if request.waits() => "wait",
            Action::Acquire => "try",
            Action::Check => "check",
            Action::Release => "release",
            Action::Restore => "restore",
        };
        let identity = |(action, request): &(Action, Arc<Request>)| {
            matches!(action, Action::Acquire | Action::Restore).then(|| Hex(request.identity.to_string()))
        };
        Call::fenced("dlock_lock")
            .value(self.inbox.is_listening())
            .array(operations().map(word))
            .array(requests().map(|request| self.server.key(&request.key)))
            .array(requests().map(|request| request.owner))
            .array(requests().map(|request| request.shape))
            .array(requests().map(|request| request.lease))
            .array(operations().map(identity))
    }

    fn decode(&self, batch: &[Queued<Self>], reply: &Reply) -> Result<Vec<Outcome>, LockError> {
        let requests = || batch.iter().map(|queued| &queued.operation.1);
        let leases: FxHashMap<_, _> = requests().map(|request| (request.owner, request.lease)).collect();
        let mut outcomes = FxHashMap::default();
        let mut otherwise = Outcome::Absent;
        for row in &reply.rows {
            let (kind, number): (&str, i64) = (row.try_get(1)?, row.try_get(2)?);
            match (kind, row.owner(0)?) {
                ("clock", _) => {
                    self.inbox.set_clock(reply, number);
                    otherwise = row.millis(3)?.map_or(Outcome::Absent, Outcome::Paused);
                }
                ("granted", Some(owner)) => {
                    let token = number.unsigned_abs();
                    self.server.last_token.fetch_max(token, Relaxed);
                    match leases.get(&owner) {
                        Some(lease) => {
                            _ = outcomes
                                .insert(owner, Outcome::Granted(Grant::new(token, reply.sent, *lease)))
                        }
                        None => self.inbox.hand_over(owner, token, Some(reply.sent)),
                    }
                }
                ("waiting", Some(owner)) => {
                    outcomes.insert(owner, Outcome::Waiting { place: number, wake: row.millis(3)? });
                }
                ("again", Some(owner)) => _ = outcomes.insert(owner, Outcome::Again),
                ("mismatch", Some(owner)) => _ = outcomes.insert(owner, Outcome::Mismatch(number as u32)),
                _ => return Err(LockError::store("dlock_lock gave an answer of an unknown kind")),
            }
        }
        Ok(requests().map(|request| *outcomes.get(&request.owner).unwrap_or(&otherwise)).collect())
    }
}

impl Batches for LockBatches {
    type Operation = (Action, Arc<Request>);
    type Reply = Outcome;

    async fn send(&self, batch: &mut Vec<Queued<Self>>) -> Result<Vec<Outcome>, LockError> {
        let reply = {
            let _order = self.order.lock();
            // An acquire whose caller has left must not be sent: its release may have gone ahead.
            batch.retain(|queued| queued.operation.0 == Action::Release || queued.has_caller());
            if batch.is_empty() {
                return Ok(Vec::new());
            }
            self.link.call(self.encode(batch))
        };
        let reply = reply.await?;
        self.decode(batch, &reply)
    }
}

pub(super) struct Renewals {
    pub(super) server: Arc<Server>,
    pub(super) link: Link,
}

impl Batches for Renewals {
    type Operation = (Arc<Request>, Duration);
    /// Whether the lock is still the request's.
    type Reply = bool;

    async fn send(&self, batch: &mut Vec<Queued<Self>>) -> Result<Vec<bool>, LockError> {
        batch.retain(Queued::has_caller);
        let requests = || batch.iter().map(|queued| &queued.operation.0);
        let call = Call::fenced("dlock_renew")
            .array(requests().map(|request| self.server.key(&request.key)))
            .array(requests().map(|request| request.owner))
            .array(batch.iter().map(|queued| queued.operation.1));
        let rows = self.link.call(call).await?.rows;
        let renewed: FxHashSet<Option<Owner>> =
            rows.iter().map(|row| row.owner(0)).collect::<Result<_, _>>()?;
        Ok(requests().map(|request| renewed.contains(&Some(request.owner))).collect())
    }
}
