//! A `Locker` outlives, and does not wait for, any runtime that has used it.

use std::{future::pending, time::Duration};

use dlock_core::{
    Builder, LockError, Locker,
    records::{Claimed, RecordState, Records},
};
use dlock_tests::{
    PATIENCE, eventually,
    postgres::Postgres,
    redis::{
        Cluster, Redis,
        deployment::{Deployment, Strategy, connect},
    },
    zookeeper::ZooKeeper,
};
use futures_util::{FutureExt, future::join_all};
use tokio::{runtime::Runtime, task::spawn_blocking, time::sleep};

use super::LEASE;

/// A runtime that runs only when it is told to.
struct Side(Option<Runtime>);

impl Side {
    fn new() -> Self {
        Self(Some(tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap()))
    }

    async fn run<T: Send + 'static>(&mut self, work: impl Future<Output = T> + Send + 'static) -> T {
        let runtime = self.0.take().unwrap();
        let (output, runtime) = spawn_blocking(move || (runtime.block_on(work), runtime)).await.unwrap();
        self.0 = Some(runtime);
        output
    }

    async fn connect(&mut self, builder: Builder) -> Locker {
        self.run(builder.wait(PATIENCE).operation_timeout(PATIENCE / 6).connect()).await.unwrap()
    }
}

impl Drop for Side {
    fn drop(&mut self) {
        self.0.take().into_iter().for_each(Runtime::shutdown_background);
    }
}

async fn on_every_store(case: impl AsyncFn(Builder)) {
    let deployments = join_all(Strategy::ALL.map(Deployment::start)).await;
    let (cluster, zookeeper, pooled) =
        tokio::join!(Cluster::start(), ZooKeeper::with("minSessionTimeout=5000"), Redis::start());
    let postgres = Postgres::start().await;
    let urls = deployments.iter().map(Deployment::direct_url);
    let urls = urls.chain([cluster.url(), zookeeper.url(), postgres.url(), "memory://".into()]);
    // The pool's idle connection belongs to a runtime that never runs again.
    let (pool, mut idle) =
        (deadpool_redis::Config::from_url(pooled.url()).create_pool(None).unwrap(), Side::new());
    let used = pool.clone();
    idle.run(async move { drop(used.get().await.unwrap()) }).await;
    join_all(urls.map(Locker::builder).chain([Builder::from_pool(pool)]).map(|builder| case(builder))).await;
}

#[tokio::test]
async fn an_idle_runtime_costs_nobody_a_lock() {
    on_every_store(async |builder| {
        let mut side = Side::new();
        let locker = side.connect(builder.lease(LEASE * 2)).await;
        let first = side.run(locker.lock("first").into_future()).await.unwrap();
        let later = locker.lock("later").await.unwrap();
        assert_eq!(later.protect(sleep(LEASE * 5 / 2)).await, Ok(()));
        assert_eq!(first.release().await, Ok(()));
    })
    .await;
}

#[tokio::test]
async fn waiters_on_an_idle_runtime_leave_the_line_when_their_wait_is_over() {
    on_every_store(async |builder| {
        // Expiry cannot do the cleaning.
        let locker = builder.lease(PATIENCE * 10).operation_timeout(LEASE * 3).connect().await.unwrap();
        let (holder, mut side) = (locker.lock("a").await.unwrap(), Side::new());
        let (shared, waits) = (locker.clone(), [(); 3].map(|()| locker.lock("a").wait(LEASE * 3)));
        let queue = async move {
            let waiters = waits.map(|wait| tokio::spawn(wait.into_future()));
            let line = async || shared.inspect("a").await.unwrap().unwrap().waiters;
            eventually("they are in line", || async { line().await.is_none_or(|count| count == 3) }).await;
            // Their own answers come by other ways than that of `inspect`.
            sleep(LEASE / 2).await;
            waiters
        };
        let waiters = side.run(queue).await;
        holder.release().await.unwrap();
        let _next = locker.lock("a").wait(PATIENCE).await.unwrap();
        for outcome in side.run(join_all(waiters)).await {
            assert!(outcome.unwrap().is_err(), "a waiter took a grant that had been withdrawn");
        }
    })
    .await;
}

#[tokio::test]
async fn a_locker_outlives_its_first_runtime() {
    on_every_store(async |builder| {
        let locker = Side::new().connect(builder.lease(PATIENCE)).await;
        for _ in 0..3 {
            let shared = locker.clone();
            let contend = async move {
                let (guard, waiter) = (shared.lock("a").await?, shared.lock("a").into_future());
                let (successor, released) = tokio::join!(biased; waiter, guard.release());
                released.and(successor?.release().await)
            };
            assert_eq!(Side::new().run(contend).await, Ok(()));
        }
        assert_eq!(locker.health().await, Ok(()));
    })
    .await;
}

#[tokio::test]
async fn what_a_runtime_leaves_behind_is_cleaned_up() {
    on_every_store(async |builder| {
        // Expiry cannot do the cleaning.
        let builder = builder.lease(PATIENCE * 10).wait(PATIENCE / 2).operation_timeout(PATIENCE / 2);
        let locker = builder.connect().await.unwrap();
        for ends in [false, true] {
            let (mut side, shared, key) = (Side::new(), locker.clone(), [u8::from(ends); 32]);
            let leave = async move {
                let records = Records::new(&shared).ok();
                let guard = shared.lock("a").await.unwrap();
                if let Some(records) = &records {
                    let Ok(Claimed::New(claim)) = records.claim(key, key).await else { panic!("a new key") };
                    drop(claim.complete("paid".into()));
                }
                drop(guard);
                records
            };
            let records = side.run(leave).await;
            let _idle = (!ends).then_some(side);
            locker.lock("a").await.unwrap().release().await.unwrap();
            let Some(records) = records else { continue };
            let is_stored = || async {
                records.get(&key).await.unwrap().unwrap().state == RecordState::Done("paid".into())
            };
            eventually("the reply is stored", is_stored).await;
        }
    })
    .await;
}

#[tokio::test]
async fn connections_end_with_their_runtime_and_with_the_last_handle() {
    let redis = Redis::start().await;
    let others = async || redis.info("connected_clients").await.parse::<usize>().unwrap() - 1;
    let locker = connect(redis.url(), PATIENCE * 10).await;
    for number in 0..20 {
        drop(Side::new().run(locker.lock(number.to_string()).into_future()).await.unwrap());
    }
    eventually("only the `Locker`'s and this runtime's are left", || async { others().await == 3 }).await;
    let guard = locker.lock("a").await.unwrap();
    drop(locker);
    guard.release().await.unwrap();
    eventually("none is left", || async { others().await == 0 }).await;
}

#[tokio::test]
async fn a_clock_that_is_paused_after_the_grant_is_followed() {
    let guard = Locker::memory().lock("a").max_hold(Duration::from_secs(60)).await.unwrap();
    tokio::time::pause();
    assert_eq!(guard.protect(sleep(Duration::from_secs(59))).await, Ok(()));
    assert!(matches!(guard.protect(pending::<()>()).await, Err(LockError::Lost { .. })));
}

#[tokio::test]
async fn a_call_that_is_no_longer_polled_holds_up_no_other() {
    let postgres = Postgres::start().await;
    let locker = Locker::builder(postgres.url()).operation_timeout(PATIENCE / 6).connect().await.unwrap();
    // The store's thread may answer within the first poll.
    let mut calls = (0..100).map(|number| locker.lock(number.to_string()).into_future());
    let _parked = calls.find_map(|mut call| (&mut call).now_or_never().is_none().then_some(call)).unwrap();
    assert_eq!(locker.lock("b").await.unwrap().release().await, Ok(()));
}
