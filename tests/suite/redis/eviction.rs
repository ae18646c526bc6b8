//! A server with a memory limit, which evicts keys that have a time to live.

use std::time::Duration;

use dlock_core::{
    LockError, Locker,
    records::{Claimed, RecordState, Records},
};
use dlock_tests::{
    eventually,
    redis::{
        Redis,
        deployment::{Deployment, builder, connect},
    },
};
use futures_util::future::{join_all, try_join_all};

use super::{LEASE, LONG_LEASE, assert_busy, on_every_strategy, until_waiting};

on_every_strategy!(nothing_that_matters_is_evicted, a_crashed_holder_is_succeeded_and_swept);

async fn evicting(deployment: &Deployment) {
    join_all(deployment.servers.iter().map(Redis::evict_volatile_keys)).await;
}

async fn state(records: &Records, key: u8) -> RecordState {
    match records.claim([key; 32], [0; 32]).await.unwrap() {
        Claimed::Existing(record) => record.state,
        Claimed::New(_) => panic!("a second run"),
    }
}

/// Sends the sweeping to this key's slot, which it would reach within minutes.
async fn until_swept(redis: &Redis, key: &[u8]) {
    let turn = crc16::State::<crc16::XMODEM>::calculate(key) % 16384 / 64;
    let mut look = redis::pipe();
    look.hset(b"lock:\xFFsweep", "turn", turn).ignore().exists(key);
    eventually("it is swept", || async {
        look.query_async::<(bool,)>(&mut redis.connect().await.unwrap()).await.unwrap() == (false,)
    })
    .await;
}

async fn nothing_that_matters_is_evicted(deployment: Deployment) {
    evicting(&deployment).await;
    let (locker, other) = deployment.lockers(LEASE).await;
    let guard = locker.lock("order").await.unwrap();
    assert_eq!(locker.run_once("digest", LONG_LEASE, async {}).await, Ok(Some(())));
    locker.shutdown().await;
    let (records, mut running) = (Records::new(&locker).ok(), None);
    if let Some(records) = &records {
        let Ok(Claimed::New(claim)) = records.claim([1; 32], [0; 32]).await else { panic!("a new key") };
        claim.complete("paid".into()).await;
        running = Some(records.claim([2; 32], [0; 32]).await.unwrap());
    }
    join_all(deployment.servers.iter().map(Redis::squeeze)).await;
    assert_busy(other.lock("order").wait(LEASE * 3 / 2).await);
    assert_eq!(other.run_once("digest", LONG_LEASE, async {}).await, Ok(None));
    if running.is_some() {
        let records = Records::new(&other).unwrap();
        assert_eq!(state(&records, 1).await, RecordState::Done("paid".into()));
        assert_eq!(state(&records, 2).await, RecordState::Running);
    }
    guard.release().await.unwrap();
}

async fn a_crashed_holder_is_succeeded_and_swept(deployment: Deployment) {
    evicting(&deployment).await;
    let (crashing, other) = deployment.lockers(LEASE).await;
    let guard = crashing.lock_all(["order", "forgotten"]).await.unwrap();
    deployment.each_proxy(|proxy| proxy.cut());
    // Polling must not move the deadline, either way.
    let _next = other.lock("order").await.unwrap();
    assert!(guard.is_lost(), "two valid guards");
    join_all(deployment.servers.iter().map(|server| until_swept(server, b"lock:forgotten"))).await;
}

#[tokio::test]
async fn readers_that_were_handed_the_lock_are_not_evicted() {
    let redis = Redis::start().await;
    redis.evict_volatile_keys().await;
    let (locker, other) = (connect(redis.url(), LONG_LEASE).await, connect(redis.url(), LONG_LEASE).await);
    let writer = other.lock("catalog").await.unwrap();
    let readers = tokio::spawn(try_join_all([(); 2].map(|()| locker.lock_shared("catalog").into_future())));
    until_waiting(&other, "catalog", 2).await;
    writer.release().await.unwrap();
    let mut readers = readers.await.unwrap().unwrap();
    redis.squeeze().await;
    readers.remove(0).release().await.unwrap();
    assert_eq!(other.inspect("catalog").await.unwrap().unwrap().holders.len(), 1);
    assert_busy(other.try_lock("catalog").await);
}

#[tokio::test]
async fn records_are_swept_and_a_full_server_takes_no_new_ones() {
    let redis = Redis::start().await;
    redis.evict_volatile_keys().await;
    let records = Records::new(&Locker::connect(redis.url()).await.unwrap()).unwrap();
    for (key, retention) in [(1, LONG_LEASE), (0, Duration::from_millis(50))] {
        let claimed = records.clone().retention(retention).unwrap().claim([key; 32], [0; 32]).await;
        let Ok(Claimed::New(claim)) = claimed else { panic!("a new key") };
        claim.complete("paid".into()).await;
    }
    until_swept(&redis, &[&b"lock:\xFFrecord:"[..], &[b'0'; 64]].concat()).await;
    redis.run::<()>("CONFIG SET maxmemory 1").await;
    // In one script with replays, whose writes would let it through.
    let replay = || state(&records, 1);
    let (_, replayed, new) = tokio::join!(replay(), replay(), records.claim([3; 32], [0; 32]));
    assert_eq!(replayed, RecordState::Done("paid".into()));
    assert!(matches!(new, Err(LockError::Unavailable { .. })), "{new:?}");
}

#[tokio::test]
async fn other_libraries_locks_keep_their_own_time() {
    let redis = Redis::start().await;
    redis.evict_volatile_keys().await;
    let locker = connect(redis.url(), LEASE).await;
    redis.run::<()>("SET lock:timed theirs EX 600").await;
    assert_busy(locker.try_lock("timed").await);
    assert!(redis.run::<i64>("TTL lock:timed").await > 0);

    // Ours is deleted by hand, so its deadline stays behind.
    let _guard = locker.lock("endless").await.unwrap();
    redis.run::<()>("SET lock:endless theirs").await;
    assert_busy(locker.lock("endless").wait(LEASE * 3 / 2).await);
}

#[tokio::test]
async fn once_one_client_spares_its_keys_all_do() {
    let redis = Redis::start().await;
    redis.evict_volatile_keys().await;
    let records = Records::new(&connect(redis.url(), LEASE).await).unwrap();
    let _running = records.claim([1; 32], [0; 32]).await.unwrap();
    let careless = builder(redis.url(), LEASE).option("eviction", "accept").connect().await.unwrap();
    assert_eq!(state(&Records::new(&careless).unwrap(), 1).await, RecordState::Running);
}

#[tokio::test]
async fn a_client_that_reads_no_info_takes_a_spared_claim_to_be_running() {
    let redis = Redis::start().await;
    redis.evict_volatile_keys().await;
    let records = Records::new(&connect(redis.url(), LEASE).await).unwrap();
    let _running = records.claim([1; 32], [0; 32]).await.unwrap();
    let blind = Records::new(&connect(redis.url() + "?info=off", LEASE).await).unwrap();
    assert_eq!(state(&blind, 1).await, RecordState::Running);
}

#[tokio::test]
async fn a_claim_of_version_1_keeps_the_time_to_live_that_its_release_reads() {
    let redis = Redis::start().await;
    redis.evict_volatile_keys().await;
    let key = [&b"lock:\xFFrecord:"[..], &b"01".repeat(32)].concat();
    let (claim, mut connection) =
        ([&b"1R"[..], &[0; 32], &[b'a'; 32], b"1000"].concat(), redis.connect().await.unwrap());
    redis::cmd("SET").arg((&key, claim, "EX", 600)).exec_async(&mut connection).await.unwrap();
    let records = Records::new(&connect(redis.url(), LEASE).await).unwrap();
    assert_eq!(state(&records, 1).await, RecordState::Running);
    assert!(redis::cmd("TTL").arg(key).query_async::<i64>(&mut connection).await.unwrap() > 0);
}
