//! Requests that a dead connection delivers after their retries, as TCP does when a cut heals.

use std::time::Duration;

use dlock_core::Locker;
use dlock_tests::{
    eventually,
    proxy::{LateRequests, Network, Proxy, Trap},
    redis::deployment::{Deployment, Strategy},
};
use futures_util::future::join_all;

use super::{LEASE, LONG_LEASE, assert_busy, assert_unavailable, on_every_strategy};

const HOUR: Duration = Duration::from_secs(3600);

on_every_strategy!(
    a_renewal_does_not_shorten_a_kept_lock,
    an_acquire_does_not_shorten_a_kept_lock,
    an_acquire_does_not_outlive_its_release,
    an_acquire_does_not_take_a_key_that_its_retry_found_busy,
);

/// One `Locker` behind the proxies and one around them, with the scripts loaded.
async fn lockers(deployment: &Deployment) -> (Locker, Locker) {
    let (locker, other) = deployment.lockers(LEASE * 2).await;
    other.lock("warm").await.unwrap().release().await.unwrap();
    (locker, other)
}

/// Holds back the next request that has `text`, and its connection with it.
fn hold_back(deployment: &Deployment, text: &str) -> impl Future<Output = Vec<LateRequests>> {
    deployment.each_proxy(|proxy| proxy.trap(text, Trap::Delay(LONG_LEASE)));
    async {
        eventually("it is sent", || async { deployment.proxies.iter().all(Proxy::trap_has_sprung) }).await;
        deployment.proxies.iter().map(Proxy::hold_back).collect()
    }
}

async fn deliver(late: Vec<LateRequests>) {
    dlock_tests::soon("they are delivered", join_all(late.into_iter().map(LateRequests::deliver))).await;
}

/// Redlock's promise rests on a majority, and `inspect` may read another member.
async fn assert_kept(deployment: &Deployment, locker: &Locker) {
    let mut left = match &deployment.servers[..] {
        [_] => vec![locker.inspect("order").await.unwrap().unwrap().holders[0].lease_left.unwrap()],
        members => {
            let millis = join_all(members.iter().map(|member| member.run::<i64>("PTTL lock:order"))).await;
            millis.into_iter().map(|millis| Duration::from_millis(millis.max(0) as u64)).collect()
        }
    };
    left.sort();
    assert!(left[left.len() / 2] > HOUR / 2, "it was cut to {left:?}");
}

async fn a_renewal_does_not_shorten_a_kept_lock(deployment: Deployment) {
    let (locker, other) = deployment.lockers(LEASE * 4).await;
    let guard = locker.lock("order").hold_at_least(HOUR).await.unwrap();
    for server in &deployment.servers {
        eventually("every member has it", || server.run::<bool>("EXISTS lock:order")).await;
    }
    let late = hold_back(&deployment, "order").await;
    guard.release().await.unwrap();
    locker.shutdown().await;
    deliver(late).await;
    assert_kept(&deployment, &other).await;
}

async fn an_acquire_does_not_shorten_a_kept_lock(deployment: Deployment) {
    let (locker, other) = lockers(&deployment).await;
    let (late, ran) = tokio::join!(hold_back(&deployment, "order"), locker.run_once("order", HOUR, async {}));
    assert_eq!(ran, Ok(Some(())));
    locker.shutdown().await;
    deliver(late).await;
    assert_kept(&deployment, &other).await;
}

async fn an_acquire_does_not_outlive_its_release(deployment: Deployment) {
    let (_, other) = lockers(&deployment).await;
    let locker = Locker::builder(deployment.url()).lease(LEASE * 4).connect().await.unwrap();
    deployment.each_proxy(|proxy| proxy.set(Network::Refusing));
    // No retry gets through, so only the release follows it.
    let (late, outcome) =
        tokio::join!(hold_back(&deployment, "order"), locker.try_lock("order").into_future());
    assert_unavailable(outcome);
    deployment.each_proxy(|proxy| proxy.set(Network::Healthy));
    locker.shutdown().await;
    deliver(late).await;
    assert_eq!(other.inspect("order").await, Ok(None));
    drop(locker.try_lock("order").await.unwrap());
}

async fn an_acquire_does_not_take_a_key_that_its_retry_found_busy(deployment: Deployment) {
    let (locker, other) = lockers(&deployment).await;
    let guard = other.lock("order").await.unwrap();
    let (late, outcome) =
        tokio::join!(hold_back(&deployment, "order"), locker.try_lock("order").into_future());
    assert_busy(outcome);
    guard.release().await.unwrap();
    deliver(late).await;
    assert_eq!(other.inspect("order").await, Ok(None));
}

#[tokio::test]
async fn a_forced_release_does_not_remove_another_librarys_next_lock() {
    let check = async |strategy| {
        let deployment = Deployment::start(strategy).await;
        let ((locker, other), redis) = (lockers(&deployment).await, &deployment.servers[0]);
        assert_eq!(other.inspect("order").await, Ok(None));
        redis.run::<()>("SET lock:order theirs").await;
        let (late, forced) = tokio::join!(hold_back(&deployment, "revoke"), locker.force_release("order"));
        assert_eq!(forced, Ok(true));
        assert!(redis.run::<bool>("SETNX lock:order theirs").await);
        deliver(late).await;
        assert!(redis.run::<bool>("EXISTS lock:order").await);
    };
    join_all([Strategy::Queue, Strategy::Poll].map(check)).await;
}
