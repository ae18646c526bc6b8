//! All that a store needs: both traits, their requests, waiting, batching, options and TLS.

pub mod batch;
mod crowd;
mod identity;
mod info;
mod options;
mod payload;
mod per_runtime;
mod record_info;
mod records;
mod request;
mod retry;
mod settings;
#[cfg(any(feature = "postgres", feature = "sqlite"))]
pub mod sql;
mod tls;
mod url;
mod wait;

use std::{sync::Arc, time::Duration};

pub use futures_util::future::BoxFuture;
use tokio::{sync::watch, time::Instant};

pub use self::{
    crowd::Crowds,
    identity::{Identity, Owner},
    info::{Holder, LockInfo, Page, ServerInfo},
    options::{Options, PasswordSource},
    payload::{LARGE_REPLY, TRANSFER_TIME, Window},
    per_runtime::PerRuntime,
    record_info::{Origin, Progress, RecordId, RecordInfo, RecordPage},
    records::{BARRED_FOR, ClaimRequest, Digest, Ending, Record, RecordState, RecordStore},
    request::{Request, Shape},
    retry::{Pauses, count_failure, retry},
    settings::Settings,
    tls::Tls,
    url::{Address, Credentials, StoreUrl},
    wait::{Backoff, Contender, SILENCE, contend, poll, until},
};
pub(crate) use self::{
    records::DEFAULT_RETENTION,
    settings::{LONGEST_KEEP, within},
};
use crate::LockError;

/// The answer to one call on a store.
pub type Answer<'a, T> = BoxFuture<'a, Result<T, LockError>>;

/// A lock that the store has given to a request.
#[derive(Debug, Clone, Copy)]
#[non_exhaustive]
pub struct Grant {
    /// Higher than the token of every earlier grant of the key.
    pub token: u64,
    /// A moment no later than the start of the lease in the store: when the request was *sent*.
    pub sent: Instant,
    /// How long from `sent` the store keeps the lock without a renewal.
    pub lease: Duration,
}

impl Grant {
    /// A grant with these fields.
    pub fn new(token: u64, sent: Instant, lease: Duration) -> Self {
        Self { token, sent, lease }
    }
}

/// One way of locking on one kind of store.
///
/// Any future may be dropped, and any call repeated, so each must be harmless when it runs twice, and
/// when it reaches the store after a later call: it must not shorten a lock, wipe a revocation, or take a
/// lock that has been released.
/// Report a passing failure as [`LockError::Unavailable`]: core retries those and no others.
///
/// Calls come from any runtime that uses the `Locker`, and renewals from the `Locker`'s own thread.
/// The manual's page on writing a strategy has a whole example.
pub trait Backend: Send + Sync + 'static {
    /// Takes the lock, or fails by the later of the request's deadline and its timeout, as [`contend`] does.
    /// Core drops a call that goes on past that.
    ///
    /// Core calls [`release`](Self::release) after every failure or cancellation, except after
    /// [`LockError::Busy`] for a request that does not [wait](Request::waits).
    fn acquire<'a>(&'a self, request: &'a Arc<Request>) -> Answer<'a, Grant>;

    /// Asks the store to keep the lock for at least `lease` from now, if the request still owns it.
    ///
    /// Answers how long it will be kept, or `None` if it is gone or revoked.
    fn renew<'a>(&'a self, request: &'a Arc<Request>, lease: Duration) -> Answer<'a, Option<Duration>>;

    /// Like [`renew`](Self::renew), for a lock whose guard is gone. It must stay taken for `time` even if
    /// this process ends, so a store whose locks end with a session has more to do here.
    fn keep<'a>(&'a self, request: &'a Arc<Request>, time: Duration) -> Answer<'a, Option<Duration>> {
        self.renew(request, time)
    }

    /// Removes whatever the request's owner has in the store, be it the lock or a place in line.
    ///
    /// Called from `Drop` too, so it must not block. Work that it starts before returning is
    /// ordered ahead of the next request from the same runtime.
    fn release(&self, request: &Arc<Request>) -> Answer<'static, ()>;

    /// Takes a lock again that was kept past its guard, for `lease` from now, after the store may have
    /// [lost it](Self::data_losses). It is not held back by a pause, and draws no token.
    ///
    /// Answers whether the request has the lock: not if it is revoked, or another has taken it.
    /// By default it is kept if it is still there.
    fn restore<'a>(&'a self, request: &'a Arc<Request>, lease: Duration) -> Answer<'a, bool> {
        Box::pin(async move { Ok(self.keep(request, lease).await?.is_some()) })
    }

    /// Leaves a kept lock to run out in the store, if that needs no release, and says whether it does.
    /// Core then makes no more calls for this request, so whatever is in memory for it must go.
    fn forget(&self, _request: &Request) -> bool {
        false
    }

    /// Who holds the key and how many wait, or `None` if nobody does either.
    fn inspect<'a>(&'a self, key: &'a str) -> Answer<'a, Option<LockInfo>>;

    /// Whether the store answers, and would grant.
    fn health(&self) -> Answer<'_, ()>;

    /// The servers that take writes, and whether they could lose one. Empty if the strategy cannot tell.
    fn servers(&self) -> Answer<'_, Vec<ServerInfo>> {
        Box::pin(async { Ok(Vec::new()) })
    }

    /// About `limit` of the locks whose names start with `prefix`, from an earlier page's cursor.
    fn list<'a>(&'a self, _prefix: &'a str, _cursor: Option<&'a str>, _limit: usize) -> Answer<'a, Page> {
        Box::pin(async { Err(LockError::Unsupported("this strategy cannot list its locks".into())) })
    }

    /// Makes these holders' next renewal fail, but keeps the lock until they release it or it runs
    /// out, within their own lease from now. `None` stands for another library's holder, which
    /// cannot be told and is removed at once.
    fn revoke<'a>(&'a self, _key: &'a str, _owners: &'a [Option<Owner>]) -> Answer<'a, ()> {
        Box::pin(async { Err(LockError::Unsupported("this strategy cannot force a release".into())) })
    }

    /// Whether the strategy can grant locks of this shape.
    fn supports(&self, shape: Shape) -> bool {
        shape == Shape::Exclusive
    }

    /// Whether the strategy has [`draw_tokens`](Self::draw_tokens), and so can serve callers by turns.
    ///
    /// Core then calls `acquire` for one owner again and again, with no release between. The owner must
    /// keep its place in line.
    fn supports_turns(&self) -> bool {
        false
    }

    /// Gives `count` more tokens for a key that the request has been granted, in rising order. They are
    /// higher than its own, and lower than that of any grant that comes after this answer.
    fn draw_tokens<'a>(&'a self, _request: &'a Request, _count: u64) -> Answer<'a, Vec<u64>> {
        Box::pin(async { Err(LockError::Unsupported("this strategy draws one token for each grant".into())) })
    }

    /// Changes when locks may have gone, such as after a reconnection. Core then renews all at once.
    fn doubts(&self) -> Option<watch::Receiver<()>> {
        None
    }

    /// Changes when the store may have lost data, as in a restart or a failover. The store should then
    /// grant nothing for a while, so that core can write back what it remembers.
    fn data_losses(&self) -> Option<watch::Receiver<()>> {
        None
    }

    /// Where idempotency records go, if this store can keep them.
    fn records(&self) -> Option<Arc<dyn RecordStore>> {
        None
    }
}
