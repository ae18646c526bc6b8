//! Locks that are kept past their guards, through a restart without data.

use std::time::Duration;

use dlock_core::{LockError, Locker};
use dlock_tests::{
    eventually,
    redis::deployment::{Deployment, Strategy, builder, connect},
};

use super::{LEASE, assert_busy, lock_at_last, on_every_strategy};

const HOUR: Duration = Duration::from_secs(3600);

on_every_strategy!(
    locks_past_the_limit_are_left_to_the_store,
    a_finished_job_does_not_run_again,
    a_job_that_ends_during_the_outage_does_not_run_again
);

async fn assert_skipped(neighbour: &Locker) {
    drop(lock_at_last(neighbour, "the pause is over").await);
    assert_eq!(neighbour.run_once("digest", HOUR, async {}).await, Ok(None));
    let left = neighbour.inspect("digest").await.unwrap().unwrap().holders[0].lease_left.unwrap();
    assert!(HOUR / 2 < left && left < HOUR, "it is kept for {left:?}");
}

async fn a_finished_job_does_not_run_again(mut deployment: Deployment) {
    let (locker, neighbour) = deployment.lockers(LEASE * 2).await;
    assert_eq!(locker.run_once("digest", HOUR, async {}).await, Ok(Some(())));
    locker.shutdown().await;
    deployment.restart().await;
    assert_skipped(&neighbour).await;
}

async fn a_job_that_ends_during_the_outage_does_not_run_again(mut deployment: Deployment) {
    let (locker, neighbour) = deployment.lockers(LEASE).await;
    let guard = locker.lock("digest").hold_at_least(HOUR).await.unwrap();
    deployment.servers.iter_mut().for_each(|server| server.stop());
    drop(guard);
    // It gives up on the store once the lease has run out.
    locker.shutdown().await;
    deployment.restart().await;
    assert_skipped(&neighbour).await;
}

async fn locks_past_the_limit_are_left_to_the_store(mut deployment: Deployment) {
    let locker = builder(deployment.url(), LEASE).kept_lock_bytes(1500).connect().await.unwrap();
    for key in ["digest", "one too many"] {
        assert_eq!(locker.run_once(key, HOUR, async {}).await, Ok(Some(())));
        locker.shutdown().await;
    }
    assert_busy(locker.lock("one too many").wait(LEASE / 4).await);
    deployment.restart().await;
    assert_skipped(&locker).await;
    assert_eq!(locker.inspect("one too many").await, Ok(None));
}

#[tokio::test]
async fn kept_permits_come_back_and_end_on_time() {
    let mut deployment = Deployment::start(Strategy::Queue).await;
    let (locker, other) = deployment.lockers(LEASE).await;
    for kept in [HOUR, LEASE * 4] {
        locker.permit("exports", 2).hold_at_least(kept).await.unwrap().release().await.unwrap();
    }
    deployment.restart().await;
    let holders = async || other.inspect("exports").await.ok().flatten().map_or(0, |lock| lock.holders.len());
    eventually("both are back", || async { holders().await == 2 }).await;
    let _second = other.permit("exports", 2).await.unwrap();
    assert_busy(other.permit("exports", 2).wait(Duration::ZERO).await);
}

#[tokio::test]
async fn a_lock_that_another_took_first_is_left_to_it() {
    let mut deployment = Deployment::start(Strategy::Queue).await;
    let locker = connect(deployment.url(), LEASE).await;
    for key in ["taken", "free"] {
        locker.lock(key).hold_at_least(HOUR).await.unwrap().release().await.unwrap();
    }
    deployment.proxies[0].cut();
    deployment.restart().await;
    let redis = &deployment.servers[0];
    redis.run::<()>("SET lock:taken theirs").await;
    deployment.proxies[0].set(dlock_tests::proxy::Network::Healthy);
    eventually("the other is back", || redis.run::<bool>("EXISTS lock:free")).await;
    assert!(matches!(locker.lock("taken").wait(LEASE * 2).await, Err(LockError::Busy { .. })));
    assert_eq!(redis.run::<String>("GET lock:taken").await, "theirs");
}

#[tokio::test]
async fn a_leftover_in_the_way_only_delays_the_write_back() {
    let mut deployment = Deployment::start(Strategy::Queue).await;
    let locker = connect(deployment.url(), LEASE * 5).await;
    for key in ["blocked", "free"] {
        locker.lock(key).hold_at_least(HOUR).await.unwrap().release().await.unwrap();
    }
    deployment.proxies[0].cut();
    deployment.restart().await;
    let redis = &deployment.servers[0];
    redis.run::<()>("SET lock:blocked leftover").await;
    deployment.proxies[0].set(dlock_tests::proxy::Network::Healthy);
    eventually("the other is back", || redis.run::<bool>("EXISTS lock:free")).await;
    assert!(locker.inspect("blocked").await.unwrap().is_some());
    redis.run::<()>("DEL lock:blocked").await;
    eventually("it is back too", || redis.run::<bool>("EXISTS lock:blocked")).await;
}

#[tokio::test]
async fn the_one_member_of_a_redlock_that_restarted_gets_it_back() {
    let mut deployment = Deployment::start(Strategy::Redlock).await;
    let locker = connect(deployment.url(), LEASE).await;
    locker.lock("digest").hold_at_least(HOUR).await.unwrap().release().await.unwrap();
    deployment.proxies[0].set(dlock_tests::proxy::Network::Delayed(Duration::from_millis(20)));
    deployment.servers[0].restart().await;
    eventually("it is back", || deployment.servers[0].run::<bool>("EXISTS lock:digest")).await;
}

#[tokio::test]
async fn a_kept_lock_does_not_keep_a_dropped_locker_connected() {
    let deployment = Deployment::start(Strategy::Queue).await;
    let (locker, redis) = (connect(deployment.direct_url(), LEASE).await, &deployment.servers[0]);
    let ahead = locker.lock("digest").await.unwrap();
    let waiter = tokio::spawn(locker.lock("digest").hold_at_least(HOUR).into_future());
    super::until_waiting(&locker, "digest", 1).await;
    ahead.release().await.unwrap();
    waiter.await.unwrap().unwrap().release().await.unwrap();
    drop(locker);
    eventually("its connections close", || async { redis.info("connected_clients").await == "1" }).await;
    assert!(redis.run::<u64>("TTL lock:digest").await > HOUR.as_secs() / 2);
}
