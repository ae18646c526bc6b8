//! Keeps a message on a dead connection from undoing a later one.
//!
//! A connection that was given up can still deliver what it was sent, after the retry or the release
//! has gone over another. So the epoch advances whenever a connection closes, and every script that could
//! take or remove a lock carries it. One for a request from before the advance stores it in the server,
//! which refuses lower epochs from then on. While no connection closes, nothing is stored.

use std::sync::atomic::{AtomicU64, Ordering::SeqCst};

use tokio::time::Instant;

use super::super::keys::Keys;

pub(crate) struct Epoch {
    /// Tells this `Locker`'s epoch from the others' in the store.
    locker_id: String,
    origin: Instant,
    /// When a connection last closed, in microseconds from `origin`.
    current: AtomicU64,
}

impl Epoch {
    pub(super) fn new(locker_id: String) -> Self {
        Self { locker_id, origin: Instant::now(), current: AtomicU64::new(0) }
    }

    pub(super) fn advance(&self) {
        self.current.fetch_max(self.at(Instant::now()) + 1, SeqCst);
    }

    pub(crate) fn current(&self) -> u64 {
        self.current.load(SeqCst)
    }

    /// Whether a request that began at `started` may have a message on a connection from before `epoch`.
    pub(crate) fn may_be_overtaking(&self, started: Instant, epoch: u64) -> bool {
        self.at(started) < epoch
    }

    pub(crate) fn write_key(&self, key: &mut Vec<u8>, keys: &Keys, slot: Option<u16>) {
        keys.write_helper(key, slot, "epoch:", &self.locker_id);
    }

    pub(crate) fn key(&self, keys: &Keys, slot: Option<u16>) -> Vec<u8> {
        let mut key = Vec::new();
        self.write_key(&mut key, keys, slot);
        key
    }

    fn at(&self, moment: Instant) -> u64 {
        (moment - self.origin).as_micros() as u64
    }
}
