//! Replicas, and what happens when one is promoted.

use std::time::Duration;

use dlock_core::{LockError, Locker, records::Records};
use dlock_tests::{
    eventually,
    proxy::{Network, Proxy},
    redis::{
        Cluster, Redis, Sentinel,
        deployment::{builder, connect},
    },
};

use super::{LEASE, LONG_LEASE, assert_busy, assert_unavailable, lock_at_last, until_waiting};

const STRATEGIES: [&str; 3] = ["queue", "poll", "timestamp"];

/// A primary with two replicas, of which `cut_off` replicates through `link`.
struct Group {
    primary: Redis,
    _in_step: Redis,
    cut_off: Redis,
    link: Proxy,
}

impl Group {
    async fn start() -> Self {
        let primary = Redis::start().await;
        let link = Proxy::start(primary.port).await;
        let (in_step, cut_off) = tokio::join!(Redis::replica_of(primary.port), Redis::replica_of(link.port));
        primary.until_replicas_online(2).await;
        Self { primary, _in_step: in_step, cut_off, link }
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
    let mut lockers = Vec::new();
    for strategy in STRATEGIES {
        let locker = Locker::builder(group.primary.url()).lease(LONG_LEASE).option("strategy", strategy);
        lockers.push(locker.connect().await.unwrap());
    }
    let held = lockers[0].lock("held").await.unwrap();
    assert!(group.cut_off.run::<bool>("EXISTS lock:held").await);
    // The primary now lists one replica, but the other can still be promoted.
    group.link.cut();
    for (locker, strategy) in lockers.iter().zip(STRATEGIES) {
        assert_unacknowledged(locker.try_lock(strategy).await);
    }
    assert_unacknowledged(Records::new(&lockers[0]).unwrap().claim([1; 32], [2; 32]).await);
    // Other traffic is not stuck behind a wait for replicas.
    let stuck = tokio::spawn(lockers[0].lock("stuck").wait_forever().into_future());
    held.release().await.unwrap();
    assert!(!stuck.is_finished());
    group.link.set(Network::Healthy);
    drop(dlock_tests::soon("the replica is back", stuck).await.unwrap().unwrap());
}

#[tokio::test]
async fn a_fixed_count_is_never_lowered_and_binds_renewals() {
    let group = Group::start().await;
    let [strict, lenient] =
        ["2", "1"].map(|count| builder(group.primary.url(), LEASE).option("replicas", count));
    let (strict, lenient) = (strict.connect().await.unwrap(), lenient.connect().await.unwrap());
    let guard = strict.lock("order").await.unwrap();
    group.link.set(Network::Silent);
    dlock_tests::soon("renewals stop counting", guard.lost()).await;
    assert_unacknowledged(strict.try_lock("another").await);
    drop(lenient.try_lock("a third").await.unwrap());
}

#[tokio::test]
async fn a_replica_that_is_gone_for_good_stops_neither_holders_nor_grants() {
    let mut group = Group::start().await;
    let locker = connect(group.primary.url(), LEASE * 3).await;
    let guard = locker.lock("order").await.unwrap();
    group.cut_off.stop();
    drop(locker.lock("another").await.unwrap());
    assert_busy(locker.lock("order").wait(LEASE * 3).await);
    guard.release().await.unwrap();
}

#[tokio::test]
async fn a_promoted_replica_that_fell_behind_admits_no_second_holder() {
    let mut group = Group::start().await;
    let locker = connect(group.primary.url(), LEASE * 2).await;
    drop(locker.lock("replicated").await.unwrap());
    group.link.cut();
    let guard = locker.lock("order").await.unwrap();
    group.primary.stop();
    group.cut_off.run::<()>("REPLICAOF NO ONE").await;
    assert!(!group.cut_off.run::<bool>("EXISTS lock:order").await);
    // It has never seen the old primary, and has a shorter lease.
    let newcomer = connect(group.cut_off.url(), Duration::from_millis(900)).await;
    let successor = lock_at_last(&newcomer, "order").await;
    assert!(guard.is_lost(), "two valid guards");
    assert!(successor.token() > guard.token());
}

#[tokio::test]
async fn readonly_leads_to_the_new_primary() {
    let group = Group::start().await;
    let name = Proxy::start(group.primary.port).await;
    let locker = connect(format!("redis://127.0.0.1:{}", name.port), LEASE).await;
    let before = locker.lock("order").await.unwrap().token();
    group.cut_off.run::<()>("REPLICAOF NO ONE").await;
    group.primary.run::<()>(&format!("REPLICAOF 127.0.0.1 {}", group.cut_off.port)).await;
    name.retarget(group.cut_off.port);
    let guard = lock_at_last(&locker, "order").await;
    assert!(guard.token() > before);
    assert!(group.cut_off.run::<bool>("EXISTS lock:order").await);
}

/// The holder keeps its lock through the failover, and the waiters from before it all proceed.
async fn ride_out(url: String, fail_over: impl AsyncFnOnce()) {
    let lease = Duration::from_secs(20);
    let (holder, others) = (connect(&url, lease).await, connect(&url, lease).await);
    let guard = holder.lock("order").await.unwrap();
    let wait = |_| {
        let lock = others.lock("order").wait(lease * 5);
        tokio::spawn(async { lock.await.unwrap().token() })
    };
    let waiters: Vec<_> = (0..5).map(wait).collect();
    until_waiting(&holder, "order", 5).await;
    fail_over().await;
    eventually("the new primary answers", || async { holder.inspect("order").await.is_ok() }).await;
    assert_unavailable(others.try_lock("{lock:order}").await);
    assert!(!waiters.iter().any(|waiter| waiter.is_finished()), "a second holder");
    let token = guard.token();
    guard.release().await.unwrap();
    for waiter in waiters {
        assert!(waiter.await.unwrap() > token);
    }
}

#[tokio::test]
async fn holders_and_waiters_ride_out_a_sentinel_failover() {
    let mut group = Sentinel::start().await;
    ride_out(group.url(), async || group.servers[0].stop()).await;
}

#[tokio::test]
async fn holders_and_waiters_ride_out_a_cluster_failover() {
    let mut cluster = Cluster::with_replicas().await;
    let primary = cluster.primary_of("lock:order").await;
    cluster.nodes[primary].until_replicas_online(1).await;
    ride_out(cluster.url(), async || cluster.nodes[primary].stop()).await;
}

#[tokio::test]
async fn a_primary_cut_off_from_replicas_and_sentinels_stops_renewing() {
    let group = Sentinel::start().await;
    let locker = connect(group.url(), LEASE).await;
    let guard = locker.lock("order").await.unwrap();
    // For all that the holder can tell, they are electing a new primary on their side.
    group.servers[1..].iter().chain(&group.sentinels[1..]).for_each(|server| server.process.freeze());
    dlock_tests::soon("renewals stop counting", guard.lost()).await;
    assert_unavailable(locker.try_lock("another").await);
    group.sentinels[1].process.thaw();
    drop(lock_at_last(&locker, "another").await);
}

#[tokio::test]
async fn a_cluster_primary_cut_off_from_the_rest_stops_renewing() {
    // The node itself would go on for ten minutes.
    let cluster = Cluster::with(6, |_| "cluster-node-timeout 600000".into()).await;
    let primary = cluster.primary_of("lock:order").await;
    cluster.nodes[primary].until_replicas_online(1).await;
    let locker = connect(cluster.url(), LEASE).await;
    let guard = locker.lock("order").await.unwrap();
    let others = || cluster.nodes.iter().filter(|node| node.port != cluster.nodes[primary].port);
    others().for_each(|node| node.process.freeze());
    dlock_tests::soon("renewals stop counting", guard.lost()).await;
    assert_unavailable(locker.try_lock("{lock:order}").await);
    others().take(2).for_each(|node| node.process.thaw());
    drop(lock_at_last(&locker, "order").await);
}
