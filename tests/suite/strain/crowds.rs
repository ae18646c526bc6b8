//! Thousands of callers on one key.

use std::time::Duration;

use dlock_core::{Acquire, Guard, LockError, Locker};
use dlock_tests::{
    PATIENCE, eventually,
    proxy::Proxy,
    redis::deployment::{Deployment, Strategy, connect},
    zookeeper::ZooKeeper,
};
use futures_util::future::join_all;
use tokio::{
    task::JoinSet,
    time::{Instant, timeout},
};

use super::{Bystanders, LEASE};

const CROWD: usize = 1000;

async fn crowd(ask: impl Fn() -> Acquire) -> Vec<Result<Guard, LockError>> {
    let callers = (0..CROWD).map(|_| tokio::spawn(ask().into_future()));
    join_all(callers).await.into_iter().map(Result::unwrap).collect()
}

/// A crowd waits for a while and leaves. Meanwhile a latecomer is told that the key is busy.
async fn wait_in_vain(locker: &Locker) {
    let (bystanders, guard) = (Bystanders::hold(locker).await, locker.lock("hot").await.unwrap());
    let mut callers: JoinSet<_> =
        (0..CROWD).map(|_| locker.lock("hot").wait_forever().into_future()).collect();
    assert!(timeout(LEASE, callers.join_next()).await.is_err(), "a caller stopped waiting");
    let is_busy =
        || async { matches!(locker.lock("hot").wait(LEASE / 30).await, Err(LockError::Busy { .. })) };
    eventually("the latecomer finds it busy", is_busy).await;
    callers.shutdown().await;
    bystanders.assert_none_lost();
    guard.release().await.unwrap();
    drop(locker.lock("hot").wait(PATIENCE).await.unwrap());
}

async fn zookeeper(server: &ZooKeeper, strategy: &str) -> Locker {
    let builder = Locker::builder(server.url()).option("strategy", strategy).prefix(strategy);
    builder.lease(PATIENCE).operation_timeout(PATIENCE / 2).connect().await.unwrap()
}

#[tokio::test]
async fn a_crowd_on_one_zookeeper_key_is_busy_and_costs_little() {
    let server = ZooKeeper::start().await;
    for strategy in ["sequential", "watch", "poll"] {
        let before = server.counter("zk_response_bytes").await;
        wait_in_vain(&zookeeper(&server, strategy).await).await;
        let each = (server.counter("zk_response_bytes").await - before) / CROWD as u64;
        assert!(each < 3000, "{strategy}: the server sent {each} bytes for each caller");
    }
}

#[tokio::test]
async fn a_crowd_of_zookeeper_readers_shares_its_listings() {
    let server = ZooKeeper::start().await;
    let locker = zookeeper(&server, "sequential").await;
    let bystanders = Bystanders::hold(&locker).await;
    let readers = crowd(|| locker.lock_shared("hot").wait(PATIENCE)).await;
    assert!(readers.iter().all(|reader| reader.as_ref().is_ok_and(|guard| !guard.is_lost())));
    // A listing for each would be 30,000.
    let each = server.counter("zk_response_bytes").await / CROWD as u64;
    assert!(each < 10_000, "the server sent {each} bytes for each reader");
    drop(readers);
    drop(locker.lock("hot").wait(PATIENCE).await.unwrap());
    bystanders.assert_none_lost();
}

#[tokio::test]
async fn callers_past_the_line_in_zookeeper_keep_their_order() {
    let server = ZooKeeper::start().await;
    let locker = zookeeper(&server, "sequential").await;
    let guard = locker.lock("hot").await.unwrap();
    let mut waiters = Vec::new();
    for place in 1..=80 {
        let lock = locker.lock("hot").wait(PATIENCE);
        waiters.push(tokio::spawn(async { lock.await.unwrap().token() }));
        let is_in_line =
            || async { locker.inspect("hot").await.unwrap().unwrap().waiters == Some(place.min(64)) };
        eventually("the line is as long as it gets", is_in_line).await;
    }
    drop(guard);
    assert!(join_all(waiters).await.into_iter().map(Result::unwrap).is_sorted());
}

#[tokio::test]
async fn a_crowd_that_polls_does_not_flood_the_server() {
    for strategy in [Strategy::Poll, Strategy::Redlock] {
        let deployment = Deployment::start(strategy).await;
        let builder =
            Locker::builder(deployment.direct_url()).lease(PATIENCE).operation_timeout(PATIENCE / 2);
        let (locker, started) = (builder.connect().await.unwrap(), Instant::now());
        wait_in_vain(&locker).await;
        let commands: u64 = deployment.servers[0].info("total_commands_processed").await.parse().unwrap();
        // Each of the crowd would poll about seven times a second, with several commands.
        let rate = commands / started.elapsed().as_secs();
        assert!(rate < 5000, "{strategy:?}: {rate} commands a second");
    }
}

#[tokio::test]
async fn a_crowd_is_told_of_an_outage_and_not_that_the_key_is_busy() {
    let deployment = Deployment::start(Strategy::Poll).await;
    let locker = connect(deployment.url(), PATIENCE).await;
    let _guard = locker.lock("hot").await.unwrap();
    let cut = async {
        locker.lock("hot").wait(Duration::from_millis(200)).await.unwrap_err();
        deployment.each_proxy(Proxy::cut);
    };
    let (during, ()) = tokio::join!(biased; crowd(|| locker.lock("hot").wait(LEASE * 2)), cut);
    let after = dlock_tests::soon("they give up", crowd(|| locker.lock("hot").wait_forever())).await;
    for outcome in during.into_iter().chain(after) {
        assert_eq!(outcome.unwrap_err().code(), "unavailable");
    }
}
