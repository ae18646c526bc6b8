//! Acquires, checks and releases, as calls of `dlock_lock` unless they are uncontended.

use std::{
    sync::{Arc, atomic::Ordering::Relaxed},
    time::Duration,
};

use rustc_hash::FxHashMap;
use sqlx::Row;

use super::{
    call::{Call, Columns, Hex},
    inbox::Inbox,
    link::{Link, Reply},
    server::Server,
    uncontended::Uncontended,
};
use crate::{
    LockError,
    backend::{
        Grant, Request,
        batch::{Batches, Queued},
    },
};

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Action {
    Acquire,
    /// An exclusive acquire of a key that is not known to be in use.
    Take,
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
    LockError::paused("PostgreSQL may have lost commits, so grants wait for earlier leases to end", left)
}

/// An operation of a batch, with its outcome once it has one.
pub(super) struct Slot<'a> {
    queued: &'a Queued<LockBatches>,
    pub(super) outcome: Option<Outcome>,
}

impl<'a> Slot<'a> {
    pub(super) fn action(&self) -> Action {
        self.queued.operation.0
    }

    pub(super) fn request(&self) -> &'a Request {
        &self.queued.operation.1
    }

    /// An acquire whose caller has left must not be sent: its release may have gone ahead.
    pub(super) fn is_due(&self) -> bool {
        self.outcome.is_none() && (self.action() == Action::Release || self.queued.has_caller())
    }
}

pub(super) struct LockBatches {
    pub(super) server: Arc<Server>,
    pub(super) link: Link,
    pub(super) inbox: Arc<Inbox>,
    pub(super) uncontended: Arc<Uncontended>,
}

impl LockBatches {
    async fn lock(&self, slots: &mut [Slot<'_>]) -> Result<(), LockError> {
        let (mut slots, reply) = {
            let _order = self.link.hold_order();
            let slots: Vec<_> = slots.iter_mut().filter(|slot| slot.is_due()).collect();
            if slots.is_empty() {
                return Ok(());
            }
            let reply = self.link.call(self.encode(&slots));
            (slots, reply)
        };
        self.decode(&mut slots, &reply.await?)
    }

    fn encode(&self, slots: &[&mut Slot]) -> Call {
        let operations = || slots.iter().map(|slot| &slot.queued.operation);
        let requests = || operations().map(|(_, request)| request);
        let word = |(action, request): &(Action, Arc<Request>)| match action {
            Action::Acquire | Action::Take if request.waits() => "wait",
            Action::Acquire | Action::Take => "try",
            Action::Check => "check",
            Action::Release => "release",
            Action::Restore => "restore",
        };
        let identity = |(action, request): &(Action, Arc<Request>)| {
            (!matches!(action, Action::Check | Action::Release)).then(|| Hex(request.identity.to_string()))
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

    fn decode(&self, slots: &mut [&mut Slot], reply: &Reply) -> Result<(), LockError> {
        let leases: FxHashMap<_, _> =
            slots.iter().map(|slot| (slot.request().owner, slot.request().lease)).collect();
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
        for slot in slots {
            slot.outcome = Some(*outcomes.get(&slot.request().owner).unwrap_or(&otherwise));
        }
        Ok(())
    }
}

impl Batches for LockBatches {
    type Operation = (Action, Arc<Request>);
    type Reply = Outcome;

    async fn send(&self, batch: &mut Vec<Queued<Self>>) -> Result<Vec<Outcome>, LockError> {
        let mut slots: Vec<_> = batch.iter().map(|queued| Slot { queued, outcome: None }).collect();
        self.uncontended.free(&mut slots).await?;
        self.uncontended.take(&mut slots).await?;
        self.lock(&mut slots).await?;
        Ok(slots.into_iter().map(|slot| slot.outcome.unwrap_or(Outcome::Absent)).collect())
    }
}
