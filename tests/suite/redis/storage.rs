//! What is kept in the store, and what the store must be like.

use dlock_core::{
    LockError, Locker,
    backend::Shape,
    records::{Claimed, RecordState, Records},
};
use dlock_tests::{
    eventually,
    redis::{
        Redis,
        deployment::{Deployment, Strategy, connect},
    },
};
use futures_util::{StreamExt, stream};

use super::{LEASE, LONG_LEASE, assert_busy, assert_unavailable, on_every_strategy};

on_every_strategy!(
    names_leave_a_bounded_number_of_keys,
    scripts_may_be_flushed_at_any_time,
    a_server_that_may_evict_is_refused,
    a_full_server_still_renews,
    a_key_of_the_wrong_type_is_named_and_kept,
);

async fn names_leave_a_bounded_number_of_keys(deployment: Deployment) {
    let locker = connect(deployment.direct_url(), LONG_LEASE).await;
    // The polling strategies keep a counter for each cluster slot, so their names are aimed at 100 slots.
    let (names, most_keys) = if deployment.strategy == Strategy::Queue { (100_000, 2) } else { (5_000, 101) };
    let cycle = async |number| {
        locker.lock(format!("{{{}}}{number}", number % 100)).await.unwrap().release().await.unwrap()
    };
    stream::iter(0..names).for_each_concurrent(64, cycle).await;
    for server in &deployment.servers {
        eventually("only the counters are left", || async {
            server.run::<usize>("DBSIZE").await <= most_keys
        })
        .await;
    }
}

async fn scripts_may_be_flushed_at_any_time(deployment: Deployment) {
    let (locker, other) = deployment.lockers(LEASE).await;
    let flush = async || {
        for server in &deployment.servers {
            server.run::<()>("SCRIPT FLUSH").await;
        }
    };
    flush().await;
    let guard = locker.lock("order").await.unwrap();
    flush().await;
    assert_busy(other.lock("order").wait(LEASE * 3 / 2).await);
    flush().await;
    assert!(other.inspect("order").await.unwrap().is_some());
    flush().await;
    guard.release().await.unwrap();
    assert_eq!(other.inspect("order").await, Ok(None));
}

async fn a_server_that_may_evict_is_refused(deployment: Deployment) {
    let server = deployment.servers.last().unwrap();
    server.run::<()>("CONFIG SET maxmemory-policy allkeys-lru").await;
    assert!(Locker::connect(deployment.url()).await.is_ok(), "without a limit nothing is evicted");
    server.run::<()>("CONFIG SET maxmemory 100mb").await;
    let Err(LockError::Config(reason)) = Locker::connect(deployment.url()).await else {
        panic!("it was accepted")
    };
    assert!(
        ["maxmemory-policy", "records", "eviction=accept"].iter().all(|word| reason.contains(word)),
        "{reason}"
    );
    assert!(Locker::connect(deployment.url() + "&eviction=accept").await.is_ok());
}

async fn a_full_server_still_renews(deployment: Deployment) {
    let _replica = Redis::replica_of(deployment.servers[0].port).await;
    deployment.servers[0].until_replicas_online(1).await;
    let (locker, _) = deployment.lockers(LEASE).await;
    let (guard, reader) = (locker.lock("order").await.unwrap(), locker.lock_shared("catalog").await);
    let claim = match Records::new(&locker) {
        Ok(records) => Some((records.claim([1; 32], [2; 32]).await.unwrap(), records)),
        Err(_) => None,
    };
    for server in &deployment.servers {
        server.run::<()>("CONFIG SET maxmemory 1").await;
    }
    assert_unavailable(locker.try_lock("another").await);
    assert!(matches!(locker.health().await, Err(LockError::Unavailable { .. })));
    assert!(tokio::time::timeout(LEASE * 2, guard.lost()).await.is_err());
    assert!(!reader.is_ok_and(|reader| reader.is_lost()));
    if let Some((Claimed::New(claim), records)) = claim {
        claim.complete("paid".into()).await;
        let Ok(Claimed::Existing(record)) = records.claim([1; 32], [2; 32]).await else {
            panic!("no replay")
        };
        assert_eq!(record.state, RecordState::Done("paid".into()));
    }
}

async fn a_key_of_the_wrong_type_is_named_and_kept(deployment: Deployment) {
    let (locker, _) = deployment.lockers(LEASE).await;
    for server in &deployment.servers {
        server.run::<()>("RPUSH lock:order item").await;
    }
    let Err(LockError::Store(reason)) = locker.lock("order").await else { panic!("it was not refused") };
    assert!(reason.contains("wrong type"), "{reason}");
    locker.shutdown().await;
    assert_eq!(locker.list("").await.unwrap().locks, []);
    assert_eq!(deployment.servers[0].run::<usize>("LLEN lock:order").await, 1);
}

#[tokio::test]
async fn a_lock_is_a_plain_string_under_the_prefix() {
    let redis = Redis::start().await;
    for (option, key) in [("", "lock:order"), ("?prefix=shop/", "shop/order"), ("?prefix=", "order")] {
        let _guard = Locker::connect(redis.url() + option).await.unwrap().lock("order").await.unwrap();
        assert_eq!(redis.run::<String>(&format!("TYPE {key}")).await, "string");
        assert!((1..=10_000).contains(&redis.run::<i64>(&format!("PTTL {key}")).await));
    }
}

/// Pins format 1: a later release must read what this one wrote.
#[tokio::test]
async fn a_stored_lock_of_format_1_is_understood() {
    let redis = Redis::start().await;
    let value = "0123456789abcdef0123456789abcdef|x|00000000000000aa|10000|4242|web-1|refund|1798600000000";
    redis.run::<()>(&format!("SET lock:order {value} PX 600000")).await;
    let locker = connect(redis.url(), LEASE).await;
    assert_busy(locker.try_lock("order").await);
    let lock = locker.inspect("order").await.unwrap().unwrap();
    assert_eq!(lock.shape, Shape::Exclusive);
    assert_eq!(lock.holders[0].identity.as_ref().unwrap().to_string(), "4242|web-1|refund");
    assert!(lock.holders[0].lease_left.is_some_and(|left| LONG_LEASE / 2 < left && left <= LONG_LEASE));

    let _permit = locker.permit("exports", 3).await.unwrap();
    assert_eq!(redis.run::<String>("GET lock:exports").await, "shared|p3");
    let mut keys = redis.keys().await;
    keys.sort();
    let line = "lock:\u{fffd}line:lock:exports\u{fffd}";
    let helpers = [
        format!("{line}holders"),
        format!("{line}since"),
        "lock:\u{fffd}lines".into(),
        "lock:\u{fffd}server".into(),
        "lock:\u{fffd}token".into(),
    ];
    assert_eq!(keys[2..], helpers);
}

#[tokio::test]
async fn tokens_rise_past_a_counter_that_is_ahead_of_the_clock() {
    let redis = Redis::start().await;
    let set = redis::cmd("SET").arg(b"lock:\xFFtoken").arg(8_999_999_999_999_998u64).take();
    set.exec_async(&mut redis.connect().await.unwrap()).await.unwrap();
    let locker = connect(redis.url(), LEASE).await;
    assert_eq!(locker.lock("order").await.unwrap().token(), 8_999_999_999_999_999);
    redis.run::<()>("FLUSHALL").await;
    assert!(super::lock_at_last(&locker, "order").await.token() >= 9_000_000_000_000_000);
}
