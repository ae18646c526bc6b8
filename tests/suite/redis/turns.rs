//! Order by turns through an outage, and hand-overs where there is a replica.

use std::time::Duration;

use dlock_core::Locker;
use dlock_tests::{
    eventually,
    proxy::{Network, Proxy},
    redis::{
        Redis,
        deployment::{Deployment, builder, connect},
    },
    soon,
};

use super::{LEASE, LONG_LEASE, assert_busy, assert_unavailable, on_every_strategy, until_waiting};

on_every_strategy!(an_outage_is_not_busy_and_is_ridden_out);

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
