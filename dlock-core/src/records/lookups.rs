//! Retries of one key that come together share one read of its reply.

use std::{collections::hash_map::Entry, mem::ManuallyDrop, time::Duration};

use parking_lot::Mutex;
use rustc_hash::FxHashMap;
use tokio::{
    sync::watch,
    time::{Instant, timeout_at},
};

use super::{Digest, Record, RecordState};
use crate::LockError;

/// The finished record that a claim met, or `None` if it met anything else.
type Found = Option<Record>;

/// The keys with a claim under way, and the channel to those who wait for its answer.
pub(super) struct Lookups {
    under_way: Mutex<FxHashMap<Digest, Option<watch::Sender<Found>>>>,
    /// How long to wait for another's answer, which may be on a runtime that has stalled.
    patience: Duration,
}

impl Lookups {
    pub(super) fn new(patience: Duration) -> Self {
        Self { under_way: Mutex::default(), patience }
    }

    /// Runs `claim`, unless one that is under way finds the key done. A finished record never changes, so
    /// that answer holds for every caller.
    pub(super) async fn share<F: Future<Output = Result<Found, LockError>>>(
        &self,
        key: Digest,
        claim: impl FnOnce() -> F,
    ) -> Result<Found, LockError> {
        let mut give_up = None;
        let first = loop {
            let mut news = match self.under_way.lock().entry(key) {
                Entry::Occupied(mut first) => first.get_mut().get_or_insert_default().subscribe(),
                Entry::Vacant(place) => {
                    place.insert(None);
                    break First { lookups: self, key };
                }
            };
            let give_up = *give_up.get_or_insert_with(|| Instant::now() + self.patience);
            // Without news the first caller has left, and another takes its place.
            if !matches!(Box::pin(timeout_at(give_up, news.changed())).await, Ok(Err(_))) {
                let found = news.borrow().clone();
                return if found.is_some() { Ok(found) } else { Box::pin(claim()).await };
            }
        };
        let answer = claim().await;
        if let Some(others) = first.leave() {
            let record = answer.as_ref().ok().and_then(Option::as_ref);
            others
                .send_replace(record.filter(|record| matches!(record.state, RecordState::Done(_))).cloned());
        }
        answer
    }
}

struct First<'a> {
    lookups: &'a Lookups,
    key: Digest,
}

impl First<'_> {
    /// Gives the channel to the others, if there are any.
    fn leave(self) -> Option<watch::Sender<Found>> {
        let first = ManuallyDrop::new(self);
        first.lookups.under_way.lock().remove(&first.key)?
    }
}

impl Drop for First<'_> {
    fn drop(&mut self) {
        self.lookups.under_way.lock().remove(&self.key);
    }
}
