//! A pause covers only locks that could still be held, and only where they could be.

use std::{future::ready, time::Duration};

use dlock_core::{LockError, Locker};
use dlock_tests::{
    eventually,
    proxy::{Network, Proxy},
    redis::{
        Cluster, Redis,
        deployment::{Deployment, Strategy, builder, connect},
    },
    soon,
};
use futures_util::StreamExt;

use super::{LEASE, assert_busy, assert_paused, lock_at_last};

const HOUR: Duration = Duration::from_secs(3600);

async fn beacon_field(redis: &Redis, field: &str) -> u64 {
    let ask = redis::cmd("HGET").arg(b"lock:\xFFserver").arg(field).take();
    ask.query_async(&mut redis.connect().await.unwrap()).await.unwrap()
}

async fn until_heartbeats(redis: &Redis, count: usize) {
    let monitor = redis::Client::open(redis.url()).unwrap().get_async_monitor().await.unwrap();
    let is_heartbeat = |line: &String| ready(line.contains("\"EVAL") && line.contains("server"));
    let heartbeats = monitor.into_on_message::<String>().filter(is_heartbeat);
    soon("the server is checked", heartbeats.take(count).count()).await;
}

/// The pause after the server has restarted, as `locker` sees it.
async fn pause_after_restart(deployment: &mut Deployment, locker: &Locker) -> Duration {
    until_heartbeats(&deployment.servers[0], 3).await;
    deployment.restart().await;
    let pause = async {
        loop {
            if let Err(LockError::Unavailable { retry_after: Some(pause), .. }) = locker.health().await {
                return pause;
            }
        }
    };
    soon("the pause shows", pause).await
}

/// A service that gives up at once, so that it shows any pause.
async fn service(deployment: &Deployment) -> Locker {
    builder(deployment.direct_url(), LEASE).operation_timeout(LEASE / 2).connect().await.unwrap()
}

#[tokio::test]
async fn a_long_lease_does_not_lengthen_the_pause_since_no_holder_counts_on_it() {
    let mut deployment = Deployment::start(Strategy::Queue).await;
    let (service, job) = (service(&deployment).await, connect(deployment.url(), HOUR).await);
    let renewed = job.lock("report").await.unwrap();
    let has_renewed = || async { !deployment.servers[0].info("cmdstat_pttl").await.is_empty() };
    eventually("it has been renewed", has_renewed).await;
    let new = job.lock("digest").await.unwrap();
    assert!(job.inspect("report").await.unwrap().unwrap().holders[0].lease_left > Some(HOUR / 2));
    deployment.proxies[0].cut();
    // At work again, and so beating.
    service.inspect("report").await.unwrap();
    let pause = pause_after_restart(&mut deployment, &service).await;
    assert!(LEASE < pause && pause <= Duration::from_secs(30), "{pause:?}");
    tokio::time::pause();
    tokio::time::advance(pause).await;
    assert!(new.is_lost() && renewed.is_lost(), "a guard outlasts the pause");
}

#[tokio::test]
async fn a_beacon_from_an_old_snapshot_still_pauses_a_newcomer() {
    let mut redis = Redis::with("dbfilename kept.rdb").await;
    drop(connect(redis.url(), LEASE * 10).await);
    // As if the snapshot were from long ago.
    let mut age = redis::pipe();
    age.hset(b"lock:\xFFserver", "lease:20000", 1).cmd("SAVE");
    let is_alone = || async { redis.info("connected_clients").await == "1" };
    eventually("the `Locker` has gone", is_alone).await;
    age.exec_async(&mut redis.connect().await.unwrap()).await.unwrap();
    redis.restart().await;
    assert_paused(&connect(redis.url(), LEASE).await, "order").await;
}

#[tokio::test]
async fn a_slot_that_leaves_a_paused_shard_takes_the_pause_along() {
    let mut cluster = Cluster::start().await;
    let locker = connect(cluster.url(), HOUR).await;
    let (slot, from) = (cluster.slot_of("lock:order").await, cluster.primary_of("lock:order").await);
    cluster.nodes[from].restart().await;
    cluster.until_whole().await;
    assert_paused(&locker, "order").await;
    cluster.move_slot(slot, from, (from + 1) % 3, async || {}).await;
    until_heartbeats(&cluster.nodes[(from + 1) % 3], 3).await;
    assert_paused(&locker, "order").await;
}

#[tokio::test]
async fn a_lease_that_version_0_1_announced_is_waited_out() {
    let mut deployment = Deployment::start(Strategy::Queue).await;
    let service = service(&deployment).await;
    let until = (std::time::UNIX_EPOCH.elapsed().unwrap() + HOUR).as_millis() as u64;
    let mut announce = redis::cmd("HSET");
    announce.arg(b"lock:\xFFserver").arg(("longest", HOUR.as_millis() as u64, "longest_until", until));
    announce.exec_async(&mut deployment.servers[0].connect().await.unwrap()).await.unwrap();
    let pause = pause_after_restart(&mut deployment, &service).await;
    assert!(pause > HOUR / 2, "{pause:?}");
}

#[tokio::test]
async fn a_long_lease_that_is_left_to_run_out_is_not_cut_short() {
    let redis = Redis::start().await;
    let locker = connect(redis.url(), HOUR).await;
    locker.lock("report").await.unwrap().run_out();
    assert_busy(locker.lock("report").wait(Duration::from_secs(31)).await);
}

#[tokio::test]
async fn a_slot_that_moves_to_a_once_promoted_node_pauses_nothing() {
    let cluster = Cluster::with_replicas().await;
    let (promoted, key) = (&cluster.nodes[5], "c");
    cluster.promote(5, "").await;
    cluster.until_whole().await;
    let locker = builder(cluster.url(), LEASE).operation_timeout(LEASE / 2).connect().await.unwrap();
    drop(lock_at_last(&locker, key).await);
    assert_eq!(cluster.primary_of("lock:c").await, 5);
    let guard = locker.lock(key).await.unwrap();
    // Until every lease from before the promotion has ended.
    assert_busy(locker.lock(key).wait(LEASE).await);
    drop(guard);
    // The first slot of a node has its record of the server.
    cluster.move_slot(0, 0, 5, async || {}).await;
    let refusal = async {
        loop {
            match locker.try_lock(key).await {
                Err(error) if error.to_string().contains("restarted or took over") => return error,
                outcome => drop(outcome),
            }
        }
    };
    tokio::select! {
        error = refusal => panic!("{error}"),
        () = until_heartbeats(promoted, 12) => {}
    }
}

#[tokio::test]
async fn a_replica_that_was_given_up_holds_no_grant_back_until_it_has_caught_up() {
    let primary = Redis::start().await;
    let link = Proxy::start(primary.port).await;
    let replica = Redis::replica_of(link.port).await;
    let _in_step = Redis::replica_of(primary.port).await;
    primary.until_replicas_online(2).await;
    // One wait for the replica lasts up to a second.
    let locker = connect(primary.url(), LEASE * 4).await;
    link.set(Network::Delayed(Duration::from_millis(700)));
    drop(lock_at_last(&locker, "given up").await);
    let heartbeat = || beacon_field(&primary, "longest_until");
    eventually("several locks are granted during one try of the replica", || async {
        let (before, mut is_tried) = (heartbeat().await, true);
        for _ in 0..5 {
            locker.lock("order").await.unwrap().release().await.unwrap();
            is_tried &= primary.info("blocked_clients").await == "1";
        }
        is_tried && heartbeat().await == before
    })
    .await;

    link.set(Network::Delayed(Duration::from_millis(50)));
    eventually("grants wait for it again", || async {
        let key = rand::random::<u64>().to_string();
        let _guard = locker.lock(&key).await.unwrap();
        replica.run::<bool>(&format!("EXISTS lock:{key}")).await
    })
    .await;
}
