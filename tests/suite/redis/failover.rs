//! Replicas, and what happens when one is promoted by hand.

use std::time::Duration;

use dlock_core::{LockError, Locker, records::Records};
use dlock_tests::{
    eventually,
    proxy::{Network, Proxy},
    redis::{
        Redis, Tair,
        deployment::{Strategy, builder, connect},
    },
};
use futures_util::future::{join_all, try_join_all};
use tokio_util::task::AbortOnDropHandle;

use super::{LEASE, LONG_LEASE, assert_busy, lock_at_last};

const STRATEGIES: [Strategy; 4] = [Strategy::Queue, Strategy::Poll, Strategy::Timestamp, Strategy::Tair];

/// A primary with two replicas, of which `cut_off` replicates through `link`. All of them speak Tair too.
struct Group {
    primary: Tair,
    _in_step: Tair,
    cut_off: Tair,
    link: Proxy,
}

impl Group {
    async fn start() -> Self {
        let primary = Tair::start().await;
        let link = Proxy::start(primary.redis.port).await;
        let (in_step, cut_off) =
            tokio::join!(Tair::replica_of(primary.redis.port), Tair::replica_of(link.port));
        primary.redis.until_replicas_online(2).await;
        Self { primary, _in_step: in_step, cut_off, link }
    }

    fn url(&self, strategy: Strategy) -> String {
        strategy.url([self.primary.port])
    }
}

#[track_caller]
fn assert_unacknowledged<T: std::fmt::Debug>(outcome: Result<T, LockError>) {
    let error = outcome.unwrap_err();
    assert!(error.to_string().contains("only 1 of 2 replicas"), "{error}");
}

#[tokio::test]
async fn grants_and_claims_count_only_once_every_replica_has_them() {
    let group = Group::start().await;
    let connect =
        |strategy| Locker::builder(group.url(strategy)).lease(LONG_LEASE).option("replicas", "2").connect();
    let lockers = try_join_all(STRATEGIES.map(connect)).await.unwrap();
    let _held = lockers[0].lock("held").await.unwrap();
    assert!(group.cut_off.redis.run::<bool>("EXISTS lock:held").await);
    // The primary now lists one replica, but the other can still be promoted.
    group.link.cut();
    let ask = async |(locker, key): (&Locker, u8)| {
        assert_unacknowledged(locker.try_lock(key.to_string()).await);
        assert_unacknowledged(Records::new(locker).unwrap().claim([key; 32], [2; 32]).await);
    };
    join_all(lockers.iter().zip(0..).map(ask)).await;
    let stuck = tokio::spawn(lockers[0].lock("stuck").wait_forever().into_future());
    group.link.set(Network::Healthy);
    drop(dlock_tests::soon("the replica is back", stuck).await.unwrap().unwrap());
}

#[tokio::test]
async fn by_default_every_replica_is_waited_for() {
    let group = Group::start().await;
    let locker = connect(group.url(Strategy::Queue), LONG_LEASE).await;
    group.link.set(Network::Delayed(Duration::from_millis(200)));
    let _guard = locker.lock("order").await.unwrap();
    assert!(group.cut_off.redis.run::<bool>("EXISTS lock:order").await);
}

#[tokio::test]
async fn other_traffic_is_not_stuck_behind_a_wait_for_replicas() {
    let group = Group::start().await;
    // One `WAIT` then lasts 75 s.
    let patient = builder(group.url(Strategy::Queue), LONG_LEASE).operation_timeout(LONG_LEASE);
    let locker = patient.connect().await.unwrap();
    let held = locker.lock("held").await.unwrap();
    group.link.set(Network::Silent);
    let _stuck = tokio::spawn(locker.lock("stuck").into_future());
    let is_waiting = || async {
        group.primary.redis.run::<String>("CLIENT LIST").await.contains("cmd=wait")
            && group.primary.redis.info("blocked_clients").await == "2"
    };
    eventually("the server waits for the replica", is_waiting).await;
    dlock_tests::soon("the release is answered", held.release()).await.unwrap();
    assert!(is_waiting().await);
}

#[tokio::test]
async fn a_grant_that_cannot_count_does_not_make_its_key_busy() {
    let group = &Group::start().await;
    let connect =
        |strategy| Locker::builder(group.url(strategy)).lease(LONG_LEASE).option("replicas", "2").connect();
    let lockers = try_join_all(STRATEGIES.map(connect)).await.unwrap();
    group.link.cut();
    let ask = async |(locker, key): (&Locker, &str)| {
        assert_unacknowledged(locker.try_lock(format!("{key}-probe")).await);
        let _stuck = AbortOnDropHandle::new(tokio::spawn(locker.lock(key).wait_forever().into_future()));
        eventually("its key is written", || async { locker.inspect(key).await.unwrap().is_some() }).await;
        assert_unacknowledged(locker.try_lock(key).await);
        assert_unacknowledged(locker.lock(key).wait(LEASE / 2).await);
    };
    join_all(lockers.iter().zip(["a", "b", "c", "d"]).map(ask)).await;
}

#[tokio::test]
async fn a_fixed_count_is_never_lowered_and_binds_renewals() {
    let check = async |strategy| {
        let group = Group::start().await;
        let [strict, lenient] =
            ["2", "1"].map(|count| builder(group.url(strategy), LEASE).option("replicas", count));
        let (strict, lenient) = (strict.connect().await.unwrap(), lenient.connect().await.unwrap());
        let guard = strict.lock("order").await.unwrap();
        group.link.set(Network::Silent);
        dlock_tests::soon("renewals stop counting", guard.lost()).await;
        assert_unacknowledged(strict.try_lock("another").await);
        drop(lenient.try_lock("a third").await.unwrap());
    };
    join_all(STRATEGIES.map(check)).await;
}

#[tokio::test]
async fn a_replica_that_is_gone_for_good_stops_neither_holders_nor_grants() {
    let mut group = Group::start().await;
    let locker = connect(group.url(Strategy::Queue), LEASE * 3).await;
    let guard = locker.lock("order").await.unwrap();
    group.cut_off.redis.stop();
    drop(locker.lock("another").await.unwrap());
    assert_busy(locker.lock("order").wait(LEASE * 3).await);
    guard.release().await.unwrap();
}

#[tokio::test]
async fn a_promoted_replica_that_fell_behind_admits_no_second_holder() {
    let check = async |strategy: Strategy| {
        let mut group = Group::start().await;
        let locker = connect(group.url(strategy), LEASE * 2).await;
        drop(locker.lock("replicated").await.unwrap());
        group.link.cut();
        let guard = locker.lock("order").await.unwrap();
        group.primary.redis.stop();
        group.cut_off.redis.run::<()>("REPLICAOF NO ONE").await;
        assert!(!group.cut_off.redis.run::<bool>("EXISTS lock:order").await);
        // It has never seen the old primary, and has a shorter lease.
        let newcomer = connect(strategy.url([group.cut_off.port]), Duration::from_millis(900)).await;
        let successor = lock_at_last(&newcomer, "order").await;
        assert!(guard.is_lost(), "two valid guards");
        assert!(successor.token() > guard.token());
    };
    join_all(STRATEGIES.map(check)).await;
}

#[tokio::test]
async fn a_demoted_primary_is_left_for_the_new_one() {
    let check = async |(strategy, info): (Strategy, &str)| {
        let group = Group::start().await;
        let name = Proxy::start(group.primary.port).await;
        let locker = builder(strategy.url([name.port]), LEASE).option("info", info).connect().await.unwrap();
        let before = locker.lock("order").await.unwrap().token();
        group.cut_off.redis.run::<()>("REPLICAOF NO ONE").await;
        name.retarget(group.cut_off.port);
        group.primary.redis.run::<()>(&format!("REPLICAOF 127.0.0.1 {}", group.cut_off.redis.port)).await;
        let guard = lock_at_last(&locker, "order").await;
        assert!(guard.token() > before);
        assert!(group.cut_off.redis.run::<bool>("EXISTS lock:order").await);
    };
    // Without `INFO`, only the server's `READONLY` tells.
    join_all([(Strategy::Queue, "on"), (Strategy::Queue, "off"), (Strategy::Tair, "on")].map(check)).await;
}

#[tokio::test]
async fn a_server_with_a_replica_but_no_wait_command_is_used_without_it() {
    let primary = Redis::with("rename-command WAIT \"\"").await;
    let _replica = Redis::replica_of(primary.port).await;
    let is_online = || async { primary.info("slave0").await.contains("state=online") };
    eventually("the replica is online", is_online).await;
    let locker = connect(primary.url(), LEASE).await;
    let guard = locker.lock("order").await.unwrap();
    assert_busy(locker.lock("order").wait(LEASE).await);
    guard.release().await.unwrap();
    let strict = builder(primary.url(), LEASE).option("replicas", "1").connect().await;
    assert!(matches!(&strict, Err(LockError::Config(reason)) if reason.contains("WAIT")), "{strict:?}");
}
