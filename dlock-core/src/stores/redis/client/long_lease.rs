//! A long lease lengthens the pause after a restart only while it holds a lock.
//!
//! Others learn of a lease from the server's beacon. A short one is announced there for as long as its
//! `Locker` runs. A long one is announced for each span of time in which it holds any lock, and until
//! others can have seen that, its holder trusts no more of it than a short one.

use std::time::Duration;

use futures_util::future::join_all;
use parking_lot::Mutex;
use rustc_hash::FxHashSet;
use tokio::time::Instant;

use super::{Client, Config, Node, Reply, millis};
use crate::{
    LockError,
    backend::{Owner, Request},
};

const LONGEST_SHORT_LEASE: Duration = Duration::from_secs(30);
/// Three heartbeats at their slowest.
const TIME_TO_BE_SEEN: Duration = Duration::from_secs(3);

/// The requests of one `Locker` whose guards count on a long lease.
#[derive(Default)]
pub(super) struct Holders {
    owners: FxHashSet<Owner>,
    /// Rises whenever the last of them ends.
    span: u64,
}

impl Holders {
    /// The span, and whether anything is held in it.
    pub(super) fn span(&self) -> (u64, bool) {
        (self.span, !self.owners.is_empty())
    }
}

/// What one node's beacon has been told of a long lease.
#[derive(Default)]
pub(super) struct Announcement(Mutex<Option<Sent>>);

struct Sent {
    beacon: Vec<u8>,
    span: u64,
    /// From when it has been there without a gap.
    since: Option<Instant>,
}

impl Announcement {
    /// Before a heartbeat that announces `span`.
    pub(super) fn sending(&self, beacon: &[u8], span: u64, is_new_server: bool) {
        let mut sent = self.0.lock();
        if is_new_server || sent.as_ref().is_none_or(|sent| sent.span != span || sent.beacon != beacon) {
            *sent = Some(Sent { beacon: beacon.into(), span, since: None });
        }
    }

    pub(super) fn answered(&self, is_stored: bool) {
        if let Some(sent) = &mut *self.0.lock() {
            sent.since = is_stored.then(|| sent.since.unwrap_or_else(Instant::now));
        }
    }

    fn has_been_seen(&self, span: u64) -> bool {
        let since = self.0.lock().as_ref().filter(|sent| sent.span == span).and_then(|sent| sent.since);
        since.is_some_and(|since| since.elapsed() > TIME_TO_BE_SEEN)
    }
}

impl Config {
    /// As much of the lease as a holder trusts unannounced.
    pub(super) fn short_lease(&self) -> Duration {
        self.lease.min(LONGEST_SHORT_LEASE)
    }

    fn has_long_lease(&self) -> bool {
        self.lease > LONGEST_SHORT_LEASE
    }
}

impl Client {
    /// Gives the lease that a new grant may count on.
    pub(super) fn begin_holding(&self, request: &Request) -> Duration {
        if self.config.has_long_lease() && self.config.reads_info {
            self.config.holders.lock().owners.insert(request.owner);
            return self.config.short_lease();
        }
        request.lease
    }

    /// Reads the reply to a renewal, and gives the lease that it may count on.
    pub(crate) async fn renewal(
        &self,
        reply: &Reply,
        request: &Request,
        lease: Duration,
    ) -> Result<Option<Duration>, LockError> {
        if !reply.replicated_yes().await? {
            return Ok(None);
        }
        if !self.config.has_long_lease() {
            return Ok(Some(lease));
        }
        // Any other length is for a lock that is kept past its guard, which nobody trusts.
        if lease != request.lease {
            self.end_holding(request.owner);
            self.withdraw().await;
        }
        let holders = self.config.holders.lock();
        let is_unseen = holders.owners.contains(&request.owner)
            && !reply.session.trust.announcement.has_been_seen(holders.span);
        Ok(Some(if is_unseen { self.config.short_lease() } else { lease }))
    }

    pub(crate) fn end_holding(&self, owner: Owner) {
        if self.config.has_long_lease() {
            let mut holders = self.config.holders.lock();
            if holders.owners.remove(&owner) && holders.owners.is_empty() {
                holders.span += 1;
            }
        }
    }

    /// Takes back the announcement of a span that has ended, since the process may exit before its next
    /// heartbeat would. A failure only leaves the pause longer than it need be.
    pub(crate) async fn withdraw(&self) {
        if self.config.has_long_lease() {
            Box::pin(join_all(self.primaries().iter().map(|node| self.withdraw_from(node)))).await;
        }
    }

    async fn withdraw_from(&self, node: &Node) -> Option<()> {
        let (config, session) = (&self.config, node.session().ok()?);
        let span = config.holders.lock().span;
        let Sent { beacon, span, .. } =
            session.trust.announcement.0.lock().take_if(|sent| sent.span < span)?;
        let field = format!("lease:{}:{}:{span}", millis(config.lease), config.id);
        session.link.ask(redis::cmd("HDEL").arg(beacon).arg(field)).await.ok().map(drop)
    }
}
