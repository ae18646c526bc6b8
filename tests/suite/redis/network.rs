//! Lost, late and missing replies.

use std::time::Duration;

use dlock_core::{LockError, Locker};
use dlock_tests::{
    eventually,
    proxy::{Network, Proxy, Trap},
    redis::deployment::{Deployment, Strategy, builder, connect},
    soon,
};
use tokio::time::Instant;

use super::{LEASE, LONG_LEASE, assert_busy, assert_unavailable, lock_at_last, on_every_strategy};

on_every_strategy!(
    a_grant_whose_reply_is_lost_needs_one_release,
    an_attempt_dropped_after_its_grant_is_undone,
    a_release_that_is_lost_or_dropped_still_frees,
    one_failed_renewal_is_retried,
    the_holder_is_told_first_when_its_renewal_hangs,
    the_lease_counts_from_the_request,
    a_silent_connection_is_replaced,
    busy_unreachable_and_lost_differ,
    an_outage_during_the_wait_is_not_busy,
);

async fn until_sprung(deployment: &Deployment) {
    let sprung = || async { deployment.proxies.iter().filter(|proxy| !proxy.trap_has_sprung()).count() == 0 };
    eventually("the trap has sprung", sprung).await;
}

async fn a_grant_whose_reply_is_lost_needs_one_release(deployment: Deployment) {
    let (locker, other) = deployment.lockers(LONG_LEASE).await;
    // So that the lost reply is the grant, and not a request for the script.
    other.lock("warm").await.unwrap().release().await.unwrap();
    deployment.each_proxy(|proxy| proxy.trap("order", Trap::LoseReply));
    let guard = locker.lock("order").await.unwrap();
    until_sprung(&deployment).await;
    assert_busy(other.try_lock("order").await);
    guard.release().await.unwrap();
    drop(other.lock("order").await.unwrap());
}

async fn an_attempt_dropped_after_its_grant_is_undone(deployment: Deployment) {
    let (locker, other) = deployment.lockers(LONG_LEASE).await;
    other.lock("warm").await.unwrap().release().await.unwrap();
    deployment.each_proxy(|proxy| proxy.set(Network::RepliesHeld));
    tokio::select! {
        outcome = locker.lock("order").into_future() => panic!("no reply can have come: {outcome:?}"),
        () = eventually("the store has granted", || async { other.inspect("order").await.unwrap().is_some() }) => {}
    }
    deployment.each_proxy(|proxy| proxy.set(Network::Healthy));
    drop(other.lock("order").await.unwrap());
}

async fn a_release_that_is_lost_or_dropped_still_frees(deployment: Deployment) {
    let (locker, other) = deployment.lockers(LONG_LEASE).await;
    let guard = locker.lock("order").await.unwrap();
    deployment.each_proxy(|proxy| proxy.trap("order", Trap::LoseRequest));
    tokio::select! {
        _ = guard.release() => {}
        () = until_sprung(&deployment) => {}
    }
    drop(other.lock("order").await.unwrap());
}

async fn one_failed_renewal_is_retried(deployment: Deployment) {
    let (locker, other) = deployment.lockers(LEASE * 2).await;
    let guard = locker.lock("order").await.unwrap();
    deployment.each_proxy(|proxy| proxy.trap("order", Trap::LoseRequest));
    until_sprung(&deployment).await;
    assert_busy(other.lock("order").wait(LEASE * 2).await);
    guard.release().await.unwrap();
}

async fn the_holder_is_told_first_when_its_renewal_hangs(deployment: Deployment) {
    let (locker, other) = deployment.lockers(LEASE).await;
    let guard = locker.lock("order").await.unwrap();
    deployment.each_proxy(|proxy| proxy.set(Network::Silent));
    let successor = other.lock("order").await.unwrap();
    assert!(guard.is_lost());
    soon("the holder is told", guard.lost()).await;
    assert!(successor.token() > guard.token());
    deployment.each_proxy(|proxy| proxy.set(Network::Healthy));
    drop(guard);
    locker.shutdown().await;
    assert_busy(other.try_lock("order").await);
}

async fn the_lease_counts_from_the_request(deployment: Deployment) {
    let (locker, other) = deployment.lockers(LEASE * 2).await;
    locker.lock("warm").await.unwrap().release().await.unwrap();
    // More than the drift margin and a poll's back-off together, and less than silence.
    deployment.each_proxy(|proxy| proxy.set(Network::RepliesDelayed(Duration::from_millis(650))));
    let guard = lock_at_last(&locker, "order").await;
    deployment.each_proxy(|proxy| proxy.set(Network::Silent));
    let _successor = other.lock("order").await.unwrap();
    assert!(guard.is_lost(), "two valid guards");
}

async fn a_silent_connection_is_replaced(deployment: Deployment) {
    let (locker, other) = deployment.lockers(LEASE * 2).await;
    let guard = locker.lock("order").await.unwrap();
    deployment.each_proxy(|proxy| proxy.strand());
    drop(locker.lock("another").await.unwrap());
    assert_busy(other.lock("order").wait(LEASE * 2).await);
    guard.release().await.unwrap();
}

async fn busy_unreachable_and_lost_differ(deployment: Deployment) {
    let locker = Locker::builder(deployment.url()).lease(LEASE).connect().await.unwrap();
    let guard = locker.lock("order").await.unwrap();
    assert_busy(locker.try_lock("order").await);
    for outage in [|proxy: &Proxy| proxy.set(Network::Silent), Proxy::cut] {
        deployment.each_proxy(outage);
        assert_unavailable(soon("it gives up", locker.lock("order").wait_forever()).await);
        assert!(matches!(locker.health().await, Err(LockError::Unavailable { .. })));
    }
    assert!(matches!(guard.release().await, Err(LockError::Lost { .. })));
    deployment.each_proxy(|proxy| proxy.set(Network::Healthy));
    drop(lock_at_last(&locker, "order").await);
}

async fn an_outage_during_the_wait_is_not_busy(deployment: Deployment) {
    let other = builder(deployment.direct_url(), LONG_LEASE).connect().await.unwrap();
    let locker = builder(deployment.url(), LEASE).connect().await.unwrap();
    let _guard = other.lock("order").await.unwrap();
    let (started, wait) = (Instant::now(), LEASE * 2);
    let fall_silent = async {
        // A request that was sent later has its answer, so the waiter has been told "held".
        assert_busy(locker.lock("order").wait(Duration::from_millis(100)).await);
        deployment.each_proxy(|proxy| proxy.set(Network::Silent));
    };
    let (outcome, ()) = tokio::join!(biased; locker.lock("order").wait(wait).into_future(), fall_silent);
    assert_unavailable(outcome);
    assert!(started.elapsed() > wait / 2, "a waiter rides out an outage until its deadline");
}

#[tokio::test]
async fn a_slow_store_does_not_stretch_a_call_for_many_keys() {
    let deployment = Deployment::start(Strategy::Queue).await;
    let locker = connect(deployment.url(), LONG_LEASE).await;
    deployment.each_proxy(|proxy| proxy.set(Network::Delayed(Duration::from_millis(300))));
    // Each key is well within the operation timeout, and all of them take twice that.
    let keys = (0..50).map(|number| number.to_string());
    assert_unavailable(locker.lock_all(keys).wait(Duration::ZERO).await);
}
