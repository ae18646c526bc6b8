//! Planned failovers and restarts, through which nothing is refused unless a lock could be lost.

use std::time::Duration;

use dlock_core::{
    Locker,
    records::{Claimed, Records},
};
use dlock_tests::{
    eventually,
    redis::{
        Cluster, Redis, Sentinel,
        deployment::{builder, connect},
    },
};
use futures_util::future::{join, join_all};
use tokio_util::sync::CancellationToken;

use super::{assert_busy, assert_paused};

/// Longer than a call's timeout and wait, so that a pause or a lost release refuses it.
const LEASE: Duration = Duration::from_secs(30);
const WAIT: Duration = Duration::from_secs(10);

async fn order(locker: &Locker, name: &str) {
    locker.lock(name).wait(WAIT).await.unwrap().release().await.unwrap();
    let records = Records::new(locker).unwrap();
    let Claimed::New(claim) = records.claim(rand::random(), [0; 32]).await.unwrap() else {
        panic!("a new key")
    };
    claim.complete("paid".into()).await;
}

async fn nothing_is_refused(url: String, maintenance: impl Future<Output = ()>) {
    let polling = builder(&url, LEASE).option("strategy", "poll").connect().await.unwrap();
    let (lockers, done) = ([connect(&url, LEASE).await, polling], CancellationToken::new());
    let guard = lockers[0].lock("{order}held").await.unwrap();
    let work = lockers.iter().zip(["{order}a", "{order}b"]).map(async |(locker, name)| {
        while !done.is_cancelled() {
            order(locker, name).await;
        }
        order(locker, name).await;
    });
    let maintain = async {
        // Releases are not waited for, so these may reach only the old primary.
        let held = join_all(
            lockers.iter().zip(["{order}c", "{order}d"]).map(|(it, name)| it.lock(name).into_future()),
        )
        .await;
        maintenance.await;
        drop(held);
        done.cancel();
    };
    join(join_all(work), maintain).await;
    let newcomer = connect(&url, LEASE).await;
    for name in ["{order}a", "{order}b", "{order}c", "{order}d"] {
        order(&newcomer, name).await;
    }
    assert_busy(newcomer.try_lock("{order}held").await);
    guard.release().await.unwrap();
}

async fn cluster_and_replica() -> (Cluster, usize) {
    let cluster = Cluster::with(6, |_| "cluster-replica-validity-factor 0".into()).await;
    let primary = cluster.primary_of("{order}").await;
    cluster.nodes[primary].until_replicas_online(1).await;
    (cluster, primary + 3)
}

#[tokio::test]
async fn a_cluster_failover() {
    let (cluster, replica) = cluster_and_replica().await;
    nothing_is_refused(cluster.url(), cluster.promote(replica, "")).await;
}

#[tokio::test]
async fn a_cluster_failover_and_a_prompt_one_back() {
    let (cluster, replica) = cluster_and_replica().await;
    let watcher = connect(cluster.url(), LEASE).await;
    let there_and_back = async {
        cluster.promote(replica, "").await;
        cluster.nodes[replica].until_replicas_online(1).await;
        // Time for a few heartbeats.
        let _held = watcher.lock("{order}watched").await.unwrap();
        assert_busy(watcher.lock("{order}watched").wait(super::LEASE).await);
        cluster.promote(replica - 3, "").await;
    };
    nothing_is_refused(cluster.url(), there_and_back).await;
    watcher.health().await.unwrap();
}

#[tokio::test]
async fn a_sentinel_failover() {
    let group = Sentinel::start().await;
    nothing_is_refused(group.url(), group.fail_over()).await;
}

#[tokio::test]
async fn a_release_that_only_the_old_primary_took_is_repeated() {
    let group = Sentinel::start().await;
    let lockers =
        ["queue", "poll"].map(|strategy| builder(group.url(), LEASE).option("strategy", strategy).connect());
    let lockers: Vec<_> = join_all(lockers).await.into_iter().map(Result::unwrap).collect();
    let guards = [lockers[0].lock("a").await.unwrap(), lockers[1].lock("b").await.unwrap()];
    let release = async {
        let has_left = || async { group.servers[0].info("connected_slaves").await != "2" };
        eventually("a replica is promoted", has_left).await;
        join_all(guards.map(|guard| guard.release())).await
    };
    let (released, ()) = join(release, group.fail_over()).await;
    assert_eq!(released, [Ok(()), Ok(())]);
    drop(lockers[0].lock_all(["a", "b"]).wait(WAIT).await.unwrap());
}

#[tokio::test]
async fn a_restart_of_a_replica() {
    let primary = Redis::start().await;
    let mut replica = Redis::replica_of(primary.port).await;
    primary.until_replicas_online(1).await;
    let bystander = connect(primary.url(), LEASE).await;
    let restart = async {
        replica.stop();
        order(&bystander, "meanwhile").await;
        replica.restart().await;
        primary.until_replicas_online(1).await;
    };
    nothing_is_refused(primary.url(), restart).await;
}

/// `options` are the holder's. The judge of the failover never goes on without a replica itself.
async fn a_sentinel_failover_pauses(options: &str) {
    let group = Sentinel::start().await;
    let (holder, judge) =
        (connect(group.url() + options, LEASE).await, connect(group.url() + "?replicas=2", LEASE).await);
    drop(judge.lock("tallied").await.unwrap());
    group.servers[1].run::<()>("CONFIG SET replica-priority 0").await;
    let is_known = || async {
        let replicas: Vec<std::collections::HashMap<String, String>> =
            group.sentinels[0].run("SENTINEL REPLICAS orders").await;
        replicas.iter().any(|replica| replica["slave-priority"] == "0")
    };
    eventually("the sentinel knows which to promote", is_known).await;
    group.servers[2].cut_replication(true).await;
    let _guard = holder.lock("order").await.unwrap();
    group.fail_over().await;
    assert!(!group.servers[2].run::<bool>("EXISTS lock:order").await);
    group.servers[2].cut_replication(false).await;
    assert_paused(&judge, "order").await;
}

#[tokio::test]
async fn a_sentinel_failover_to_a_replica_that_was_given_up_pauses() {
    a_sentinel_failover_pauses("").await;
}

#[tokio::test]
async fn a_sentinel_failover_beside_a_client_that_waits_for_no_replica_pauses() {
    a_sentinel_failover_pauses("?replicas=0").await;
}

#[tokio::test]
async fn a_forced_cluster_failover_to_a_replica_that_lags_pauses() {
    let (cluster, replica) = cluster_and_replica().await;
    let locker = connect(cluster.url(), LEASE).await;
    cluster.nodes[replica].cut_replication(true).await;
    let guard = locker.lock("{order}").await.unwrap();
    // The old primary keeps what it has, and can be asked.
    cluster.nodes[replica - 3].cut_replication(true).await;
    cluster.promote(replica, "FORCE").await;
    guard.lost().await;
    assert_paused(&locker, "{order}").await;
}

#[tokio::test]
async fn a_replica_that_every_sentinel_has_forgotten_no_longer_needs_their_word() {
    let mut group = Sentinel::start().await;
    let locker = connect(group.url(), super::LEASE).await;
    group.servers[2].stop();
    for sentinel in &group.sentinels {
        sentinel.run::<()>("SENTINEL RESET *").await;
    }
    eventually("locks are granted without the sentinels", || async {
        // Time for a few heartbeats.
        let _held = locker.lock("held").await;
        _ = locker.lock("held").wait(super::LEASE / 2).await;
        group.sentinels[1..].iter().for_each(|sentinel| sentinel.process.freeze());
        let outcome = locker.try_lock("order").await;
        group.sentinels[1..].iter().for_each(|sentinel| sentinel.process.thaw());
        outcome.is_ok()
    })
    .await;
}
