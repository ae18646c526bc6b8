//! Order by turns through an outage, and hand-overs where there is a replica.

use std::time::Duration;

use dlock_core::Locker;
use dlock_tests::{
    eventually,
    proxy::{Network, Proxy},
    redis::{
        Cluster, Redis,
        deployment::{Deployment, builder, connect},
    },
    soon,
};
use futures_util::future::{join, try_join_all};
use tokio::{task::JoinSet, time::interval};

use super::{LEASE, LONG_LEASE, assert_busy, assert_unavailable, on_every_strategy, until_waiting};

on_every_strategy!(
    an_outage_is_not_busy_and_is_ridden_out,
    a_line_of_overdue_callers_recovers_with_the_store
);

async fn an_outage_is_not_busy_and_is_ridden_out(deployment: Deployment) {
    let locker = Locker::builder(deployment.url()).lease(LONG_LEASE).connect().await.unwrap();
    let holder = connect(deployment.direct_url(), LONG_LEASE).await.lock("a").await.unwrap();
    let patient = tokio::spawn(locker.lock("a").by_turns().wait_forever().into_future());
    assert_busy(locker.lock("a").by_turns().wait(LEASE / 2).await);
    deployment.each_proxy(|proxy| proxy.set(Network::Silent));
    assert_unavailable(locker.lock("a").by_turns().wait(LEASE / 2).await);
    assert_unavailable(soon("a newcomer is refused", locker.lock("a").by_turns().wait_forever()).await);
    deployment.each_proxy(|proxy| proxy.set(Network::Healthy));
    holder.release().await.unwrap();
    drop(soon("it is granted", patient).await.unwrap().unwrap());
}

/// Callers stay for an operation timeout while the store is away, which is long past their own wait.
async fn a_line_of_overdue_callers_recovers_with_the_store(deployment: Deployment) {
    let locker = Locker::builder(deployment.url()).lease(LONG_LEASE).connect().await.unwrap();
    deployment.each_proxy(Proxy::cut);
    let (mut calls, mut arrivals, mut refused) = (JoinSet::new(), interval(Duration::from_millis(50)), 0);
    let until_granted = async {
        loop {
            arrivals.tick().await;
            calls.spawn(locker.lock("a").by_turns().wait(Duration::from_millis(100)).into_future());
            while let Some(answer) = calls.try_join_next() {
                if answer.unwrap().is_ok() {
                    return;
                }
                refused += 1;
                if refused == 30 {
                    deployment.each_proxy(|proxy| proxy.set(Network::Healthy));
                }
            }
        }
    };
    soon("a caller is granted", until_granted).await;
}

#[tokio::test]
async fn a_stalled_replica_costs_a_crowd_of_successors_one_wait_and_not_one_each() {
    const READERS: usize = 200;
    let cluster = Cluster::with(6, |_| String::new()).await;
    let (locker, primary) = (connect(cluster.url(), LONG_LEASE).await, cluster.primary_of("lock:a").await);
    let writer = locker.lock("a").await.unwrap();
    let (primary, replica) = (&cluster.nodes[primary], &cluster.nodes[cluster.replica_of(primary).await]);
    let release = async {
        until_waiting(&locker, "a", READERS).await;
        replica.process.freeze();
        primary.run::<()>("CONFIG RESETSTAT").await;
        writer.release().await.unwrap();
    };
    let readers = (0..READERS).map(|_| locker.lock_shared("a").wait_forever().into_future());
    soon("all are granted", join(try_join_all(readers), release)).await.0.unwrap();
    let stats = primary.info("cmdstat_wait").await;
    let waits: usize = stats.split(['=', ',']).nth(1).unwrap().parse().unwrap();
    assert!(waits < READERS / 4, "{stats}");
}

#[tokio::test]
async fn a_hand_over_and_the_tokens_of_a_turn_count_only_once_the_replica_has_them() {
    hand_overs_wait_for_the_replica("redis-server").await;
}

pub(super) async fn hand_overs_wait_for_the_replica(program: &str) {
    let primary = Redis::launch(program, "", &[]).await;
    let link = Proxy::start(primary.port).await;
    let replica = Redis::launch(program, &format!("replicaof 127.0.0.1 {}", link.port), &[]).await;
    primary.until_replicas_online(1).await;
    let connect =
        async || builder(primary.url(), LONG_LEASE).option("replicas", "1").connect().await.unwrap();
    let (holder, waiting) = (connect().await, connect().await);
    let replicated_token = async || {
        let get = redis::cmd("GET").arg(b"lock:\xFFtoken").take();
        get.query_async::<u64>(&mut replica.connect().await.unwrap()).await.unwrap()
    };
    // Within the wait that stands ready behind a message, and past it.
    for delay in [20, 400].map(Duration::from_millis) {
        let guard = holder.lock("a").await.unwrap();
        let check = async || {
            let guard = waiting.lock("a").by_turns().await.unwrap();
            assert!(replicated_token().await >= guard.token());
        };
        let release = async {
            until_waiting(&holder, "a", 1).await;
            eventually("both listen", || async { primary.info("blocked_clients").await == "2" }).await;
            link.set(Network::Delayed(delay));
            guard.release().await.unwrap();
        };
        tokio::join!(check(), check(), release);
        link.set(Network::Healthy);
    }
}
