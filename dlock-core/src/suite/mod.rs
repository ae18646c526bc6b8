//! The behaviour that every store must show: [`Suite`] for locks, and [`RecordSuite`] for records.
//!
//! ```
//! # #[tokio::main(flavor = "current_thread")]
//! # async fn main() {
//! use dlock_core::{Builder, backend::MemoryBackend, suite::Suite};
//!
//! let store = MemoryBackend::default();
//! Suite::new(move || Builder::from_backend(store.clone())).ordered().shapes().run().await;
//! # }
//! ```

macro_rules! cases {
    ($($case:path),* $(,)?) => {
        &[$((stringify!($case), |context| Box::pin($case(context)))),*]
    };
}

mod exclusion;
mod leases;
mod operating;
mod records;
mod shapes;
mod turns;

use std::{fmt, panic::AssertUnwindSafe, sync::Arc, time::Duration};

use futures_util::{FutureExt, StreamExt, future::BoxFuture, stream};
use parking_lot::Mutex;
use tokio::time::{sleep, timeout};

pub use self::records::RecordSuite;
use crate::{Builder, Guard, LockInfo, Locker, backend::Owner};

const LEASE: Duration = Duration::from_secs(2);
const ONE_LEASE_ON_A_BUSY_MACHINE: Duration = LEASE.saturating_mul(3);
/// How long anything that must happen may take. No case measures speed.
const PATIENCE: Duration = Duration::from_secs(60);

type Case = (&'static str, fn(Context) -> BoxFuture<'static, ()>);

const EVERY_STRATEGY: &[Case] = cases![
    leases::renewal_keeps_a_lock_for_three_leases,
    leases::max_hold_tells_the_holder_before_a_successor_enters,
    leases::a_crashed_holder_is_succeeded,
    leases::hold_at_least_outlasts_the_guard_and_the_lease,
    leases::hold_at_least_outlasts_the_process,
    leases::run_out_keeps_the_lock_until_its_lease_ends,
    leases::an_older_renewal_or_grant_undoes_no_later_one,
    exclusion::a_held_key_is_busy,
    exclusion::contenders_take_turns_with_rising_tokens,
    exclusion::distinct_names_never_meet,
    exclusion::bad_keys_are_refused,
    exclusion::a_guard_outlives_its_locker,
    exclusion::cancelling_at_any_await_leaves_nothing,
    exclusion::only_the_owner_renews_or_releases,
    shapes::lock_all_takes_all_or_none,
    shapes::lock_all_never_deadlocks,
    shapes::losing_one_key_loses_the_guard,
    operating::inspect_shows_the_holder,
    operating::list_pages_through_a_prefix,
    operating::force_release_tells_the_holder_first,
    operating::force_release_frees_a_lock_that_is_kept_past_its_guard,
];
const ORDERED: &[Case] =
    cases![exclusion::waiters_enter_in_arrival_order, leases::crashed_waiters_do_not_stall_the_line];
const SHAPES: &[Case] = cases![
    shapes::a_crashed_permit_comes_back,
    shapes::readers_share_and_a_writer_keeps_its_place,
    shapes::no_reader_beside_a_writer,
    shapes::permits_admit_exactly_their_count,
    shapes::permit_counts_must_agree,
    shapes::waiters_counts_must_agree,
    operating::force_release_ends_every_reader,
];
const TURNS: &[Case] = cases![
    turns::turns_and_arrival_order_exclude_each_other,
    turns::callers_follow_each_other_and_each_keeps_its_lock,
    turns::each_caller_has_its_own_deadline,
    turns::force_release_ends_a_turn,
    turns::drawn_tokens_are_below_those_of_later_grants,
];
const ORDERED_TURNS: &[Case] = cases![turns::a_process_keeps_its_place_and_has_one_turn_at_a_time];
const NO_TURNS: &[Case] = cases![turns::turns_are_refused];
const NEED_LISTING: &[Case] = cases![
    exclusion::distinct_names_never_meet,
    exclusion::cancelling_at_any_await_leaves_nothing,
    operating::list_pages_through_a_prefix,
];
const NO_SHAPES: &[Case] = cases![shapes::other_shapes_are_refused];

/// The behaviour suite, aimed at one store.
#[derive(Clone)]
#[must_use]
pub struct Suite {
    builder: Arc<dyn Fn() -> Builder + Send + Sync>,
    /// Many TLS handshakes at once would stall a small server for longer than the short lease allows.
    connecting: Arc<tokio::sync::Mutex<()>>,
    at_once: usize,
    ordered: bool,
    shapes: bool,
    lists: bool,
}

impl Suite {
    /// Each call of `builder` must give a separate `Locker` on the same store.
    pub fn new(builder: impl Fn() -> Builder + Send + Sync + 'static) -> Self {
        Self {
            builder: Arc::new(builder),
            connecting: Arc::default(),
            at_once: 8,
            ordered: false,
            shapes: false,
            lists: true,
        }
    }

    /// The strategy serves waiters in arrival order, so check that too.
    pub fn ordered(self) -> Self {
        Self { ordered: true, ..self }
    }

    /// The strategy has shared locks and permits. Without this, it must refuse them.
    pub fn shapes(self) -> Self {
        Self { shapes: true, ..self }
    }

    /// How many cases run together, each with a few `Locker`s. 8 by default.
    pub fn at_once(self, cases: usize) -> Self {
        Self { at_once: cases.max(1), ..self }
    }

    /// The store cannot list its locks. That also ends the check that each case leaves nothing.
    pub fn without_listing(self) -> Self {
        Self { lists: false, ..self }
    }

    /// Runs the cases, each on names of its own, with a lease of 2 s.
    ///
    /// # Panics
    ///
    /// With the names of the cases that failed.
    pub async fn run(self) {
        let ordered = if self.ordered { ORDERED } else { &[] };
        let shapes = if self.shapes { SHAPES } else { NO_SHAPES };
        let turns = match self.connect().await.backend().supports_turns() {
            true => [TURNS, if self.ordered { ORDERED_TURNS } else { &[] }].concat(),
            false => NO_TURNS.to_vec(),
        };
        let cases = [EVERY_STRATEGY, ordered, shapes, &turns].concat();
        let is_among = |case: &Case, cases: &[Case]| cases.iter().any(|other| other.0 == case.0);
        let runs = cases.into_iter().filter(|case| self.lists || !is_among(case, NEED_LISTING)).map(
            |(name, case)| {
                let namespace = format!("suite-{}:", Owner::random());
                let context = Context { suite: self.clone(), namespace, lockers: Arc::default() };
                let run = async move {
                    case(context.clone()).await;
                    if context.suite.lists {
                        context.assert_nothing_is_left().await;
                    }
                };
                AssertUnwindSafe(timeout(PATIENCE * 2, run))
                    .catch_unwind()
                    .map(move |outcome| (!matches!(outcome, Ok(Ok(())))).then_some(name))
                    .boxed()
            },
        );
        let runs: Vec<_> = runs.collect();
        let outcomes: Vec<_> = stream::iter(runs).buffer_unordered(self.at_once).collect().await;
        let failed: Vec<_> = outcomes.into_iter().flatten().collect();
        assert!(failed.is_empty(), "these cases failed: {failed:?}");
    }

    async fn connect(&self) -> Locker {
        let builder = (self.builder)().lease(LEASE).wait(PATIENCE).operation_timeout(PATIENCE / 6);
        let _turn = self.connecting.lock().await;
        builder.connect().await.expect("the store is up")
    }
}

impl fmt::Debug for Suite {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Suite").field("ordered", &self.ordered).field("shapes", &self.shapes).finish()
    }
}

#[derive(Clone)]
struct Context {
    suite: Suite,
    namespace: String,
    /// Kept until the case is checked, so that closing a session cannot do its cleaning.
    lockers: Arc<Mutex<Vec<Locker>>>,
}

impl Context {
    fn key(&self, name: &str) -> String {
        format!("{}{name}", self.namespace)
    }

    async fn locker(&self) -> Locker {
        let locker = self.suite.connect().await;
        self.lockers.lock().push(locker.clone());
        locker
    }

    async fn pair(&self) -> (Locker, Locker) {
        (self.locker().await, self.locker().await)
    }

    /// Runs `work` with a `Locker` in a runtime of its own, then stops that runtime and the `Locker`'s dead.
    async fn crash_after<T, F>(&self, work: impl FnOnce(Locker) -> F + Send + 'static)
    where
        F: Future<Output = T>,
    {
        let context = self.clone();
        let crash = move || {
            let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
            runtime.block_on(async {
                let locker = context.suite.connect().await;
                std::mem::forget(work(locker.clone()).await);
                locker.own_runtime().crash().await;
                std::mem::forget(locker);
            });
        };
        tokio::task::spawn_blocking(crash).await.unwrap();
    }

    async fn assert_nothing_is_left(&self) {
        let locker = self.locker().await;
        eventually("nothing is left", || async { list_all(&locker, &self.namespace, 1000).await.is_empty() })
            .await;
    }
}

async fn list_all(locker: &Locker, prefix: &str, limit: usize) -> Vec<LockInfo> {
    let mut page = locker.list(prefix).limit(limit).await.unwrap();
    let mut locks = page.locks;
    while let Some(cursor) = page.next {
        page = locker.list(prefix).limit(limit).after(cursor).await.unwrap();
        locks.append(&mut page.locks);
    }
    locks
}

async fn eventually<F: Future<Output = bool>>(what: &str, mut condition: impl FnMut() -> F) {
    let wait = async {
        while !condition().await {
            sleep(Duration::from_millis(10)).await;
        }
    };
    timeout(PATIENCE, wait).await.unwrap_or_else(|_| panic!("timed out until {what}"));
}

async fn until_waiting(locker: &Locker, key: &str, count: usize) {
    let waiting =
        || async { locker.inspect(key).await.unwrap().and_then(|lock| lock.waiters) == Some(count) };
    eventually("the waiters are in line", waiting).await;
}

#[track_caller]
fn assert_busy(outcome: Result<Guard, crate::LockError>) {
    assert!(matches!(outcome, Err(crate::LockError::Busy { .. })), "expected Busy, got {outcome:?}");
}
