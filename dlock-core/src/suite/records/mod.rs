//! The behaviour of a `RecordStore`, checked by calling it as core does, and as late messages do.

mod claims;
mod late;
mod operating;

use std::{
    fmt,
    panic::AssertUnwindSafe,
    sync::Arc,
    time::{Duration, SystemTime},
};

use futures_util::{
    FutureExt,
    future::{BoxFuture, join_all},
};
use tokio::time::timeout;

use super::{PATIENCE, eventually};
use crate::{
    LockError, Locker,
    backend::{
        Answer, ClaimRequest, Ending, Identity, Origin, Owner, Record, RecordState, RecordStore, retry,
    },
};

type Case = (&'static str, fn(Store) -> BoxFuture<'static, ()>);

const CASES: &[Case] = cases![
    claims::one_of_many_claims_runs,
    claims::a_reply_and_its_origin_are_kept_whole,
    claims::every_call_answers_the_same_twice,
    claims::only_the_owner_renews_or_ends,
    claims::a_lapsed_claim_is_unknown_until_it_is_renewed_or_ended,
    claims::only_an_unknown_outcome_of_the_same_request_is_taken_over,
    claims::a_record_that_is_missing_is_written_again,
    claims::a_record_goes_after_its_retention,
    late::a_withdrawn_owner_never_comes_back,
    late::a_bar_outlasts_other_owners,
    late::an_ending_is_not_undone_by_its_own_claim_or_renewal,
    late::an_old_ending_leaves_the_next_owner_alone,
    operating::only_an_unknown_outcome_is_settled,
    operating::a_listing_pages_through_each_state,
];

/// The behaviour suite for idempotency records, aimed at one store.
///
/// ```
/// # #[tokio::main(flavor = "current_thread")]
/// # async fn main() {
/// use dlock_core::{Locker, suite::RecordSuite};
///
/// RecordSuite::of(&Locker::memory()).run().await;
/// # }
/// ```
#[derive(Clone)]
#[must_use]
pub struct RecordSuite {
    store: Arc<dyn RecordStore>,
    /// Keeps the store connected.
    _locker: Option<Locker>,
}

impl RecordSuite {
    /// The store may hold other records.
    pub fn new(store: Arc<dyn RecordStore>) -> Self {
        Self { store, _locker: None }
    }

    /// The suite for a `Locker`'s own store.
    ///
    /// # Panics
    ///
    /// If that store keeps no records.
    pub fn of(locker: &Locker) -> Self {
        Self {
            store: locker.backend().records().expect("the store keeps records"),
            _locker: Some(locker.clone()),
        }
    }

    /// Runs the cases, each on keys of its own.
    ///
    /// # Panics
    ///
    /// With the names of the cases that failed.
    pub async fn run(self) {
        let runs = CASES.iter().map(|(name, case)| {
            let run = AssertUnwindSafe(timeout(PATIENCE * 2, case(Store(self.store.clone())))).catch_unwind();
            run.map(move |outcome| (!matches!(outcome, Ok(Ok(())))).then_some(*name)).boxed()
        });
        let failed: Vec<_> = join_all(runs.collect::<Vec<_>>()).await.into_iter().flatten().collect();
        assert!(failed.is_empty(), "these cases failed: {failed:?}");
    }
}

impl fmt::Debug for RecordSuite {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("RecordSuite").finish_non_exhaustive()
    }
}

/// A first attempt on a key of its own, which does not lapse while a case runs.
fn fresh() -> ClaimRequest {
    let started = SystemTime::UNIX_EPOCH + Duration::from_millis(1_700_000_000_123);
    let origin = Origin::new("k|'\"%é", "POST /orders/{id}", started, Arc::new(Identity::of_this_process()));
    let claim = ClaimRequest::new(rand::random(), rand::random());
    ClaimRequest { lease: PATIENCE * 4, retention: PATIENCE * 4, origin: Some(Arc::new(origin)), ..claim }
}

/// Another attempt at the same request.
fn rival(claim: &ClaimRequest) -> ClaimRequest {
    ClaimRequest { owner: Owner::random(), ..claim.clone() }
}

fn done(reply: &'static str) -> Ending {
    Ending::Done(reply.into())
}

/// The store under test, with passing failures retried.
struct Store(Arc<dyn RecordStore>);

async fn answer<'a, T>(call: impl FnMut() -> Answer<'a, T>) -> T {
    retry("suite", PATIENCE, call).await.expect("the store answers")
}

impl Store {
    async fn claim(&self, claim: &ClaimRequest) -> Option<Record> {
        answer(|| self.0.claim(claim)).await
    }

    /// A claim that nobody waits for any more, so its answer does not matter.
    async fn claim_late(&self, claim: &ClaimRequest) {
        let _: Result<_, LockError> = self.0.claim(claim).await;
    }

    async fn renew(&self, claim: &ClaimRequest) -> bool {
        answer(|| self.0.renew(claim)).await
    }

    async fn end(&self, claim: &ClaimRequest, ending: Ending) -> bool {
        answer(|| self.0.end(claim, &ending)).await
    }

    async fn withdraw(&self, claim: &ClaimRequest) {
        answer(|| self.0.withdraw(claim)).await;
    }

    async fn settle(&self, claim: &ClaimRequest, ending: Ending) -> bool {
        answer(|| self.0.settle(claim, &ending)).await
    }

    async fn get(&self, claim: &ClaimRequest) -> Option<Record> {
        answer(|| self.0.get(&claim.key)).await
    }

    async fn state(&self, claim: &ClaimRequest) -> Option<RecordState> {
        self.get(claim).await.map(|record| record.state)
    }

    async fn running(&self) -> ClaimRequest {
        let claim = fresh();
        assert_eq!(self.claim(&claim).await, None);
        claim
    }

    async fn ended(&self, ending: Ending) -> ClaimRequest {
        let claim = self.running().await;
        assert!(self.end(&claim, ending).await);
        claim
    }

    /// A claim whose runner went silent. Renewed, it does not lapse again.
    async fn lapsed(&self) -> ClaimRequest {
        let claim = fresh();
        assert_eq!(
            self.claim(&ClaimRequest { lease: Duration::from_millis(100), ..claim.clone() }).await,
            None
        );
        let is_unknown = || async { self.state(&claim).await == Some(RecordState::Unknown(claim.owner)) };
        eventually("the claim lapses", is_unknown).await;
        claim
    }
}
