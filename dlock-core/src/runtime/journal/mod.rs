//! What a process remembers of its idempotency records, and writes back when the store has lost data.

mod log;

use std::{
    collections::HashSet,
    sync::{Arc, Weak},
    time::Duration,
};

use futures_util::future::join_all;
use parking_lot::Mutex;
use rustc_hash::FxHashMap;
use tokio::{
    sync::watch,
    task::yield_now,
    time::{Instant, sleep, timeout},
};

pub(crate) use self::log::Entry;
use self::log::Log;
use crate::{
    LockError,
    backend::{
        Backend, ClaimRequest, Digest, Ending, LARGE_REPLY, Owner, Pauses, RecordStore, Settings,
        TRANSFER_TIME, Window, count_failure,
    },
};

/// Few enough that a whole fleet writing back does not swamp the store.
const AT_ONCE: usize = 256;

pub(crate) struct Journal {
    store: Arc<dyn RecordStore>,
    timeout: Duration,
    large_replies: Window,
    state: Mutex<State>,
}

struct State {
    log: Log,
    /// Keys that were freed unrun. They are kept apart, so that a flood of refusals pushes out no order.
    freed: Log,
    /// The claims that this process has and has not yet ended, with the epoch in which each was made.
    live: FxHashMap<Digest, (Owner, u64)>,
    /// Changed if there has been a loss that `epoch` and `missing` do not show yet.
    losses: watch::Receiver<()>,
    epoch: u64,
    /// The keys that are still to be written back.
    missing: HashSet<Digest>,
}

impl State {
    fn is_in(&self, epoch: u64) -> bool {
        epoch == self.epoch && !self.losses.has_changed().unwrap_or(false)
    }

    fn epoch_of(&self, key: &Digest) -> Option<u64> {
        let oldest = self.live.get(key).map_or(self.epoch, |(_, epoch)| *epoch);
        (self.is_in(oldest) && !self.missing.contains(key)).then_some(self.epoch)
    }
}

impl Journal {
    /// `None` for a store that keeps no records, or never loses them.
    pub(crate) fn of(backend: &dyn Backend, settings: &Settings) -> Option<Arc<Self>> {
        let (store, losses) = (backend.records()?, backend.data_losses()?);
        let share = settings.write_back_bytes / 16;
        let (log, freed) = (Log::new(settings.write_back_bytes - share), Log::new(share));
        let state =
            State { log, freed, live: FxHashMap::default(), losses, epoch: 0, missing: HashSet::new() };
        Some(Arc::new(Self {
            store,
            timeout: settings.timeout,
            large_replies: Window::default(),
            state: Mutex::new(state),
        }))
    }

    pub(crate) fn remember(&self, entry: Entry) {
        self.state.lock().log.push(entry);
    }

    pub(crate) fn remember_unrun(&self, entry: Entry) {
        self.state.lock().freed.push(entry);
    }

    /// The count of losses so far, unless the store may still lack what this process knows of the key.
    pub(crate) fn epoch_of(&self, key: &Digest) -> Option<u64> {
        self.state.lock().epoch_of(key)
    }

    /// Takes note of a claim that the store has granted, and that was sent in `epoch`. False if the store
    /// did not know enough to grant it: the pause after a loss may be over before a process has reconnected.
    pub(crate) fn admit(&self, claim: &ClaimRequest, epoch: Option<u64>) -> bool {
        let mut state = self.state.lock();
        let Some(epoch) = state.epoch_of(&claim.key).filter(|now| Some(*now) == epoch) else { return false };
        state.live.insert(claim.key, (claim.owner, epoch));
        true
    }

    /// Whether the store may have lost data since it granted this claim.
    pub(crate) fn has_lost(&self, claim: &ClaimRequest) -> bool {
        let state = self.state.lock();
        state.live.get(&claim.key).is_some_and(|&(owner, epoch)| owner == claim.owner && !state.is_in(epoch))
    }

    /// The store will hear no more of this claim.
    pub(crate) fn dismiss(&self, claim: &ClaimRequest) {
        let live = &mut self.state.lock().live;
        if live.get(&claim.key).is_some_and(|(owner, _)| *owner == claim.owner) {
            live.remove(&claim.key);
        }
    }

    /// Ends with the store.
    pub(crate) fn write_back_after_each_loss(self: &Arc<Self>) -> impl Future<Output = ()> + use<> {
        let (journal, mut losses) = (Arc::downgrade(self), self.state.lock().losses.clone());
        async move {
            let mut loss = losses.changed().await;
            while loss.is_ok() {
                loss = tokio::select! {
                    loss = losses.changed() => loss,
                    _ = write_back(&journal) => losses.changed().await,
                };
            }
        }
    }

    /// Newest first, since those are the likeliest to be retried.
    fn begin_write_back(&self) -> Vec<Entry> {
        let mut state = self.state.lock();
        state.losses.mark_unchanged();
        state.epoch += 1;
        let entries: Vec<_> = [&state.log, &state.freed]
            .into_iter()
            .flat_map(|log| log.entries.iter().rev().cloned())
            .collect();
        state.missing = entries
            .iter()
            .filter(|entry| entry.ending != Ending::Free)
            .map(|entry| entry.claim.key)
            .collect();
        entries
    }

    /// Gives the entry back if it is to be tried again.
    async fn restore(&self, entry: Entry) -> Option<Entry> {
        let (_room, patience) = match entry.ending.reply_bytes() {
            ..=LARGE_REPLY => (None, self.timeout),
            bytes => (Some(self.large_replies.enter(bytes).await), self.timeout + TRANSFER_TIME),
        };
        let claim =
            ClaimRequest { retention: entry.expires - Instant::now(), ..ClaimRequest::clone(&entry.claim) };
        let write = async {
            match entry.ending {
                _ if claim.retention.is_zero() => Ok(()),
                Ending::Free if entry.bars_owner => self.store.withdraw(&claim).await,
                _ => self.store.restore(&claim, &entry.ending).await.map(drop),
            }
        };
        match timeout(patience, write).await.unwrap_or_else(|_| Err(LockError::no_answer())) {
            Err(error) if error.is_outage() => return Some(entry),
            Err(error) => count_failure("restore", &error),
            Ok(()) => {}
        }
        None
    }
}

/// Goes over all in passes, so that a shard which is down does not hold up the keys of the others.
async fn write_back(journal: &Weak<Journal>) -> Option<()> {
    let mut entries = journal.upgrade()?.begin_write_back();
    let (count, mut pauses) = (entries.len(), Pauses::default());
    while !entries.is_empty() {
        sleep(pauses.draw()).await;
        let (journal, mut failed) = (journal.upgrade()?, Vec::new());
        for chunk in entries.chunks(AT_ONCE) {
            failed.extend(
                join_all(chunk.iter().map(|entry| journal.restore(entry.clone())))
                    .await
                    .into_iter()
                    .flatten(),
            );
            yield_now().await;
        }
        journal.state.lock().missing = failed.iter().map(|entry| entry.claim.key).collect();
        entries = failed;
    }
    metrics::counter!("dlock_records_written_back_total").increment(count as u64);
    tracing::info!(count, "idempotency records were written back");
    Some(())
}
