//! Sentinel and Cluster, which choose a new primary by themselves.

use std::time::Duration;

use dlock_tests::{
    eventually,
    redis::{Cluster, Sentinel, deployment::connect},
};

use super::{LEASE, assert_unavailable, lock_at_last, until_waiting};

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

/// The holder's side keeps the primary, one sentinel and `replicas_kept` of the two replicas.
async fn cut_off(group: &Sentinel, url: String, replicas_kept: usize) {
    let locker = connect(url, LEASE).await;
    let guard = locker.lock("order").await.unwrap();
    // For all that the holder can tell, they are electing a new primary on their side.
    let others = group.servers[1 + replicas_kept..].iter().chain(&group.sentinels[1..]);
    others.for_each(|server| server.process.freeze());
    // The sentinel that is left forgets the others, as after a restart.
    group.sentinels[0].run::<()>("SENTINEL RESET *").await;
    dlock_tests::soon("renewals stop counting", guard.lost()).await;
    assert_unavailable(locker.try_lock("another").await);
    group.sentinels[1].process.thaw();
    drop(lock_at_last(&locker, "another").await);
}

#[tokio::test]
async fn a_primary_cut_off_from_replicas_and_sentinels_stops_renewing() {
    let group = Sentinel::start().await;
    cut_off(&group, group.url(), 0).await;
}

#[tokio::test]
async fn sentinels_that_the_url_leaves_out_count_too() {
    let group = Sentinel::start().await;
    cut_off(&group, group.url_of(1), 0).await;
}

#[tokio::test]
async fn a_fixed_count_of_replicas_does_not_replace_the_sentinels_word() {
    let group = Sentinel::start().await;
    cut_off(&group, group.url() + "?replicas=1", 1).await;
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
