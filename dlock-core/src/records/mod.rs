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
mod list;
mod lookups;
#[cfg(feature = "http")]
mod reply;
mod run;
#[cfg(any(feature = "postgres", feature = "sqlite"))]
pub mod sql;
mod unknown;

use std::{
    fmt,
    sync::Arc,
    time::{Duration, SystemTime},
};

pub use claim::Claim;
pub use id::{Hasher, KeyKind, record_id, scope_digest};
pub use list::ListRecords;
#[cfg(feature = "http")]
pub use reply::{ReplyEncoder, StoredReply};

use self::{lookups::Lookups, run::Run};
pub use crate::backend::{
    ClaimRequest, Digest, Ending, Origin, Progress, Record, RecordId, RecordInfo, RecordPage, RecordState,
    RecordStore,
};
use crate::{
    LockError, Locker,
    backend::{DEFAULT_RETENTION, LONGEST_KEEP, Owner, within},
    runtime::{journal::Journal, telemetry},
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
    shared: Arc<Shared>,
    retention: Duration,
    retention_is_chosen: bool,
    take_over: bool,
}

struct Shared {
    locker: Locker,
    store: Arc<dyn RecordStore>,
    journal: Option<Arc<Journal>>,
    lookups: Lookups,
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
        Ok(Self::of(locker, store, locker.journal().cloned()))
    }

    /// Keeps records in a store of your own.
    pub fn with_store(locker: &Locker, store: Arc<dyn RecordStore>) -> Self {
        Self::of(locker, store, None)
    }

    fn of(locker: &Locker, store: Arc<dyn RecordStore>, journal: Option<Arc<Journal>>) -> Self {
        let lookups = Lookups::new(locker.settings().timeout / 2);
        Self {
            shared: Arc::new(Shared { locker: locker.clone(), store, journal, lookups }),
            retention: DEFAULT_RETENTION,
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
        &self.shared.locker
    }

    /// Where the records are, for a store of your own that wraps it.
    pub fn store(&self) -> &Arc<dyn RecordStore> {
        &self.shared.store
    }

    /// Becomes the only runner of the record `id`, or gets that record, in one round trip.
    ///
    /// # Cancel safety
    ///
    /// If this fails or is dropped, a claim that did reach the store, or reaches it later, is freed in
    /// the background. If the process ends first, its outcome is unknown.
    pub async fn claim(&self, id: Digest, fingerprint: Digest) -> Result<Claimed, LockError> {
        self.claim_named(id, fingerprint, "", "").await
    }

    /// [`claim`](Self::claim), with the key and the route that logs and [listings](Self::list) show.
    pub async fn claim_named(
        &self,
        id: Digest,
        fingerprint: Digest,
        key: impl Into<String>,
        route: impl Into<String>,
    ) -> Result<Claimed, LockError> {
        let _waiting = self
            .shared
            .locker
            .workload()
            .admit_claim()
            .inspect_err(|error| telemetry::refused("claim", error))?;
        let origin = Origin::new(key, route, SystemTime::now(), self.shared.locker.identity().clone());
        let run = Run::new(self, self.request(id, fingerprint, Some(Arc::new(origin))));
        let mut claim = Claim::unsent(run.clone());
        let attempt = || {
            let reached = self.shared.store.reach(&id);
            if reached.is_ok() {
                // Nothing has run yet, so dropping the claim frees the key.
                claim.ending = Some(Ending::Free);
            }
            async { reached.map(|()| run.claim())?.await }
        };
        let Some(record) = self.shared.locker.ask("claim", attempt).await? else {
            claim.ending = Some(Ending::Unknown);
            run.start_renewing();
            return Ok(Claimed::New(claim));
        };
        // An attempt that is still on its way could land once the key's runner has freed it.
        claim.ending = run.is_in_doubt().then_some(Ending::Free);
        if matches!(record.state, RecordState::Unknown(_)) {
            unknown::report("retry", &id, record.origin.as_ref());
        }
        Ok(Claimed::Existing(record))
    }

    /// The record with this id, if there is one.
    pub async fn get(&self, id: &Digest) -> Result<Option<Record>, LockError> {
        self.shared.locker.ask("record", || self.shared.store.get(id)).await
    }

    fn request(&self, key: Digest, fingerprint: Digest, origin: Option<Arc<Origin>>) -> ClaimRequest {
        let (retention, take_over, lease) =
            (self.retention, self.take_over, self.shared.locker.settings().lease);
        ClaimRequest { key, fingerprint, owner: Owner::random(), lease, retention, take_over, origin }
    }

    fn timeout(&self) -> Duration {
        self.shared.locker.settings().timeout
    }
}

impl fmt::Debug for Records {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Records").field("retention", &self.retention).finish_non_exhaustive()
    }
}
