//! One attempt to run a key, as the store hears of it: its claim, its renewals and its ending.

use std::{sync::Arc, time::Duration};

use bytes::Bytes;
use futures_util::future::BoxFuture;
use parking_lot::Mutex;
use tokio::time::{Instant, sleep, timeout};

use super::{ClaimRequest, Ending, Record, RecordId, Records, unknown};
use crate::{
    LockError,
    backend::{Pauses, TRANSFER_TIME, count_failure, retry},
    runtime::{
        journal::Entry,
        renewal::{Renewable, retry_pause},
    },
};

#[derive(Debug)]
pub(super) struct Run {
    pub(super) records: Records,
    pub(super) request: Arc<ClaimRequest>,
    /// Where `max_hold` ends the claim.
    pub(super) limit: Option<Instant>,
    started: Instant,
    calls: Mutex<Calls>,
}

#[derive(Debug, Default)]
struct Calls {
    /// Claims and renewals that were sent and not answered, and so may reach the store at any time.
    in_doubt: usize,
    /// An ending without a reply. Nothing is renewed after one.
    given_up: Option<Ending>,
}

impl Run {
    pub(super) fn new(records: &Records, request: ClaimRequest) -> Arc<Self> {
        let started = Instant::now();
        let limit = records.shared.locker.settings().max_hold.map(|longest| started + longest);
        Arc::new(Self {
            records: records.clone(),
            request: Arc::new(request),
            limit,
            started,
            calls: Mutex::default(),
        })
    }

    pub(super) async fn claim(&self) -> Result<Option<Record>, LockError> {
        self.records.shared.lookups.share(self.request.key, || self.claim_alone()).await
    }

    async fn claim_alone(&self) -> Result<Option<Record>, LockError> {
        let journal = self.records.shared.journal.as_ref();
        let epoch = journal.and_then(|journal| journal.epoch_of(&self.request.key));
        self.calls.lock().in_doubt += 1;
        let answer = self.heard(self.records.shared.store.claim(&self.request).await)?;
        if answer.is_none() && journal.is_some_and(|journal| !journal.admit(&self.request, epoch)) {
            return Err(LockError::paused(
                "it lost data, which is being written back",
                Duration::from_millis(50),
            ));
        }
        Ok(answer)
    }

    pub(super) fn is_in_doubt(&self) -> bool {
        self.calls.lock().in_doubt > 0
    }

    /// The record in this claim's place may then be one that had already been freed or settled.
    fn may_have_been_lost(&self) -> bool {
        self.records.shared.journal.as_ref().is_some_and(|journal| journal.has_lost(&self.request))
    }

    fn heard<T>(&self, answer: Result<T, LockError>) -> Result<T, LockError> {
        if !matches!(answer, Err(LockError::Unavailable { retry_after: None, .. })) {
            self.calls.lock().in_doubt -= 1;
        }
        answer
    }

    pub(super) fn start_renewing(self: &Arc<Self>) {
        let first = self.no_later_than_limit(self.started + self.request.lease / 3);
        self.records.shared.locker.renewer().add(self.request.owner, self.clone(), first);
    }

    pub(super) fn stop_renewing(&self) {
        self.records.shared.locker.renewer().remove(self.request.owner);
    }

    fn no_later_than_limit(&self, moment: Instant) -> Instant {
        self.limit.map_or(moment, |limit| limit.min(moment))
    }

    /// Comes once before the store is told of an ending. False if the store must not be told.
    pub(super) fn conclude(&self, ending: &Ending, summary: Option<Bytes>) -> bool {
        let is_unrun = *ending == Ending::Free && self.calls.lock().given_up.is_none();
        // A claim whose reply is on its way stays "running". Any other must not be kept alive.
        if !matches!(ending, Ending::Done(_)) && !self.give_up(ending) {
            return false;
        }
        if let Some(journal) = self.records.shared.journal.as_ref().filter(|_| self.is_written_back(ending)) {
            let entry = Entry::new(&self.request, ending, self.is_in_doubt(), summary);
            if is_unrun { journal.remember_unrun(entry) } else { journal.remember(entry) }
        }
        true
    }

    /// Written back, an unknown outcome would displace the claim that has taken it over.
    fn is_written_back(&self, ending: &Ending) -> bool {
        !(self.request.take_over && *ending == Ending::Unknown)
    }

    /// Tries for one operation timeout. Fails only if trying again could help.
    pub(super) async fn end(&self, ending: &Ending) -> Result<(), LockError> {
        self.ended(ending, retry("complete", self.records.timeout(), || self.send(ending)).await)
    }

    /// Tries until the store has answered. A reply waits its turn, and has one copy under way at most.
    pub(super) async fn deliver(&self, ending: &Ending) {
        let (window, mut pauses) = (&self.records.shared.locker.workload().queued_replies, Pauses::default());
        loop {
            let (room, patience) = match ending.reply_bytes() {
                0 => (None, self.records.timeout()),
                bytes => (Some(window.enter(bytes).await), self.records.timeout() + TRANSFER_TIME),
            };
            let answer =
                timeout(patience, self.send(ending)).await.unwrap_or_else(|_| Err(LockError::no_answer()));
            drop(room);
            if self.ended(ending, answer.inspect_err(|error| count_failure("complete", error))).is_ok() {
                return;
            }
            sleep(pauses.draw()).await;
        }
    }

    async fn send(&self, ending: &Ending) -> Result<bool, LockError> {
        let (store, request) = (&self.records.shared.store, &self.request);
        if *ending == Ending::Free && self.is_in_doubt() {
            return store.withdraw(request).await.map(|()| true);
        }
        let is_ended = store.end(request, ending).await?;
        if !is_ended && self.may_have_been_lost() && self.is_written_back(ending) {
            return store.restore(request, ending).await;
        }
        Ok(is_ended)
    }

    fn ended(&self, ending: &Ending, answer: Result<bool, LockError>) -> Result<(), LockError> {
        let id = RecordId(self.request.key);
        match answer {
            Err(error) if error.is_outage() => return Err(error),
            Err(error) => tracing::error!(%id, %error, "the store refused to end an idempotency claim"),
            Ok(false) if matches!(ending, Ending::Done(_)) => {
                tracing::warn!(%id, "a reply was not stored, because its key had been settled or taken over");
            }
            Ok(_) => {}
        }
        self.stop_renewing();
        Ok(())
    }

    /// False if the key has been freed, which `max_hold` must not undo.
    fn give_up(&self, ending: &Ending) -> bool {
        self.stop_renewing();
        let mut calls = self.calls.lock();
        match (&calls.given_up, ending) {
            (Some(Ending::Free), Ending::Unknown) => return false,
            (None, Ending::Unknown) => {
                // This ending makes a record too, so it must not follow a later freeing.
                calls.in_doubt += 1;
                unknown::report("runner", &self.request.key, self.request.origin.as_deref());
            }
            _ => {}
        }
        calls.given_up = Some(ending.clone());
        true
    }

    async fn renew(&self) -> Option<Instant> {
        {
            let mut calls = self.calls.lock();
            if calls.given_up.is_some() {
                return None;
            }
            calls.in_doubt += 1;
        }
        let sent = Instant::now();
        let (store, request) = (&self.records.shared.store, &self.request);
        let renew = async {
            let is_renewed = store.renew(request).await?;
            if !is_renewed && self.may_have_been_lost() {
                store.reclaim(request).await
            } else {
                Ok(is_renewed)
            }
        };
        let answer = timeout(self.records.timeout(), renew).await;
        Some(match self.heard(answer.unwrap_or_else(|_| Err(LockError::no_answer()))) {
            Ok(_) => sent + self.request.lease / 3,
            Err(error) => {
                count_failure("renew", &error);
                Instant::now() + retry_pause(self.request.lease)
            }
        })
    }
}

impl Drop for Run {
    fn drop(&mut self) {
        if let Some(journal) = &self.records.shared.journal {
            journal.dismiss(&self.request);
        }
    }
}

/// Unlike a lock, a claim that lapsed is still renewed: nobody else runs in its place.
impl Renewable for Run {
    fn tend(self: Arc<Self>) -> BoxFuture<'static, Option<Instant>> {
        Box::pin(async move {
            if self.limit.is_some_and(|limit| limit <= Instant::now()) {
                // Should the store not hear of this, the claim lapses within a lease.
                if self.conclude(&Ending::Unknown, None) {
                    _ = self.end(&Ending::Unknown).await;
                }
                return None;
            }
            self.renew().await.map(|next| self.no_later_than_limit(next))
        })
    }
}
