//! What is particular to Redlock: minorities and changing majorities.

use dlock_core::Locker;
use dlock_tests::{
    eventually,
    proxy::Network,
    redis::deployment::{Deployment, Strategy, connect},
    soon,
};

use super::{LEASE, LONG_LEASE, assert_busy, assert_unavailable, lock_at_last};

#[tokio::test]
async fn a_silent_minority_is_not_waited_for() {
    let deployment = Deployment::start(Strategy::Redlock).await;
    // Waiting for the silent member even once would outlast the test.
    let locker = Locker::builder(deployment.url()).lease(LONG_LEASE).operation_timeout(LONG_LEASE);
    let locker = locker.connect().await.unwrap();
    deployment.proxies[0].set(Network::Silent);
    let guard = soon("the majority grants", locker.lock("order")).await.unwrap();
    assert_busy(soon("the majority refuses", locker.try_lock("order")).await);
    soon("the majority releases", guard.release()).await.unwrap();
    deployment.servers[1].run::<()>("SET lock:order theirs").await;
    assert_busy(soon("a split vote ends", locker.try_lock("order")).await);
    assert!(!deployment.servers[2].run::<bool>("EXISTS lock:order").await, "a failed attempt left its vote");
}

#[tokio::test]
async fn a_holder_survives_the_loss_of_a_minority_but_not_of_a_majority() {
    let mut deployment = Deployment::start(Strategy::Redlock).await;
    let (locker, other) = deployment.lockers(LEASE).await;
    let guard = locker.lock("order").await.unwrap();
    for server in &deployment.servers {
        eventually("every member has it", || server.run::<bool>("EXISTS lock:order")).await;
    }
    deployment.servers[0].stop();
    assert_busy(other.lock("order").wait(LEASE * 2).await);
    assert!(!guard.is_lost());
    assert!(Locker::connect(deployment.url()).await.is_ok());
    deployment.servers[1].stop();
    soon("the holder is told", guard.lost()).await;
    assert_unavailable(other.try_lock("another").await);
}

#[tokio::test]
async fn tokens_rise_when_the_majority_changes() {
    let deployment = Deployment::start(Strategy::Redlock).await;
    let (first, _) = deployment.lockers(LEASE).await;
    first.lock("order").await.unwrap().release().await.unwrap();
    // As if the first member's clock were years ahead.
    let ahead = &deployment.servers[0];
    eventually("it has a counter", || async { !ahead.run::<Vec<Vec<u8>>>("KEYS *token").await.is_empty() })
        .await;
    let counter: Vec<Vec<u8>> = ahead.run("KEYS *token").await;
    let raise = redis::cmd("INCRBY").arg(counter).arg(100_000_000_000_000u64).take();
    raise.exec_async(&mut ahead.connect().await.unwrap()).await.unwrap();
    let second = connect(deployment.url(), LEASE).await;

    deployment.proxies[2].cut();
    let high = lock_at_last(&first, "order").await.token();
    deployment.proxies[2].set(Network::Healthy);
    deployment.proxies[0].cut();
    assert!(lock_at_last(&second, "order").await.token() > high);
}

#[tokio::test]
async fn a_member_that_restarts_empty_does_not_tip_the_vote() {
    let mut deployment = Deployment::start(Strategy::Redlock).await;
    let (locker, other) = deployment.lockers(LEASE * 2).await;
    deployment.proxies[2].cut();
    let guard = locker.lock("order").await.unwrap();
    deployment.each_proxy(|proxy| proxy.cut());
    deployment.servers[1].restart().await;
    let _successor = lock_at_last(&other, "order").await;
    assert!(guard.is_lost(), "two valid guards");
}

#[tokio::test]
async fn an_attempt_whose_replies_are_lost_does_not_block_the_next() {
    let deployment = Deployment::start(Strategy::Redlock).await;
    let (locker, other) = deployment.lockers(LONG_LEASE).await;
    deployment.each_proxy(|proxy| proxy.set(Network::RepliesHeld));
    let waiter = tokio::spawn(locker.lock("order").into_future());
    eventually("the members have granted", || async { other.inspect("order").await.unwrap().is_some() })
        .await;
    // One after the other, so that the first two are already down when the attempt is undone.
    for proxy in &deployment.proxies {
        proxy.cut();
        assert_busy(other.try_lock("order").await);
    }
    deployment.each_proxy(|proxy| proxy.set(Network::Healthy));
    drop(waiter.await.unwrap().unwrap());
}

#[tokio::test]
async fn the_release_of_a_turn_does_not_overtake_its_acquire_on_a_slow_member() {
    let deployment = Deployment::start(Strategy::Redlock).await;
    let locker = Locker::builder(deployment.url()).lease(LONG_LEASE).operation_timeout(LONG_LEASE);
    let locker = locker.connect().await.unwrap();
    let (late, caller) = (deployment.proxies[2].hold_back(), locker.clone());
    // A new runtime has new connections, which are not held back.
    let call = move || {
        tokio::runtime::Runtime::new().unwrap().block_on(async {
            caller.lock("order").by_turns().await.unwrap().release().await.unwrap();
            // This follows whatever the runtime has sent to each member.
            caller.inspect("order").await.unwrap();
        });
    };
    tokio::task::spawn_blocking(call).await.unwrap();
    soon("the slow member has heard all", late.deliver()).await;
    let is_gone = || async { !deployment.servers[2].run::<bool>("EXISTS lock:order").await };
    eventually("its vote is gone", is_gone).await;
}
