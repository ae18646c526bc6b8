//! Idempotency records: who is running a key, and what it answered.
//!
//! `IdempotencyLayer` in dlock-tower is built on this. Use it directly to give the layer a
//! [`RecordStore`] of your own, or to run something once outside HTTP.
//!
//! ```
//! # #[tokio::main(flavor = "current_thread")]
//! # async fn main() -> Result<(), dlock_core::LockError> {
//! use dlock_core::records::{Claimed, RecordState, Records};
//!
//! let records = Records::new(&dlock_core::Locker::memory())?;
//! let (key, fingerprint) = ([1; 32], [2; 32]);
//! if let Claimed::New(claim) = records.claim(key, fingerprint).await? {
//!     claim.complete("paid".into()).await;
//! }
//! assert_eq!(records.get(&key).await?.unwrap().state, RecordState::Done("paid".into()));
//! # Ok(())
//! # }
//! ```

mod claim;
mod id;
#[cfg(feature = "http")]
mod reply;

use std::{fmt, sync::Arc, time::Duration};

pub use claim::Claim;
pub use id::{Hasher, KeyKind, record_id, scope_digest};
#[cfg(feature = "http")]
pub use reply::{ReplyEncoder, StoredReply};

pub use crate::backend::{ClaimRequest, Digest, Ending, Record, RecordState, RecordStore};
use crate::{
    LockError, Locker,
    backend::{LONGEST_KEEP, Owner, within},
    runtime::telemetry,
};

/// The outcome of [`Records::claim`].
#[derive(Debug)]
#[must_use]
pub enum Claimed {
    /// The caller is the key's only runner.
    New(Claim),
    /// The key has been used.
    Existing(Record),
}

/// A handle on a record store, with a `Locker`'s lease, timeout, limits and `shutdown`.
#[derive(Clone)]
pub struct Records {
    locker: Locker,
    store: Arc<dyn RecordStore>,
    retention: Duration,
    retention_is_chosen: bool,
    take_over: bool,
}

impl Records {
    /// Keeps records in the `Locker`'s own store, or says that it cannot keep them.
    pub fn new(locker: &Locker) -> Result<Self, LockError> {
        let store = locker.backend().records().ok_or_else(|| {
            LockError::Unsupported(
                "this store cannot keep idempotency records; connect a separate Locker to one that can"
                    .into(),
            )
        })?;
        Ok(Self::with_store(locker, store))
    }

    /// Keeps records in a store of your own.
    pub fn with_store(locker: &Locker, store: Arc<dyn RecordStore>) -> Self {
        Self {
            locker: locker.clone(),
            store,
            retention: Duration::from_secs(24 * 3600),
            retention_is_chosen: false,
            take_over: false,
        }
    }

    /// How long a record is kept: 1 ms to a year, and 24 h by default.
    pub fn retention(self, retention: Duration) -> Result<Self, LockError> {
        within("the retention", retention, Duration::from_millis(1)..=LONGEST_KEEP)?;
        Ok(Self { retention, retention_is_chosen: true, ..self })
    }

    /// Keeps records for a week, unless a retention is set before or after. Webhook senders retry for days.
    #[must_use]
    pub fn a_week_by_default(self) -> Self {
        if self.retention_is_chosen {
            self
        } else {
            Self { retention: Duration::from_secs(7 * 24 * 3600), ..self }
        }
    }

    /// Lets a claim replace one whose runner crashed or went silent. That work may then run twice.
    #[must_use]
    pub fn take_over_unknown(self) -> Self {
        Self { take_over: true, ..self }
    }

    /// The `Locker` whose `shutdown` drains this handle's work.
    pub fn locker(&self) -> &Locker {
        &self.locker
    }

    /// Becomes the only runner of `key`, or gets its record, in one round trip.
    ///
    /// # Cancel safety
    ///
    /// If this fails or is dropped, a claim that did reach the store is freed in the background, for up
    /// to a minute. Failing that, its outcome is unknown.
    pub async fn claim(&self, key: Digest, fingerprint: Digest) -> Result<Claimed, LockError> {
        let _waiting =
            self.locker.workload().admit_waiter().inspect_err(|error| telemetry::refused("claim", error))?;
        let request = self.request(key, fingerprint, Owner::random());
        let mut claim = Claim::unsent(self, request.clone());
        let attempt = || match self.store.reach(&key) {
            Ok(()) => {
                claim.may_be_stored();
                self.store.claim(&request)
            }
            Err(error) => Box::pin(std::future::ready(Err(error))),
        };
        match self.locker.ask("claim", attempt).await? {
            None => {
                claim.confirm();
                Ok(Claimed::New(claim))
            }
            Some(record) => {
                claim.dismiss();
                Ok(Claimed::Existing(record))
            }
        }
    }

    /// The key's record, if it has one.
    pub async fn get(&self, key: &Digest) -> Result<Option<Record>, LockError> {
        self.locker.ask("record", || self.store.get(key)).await
    }

    /// Ends a claim whose outcome is unknown. False, with nothing changed, for a key in any other state.
    pub async fn settle(&self, key: &Digest, ending: Ending) -> Result<bool, LockError> {
        let Some(Record { fingerprint, state: RecordState::Unknown(owner) }) = self.get(key).await? else {
            return Ok(false);
        };
        let request = self.request(*key, fingerprint, owner);
        self.locker.ask("settle", || self.store.end(&request, &ending)).await
    }

    fn request(&self, key: Digest, fingerprint: Digest, owner: Owner) -> ClaimRequest {
        let Self { retention, take_over, .. } = *self;
        ClaimRequest { key, fingerprint, owner, lease: self.locker.settings().lease, retention, take_over }
    }

    fn timeout(&self) -> Duration {
        self.locker.settings().timeout
    }
}

impl fmt::Debug for Records {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Records").field("retention", &self.retention).finish_non_exhaustive()
    }
}
