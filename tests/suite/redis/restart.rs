//! A server that comes back without its data.

use std::time::Duration;

use dlock_core::{
    LockError,
    records::{Claimed, RecordState, Records},
};
use dlock_tests::{
    eventually,
    redis::{
        Redis,
        deployment::{Deployment, Strategy, connect},
    },
    soon,
};

use super::{LEASE, LONG_LEASE, lock_at_last, on_every_strategy};

on_every_strategy!(
    nothing_is_granted_until_earlier_leases_have_ended,
    the_holder_checks_as_soon_as_it_reconnects,
    waiters_from_before_all_proceed,
);

async fn nothing_is_granted_until_earlier_leases_have_ended(mut deployment: Deployment) {
    // The holder's lease is the longer, so the successor must have learnt of it from the store.
    let holder = connect(deployment.url(), LEASE * 3).await;
    let successor = connect(deployment.direct_url(), Duration::from_millis(900)).await;
    let guard = holder.lock("order").await.unwrap();
    deployment.each_proxy(|proxy| proxy.cut());
    deployment.restart().await;
    let next = lock_at_last(&successor, "order").await;
    assert!(guard.is_lost(), "two valid guards");
    assert!(next.token() > guard.token());
}

async fn the_holder_checks_as_soon_as_it_reconnects(mut deployment: Deployment) {
    let (locker, _) = deployment.lockers(LONG_LEASE).await;
    let guard = locker.lock("order").await.unwrap();
    deployment.restart().await;
    soon("the holder is told", guard.lost()).await;
    let paused = || async {
        matches!(locker.health().await, Err(LockError::Unavailable { retry_after: Some(_), .. }))
    };
    eventually("the pause shows", paused).await;
    // A process that starts now knows nothing itself, and learns of the pause from the store.
    let newcomer = connect(deployment.direct_url(), LEASE).await;
    let refusal = newcomer.try_lock("order").await.unwrap_err();
    assert!(matches!(refusal, LockError::Unavailable { retry_after: Some(_), .. }), "{refusal}");
}

async fn waiters_from_before_all_proceed(mut deployment: Deployment) {
    let (locker, other) = deployment.lockers(LEASE).await;
    let guard = other.lock("order").await.unwrap();
    let waiters: Vec<_> = (0..10)
        .map(|_| locker.lock("order"))
        .map(|lock| tokio::spawn(async { lock.await.map(drop) }))
        .collect();
    super::assert_busy(locker.lock("order").wait(Duration::from_millis(300)).await);
    deployment.restart().await;
    guard.lost().await;
    for waiter in waiters {
        waiter.await.unwrap().unwrap();
    }
}

#[tokio::test]
async fn a_running_claim_writes_itself_back_before_a_duplicate_can_start() {
    let mut deployment = Deployment::start(Strategy::Queue).await;
    let (locker, other) = deployment.lockers(LEASE * 3).await;
    let (records, duplicates) = (Records::new(&locker).unwrap(), Records::new(&other).unwrap());
    let Claimed::New(_claim) = records.claim([1; 32], [2; 32]).await.unwrap() else { panic!("a new key") };
    deployment.each_proxy(|proxy| proxy.cut());
    deployment.restart().await;
    assert!(matches!(duplicates.claim([1; 32], [2; 32]).await, Err(LockError::Unavailable { .. })));
    deployment.each_proxy(|proxy| proxy.set(dlock_tests::proxy::Network::Healthy));
    eventually("the claim is back", || async {
        match duplicates.claim([1; 32], [2; 32]).await {
            Ok(Claimed::New(_)) => panic!("a second run"),
            Ok(Claimed::Existing(record)) => record.state == RecordState::Running,
            Err(_) => false,
        }
    })
    .await;
}

#[tokio::test]
async fn a_claim_that_was_never_sent_leaves_no_work_behind() {
    let mut deployment = Deployment::start(Strategy::Queue).await;
    let locker = dlock_core::Locker::connect(deployment.direct_url()).await.unwrap();
    deployment.servers[0].stop();
    assert!(locker.health().await.is_err());
    assert!(Records::new(&locker).unwrap().claim([1; 32], [2; 32]).await.is_err());
    assert!(futures_util::FutureExt::now_or_never(locker.shutdown()).is_some());
}

#[tokio::test]
async fn a_move_to_a_server_that_others_were_already_using_pauses_too() {
    let (mut deployment, spare) = (Deployment::start(Strategy::Queue).await, Redis::start().await);
    drop(connect(spare.url(), LEASE).await);
    let is_old =
        || async { spare.info("uptime_in_seconds").await.parse::<u64>().unwrap() > LEASE.as_secs() + 2 };
    eventually("the spare has run for more than a lease", is_old).await;
    let (successor, holder) = deployment.lockers(LEASE).await;
    let guard = holder.lock("order").await.unwrap();
    deployment.each_proxy(|proxy| proxy.retarget(spare.port));
    deployment.servers[0].stop();
    let _next = lock_at_last(&successor, "order").await;
    assert!(guard.is_lost(), "two valid guards");
}
