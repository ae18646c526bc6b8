//! The latest endings of this process's claims, within a budget of memory.

use std::{collections::VecDeque, sync::Arc};

use bytes::Bytes;
use tokio::time::Instant;

use crate::backend::{ClaimRequest, Ending};

/// What an entry takes beside its key, route and reply, with the allocator's share.
const OVERHEAD: usize = 512;

#[derive(Clone)]
pub(crate) struct Entry {
    pub(super) claim: Arc<ClaimRequest>,
    pub(super) ending: Ending,
    /// Whether a freeing bars the owner too.
    pub(super) bars_owner: bool,
    pub(super) expires: Instant,
    /// What stands for the reply once there is no room for it.
    summary: Option<Bytes>,
}

impl Entry {
    pub(crate) fn new(
        claim: &Arc<ClaimRequest>,
        ending: &Ending,
        bars_owner: bool,
        summary: Option<Bytes>,
    ) -> Self {
        let ending = match ending {
            // A copy, so that the entry does not pin a larger buffer than it is counted for.
            Ending::Done(reply) => Ending::Done(Bytes::copy_from_slice(reply)),
            ending => ending.clone(),
        };
        Self { claim: claim.clone(), ending, bars_owner, expires: Instant::now() + claim.retention, summary }
    }

    fn key_bytes(&self) -> usize {
        let origin =
            self.claim.origin.as_ref().map_or(0, |origin| origin.key.capacity() + origin.route.capacity());
        OVERHEAD + origin + self.summary.as_ref().map_or(0, Bytes::len)
    }

    fn reply_bytes(&self) -> usize {
        self.ending.reply_bytes()
    }

    /// Without a summary, all that can be said is that the key must not run again.
    fn forget_reply(&mut self) {
        if matches!(self.ending, Ending::Done(_)) {
            self.ending = self.summary.clone().map_or(Ending::Unknown, Ending::Done);
        }
    }
}

pub(super) struct Log {
    budget: usize,
    /// Oldest first.
    pub(super) entries: VecDeque<Entry>,
    /// How many of the oldest have lost their replies.
    abridged: usize,
    key_bytes: usize,
    reply_bytes: usize,
}

impl Log {
    pub(super) fn new(budget: usize) -> Self {
        Self { budget, entries: VecDeque::new(), abridged: 0, key_bytes: 0, reply_bytes: 0 }
    }

    /// Replies go before keys, but keys leave them a quarter, so that the latest can still be replayed.
    pub(super) fn push(&mut self, entry: Entry) {
        self.key_bytes += entry.key_bytes();
        self.reply_bytes += entry.reply_bytes();
        self.entries.push_back(entry);
        let now = Instant::now();
        while let Some(oldest) = self.entries.front()
            && (oldest.expires <= now || self.key_bytes > self.budget - self.budget / 4)
        {
            self.key_bytes -= oldest.key_bytes();
            match self.abridged {
                0 => self.reply_bytes -= oldest.reply_bytes(),
                _ => self.abridged -= 1,
            }
            self.entries.pop_front();
        }
        while self.key_bytes + self.reply_bytes > self.budget {
            let entry = &mut self.entries[self.abridged];
            self.reply_bytes -= entry.reply_bytes();
            entry.forget_reply();
            self.abridged += 1;
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::{collection::vec, prelude::*};

    use super::*;

    proptest! {
        #![proptest_config(crate::properties::seeded())]

        #[test]
        fn it_keeps_the_latest_keys_and_replies_that_fit(budget in 0..8000usize, sizes in vec(1..3000usize, 1..30)) {
            let (mut log, claim) = (Log::new(budget), Arc::new(ClaimRequest::new([1; 32], [2; 32])));
            for size in &sizes {
                log.push(Entry::new(&claim, &Ending::Done(vec![0; *size].into()), false, None));
            }
            let keys = log.entries.len();
            prop_assert_eq!(keys, sizes.len().min((budget - budget / 4) / OVERHEAD));
            let replies: Vec<_> = log.entries.iter().map(Entry::reply_bytes).filter(|size| *size > 0).collect();
            prop_assert!(sizes.ends_with(&replies) && keys * OVERHEAD + replies.iter().sum::<usize>() <= budget);
            prop_assert!(keys == 0 || sizes[sizes.len() - 1] > budget / 4 || !replies.is_empty());
        }
    }
}
