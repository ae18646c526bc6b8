//! A `Locker` that holds, awaits and remembers nothing.

use dlock_core::{
    Locker,
    records::{Claimed, Records},
};
use dlock_tests::{
    eventually,
    redis::{Redis, deployment::connect},
    soon,
};
use futures_util::StreamExt;

use super::{LEASE, assert_paused};

/// Until three commands in a row, from all clients, are glances at the beacon.
async fn until_dozing(redis: &Redis) {
    let monitor = redis::Client::open(redis.url()).unwrap().get_async_monitor().await.unwrap();
    let (mut commands, mut glances) = (monitor.into_on_message::<String>(), 0);
    let watch = async {
        while glances < 3 {
            glances = if commands.next().await.unwrap().contains("\"HGET\"") { glances + 1 } else { 0 };
        }
    };
    soon("it dozes", watch).await;
}

#[tokio::test]
async fn it_leaves_the_server_alone_and_checks_it_again_before_it_grants() {
    let redis = Redis::start().await;
    let _replica = Redis::replica_of(redis.port).await;
    redis.evict_volatile_keys().await;
    let locker = connect(redis.url(), LEASE * 5).await;
    locker.lock("order").await.unwrap().release().await.unwrap();
    until_dozing(&redis).await;
    locker.try_lock("order").await.unwrap().release().await.unwrap();
    until_dozing(&redis).await;
    // Another client has found that the server may lack locks, which a glance does not show.
    let owe = redis::cmd("HSET").arg(b"lock:\xFFserver").arg(("owed", 3_600_000)).take();
    owe.exec_async(&mut redis.connect().await.unwrap()).await.unwrap();
    assert_paused(&locker, "order").await;
}

#[tokio::test]
async fn it_still_learns_of_longer_leases() {
    let mut redis = Redis::start().await;
    let locker = connect(redis.url(), LEASE).await;
    until_dozing(&redis).await;
    drop(connect(redis.url(), LEASE * 15).await);
    until_dozing(&redis).await;
    redis.restart().await;
    let is_long = || async {
        let refusal = locker.try_lock("order").await.unwrap_err();
        matches!(refusal, dlock_core::LockError::Unavailable { retry_after: Some(pause), .. } if pause > LEASE * 5)
    };
    eventually("the pause shows", is_long).await;
}

#[tokio::test]
async fn one_that_remembers_a_record_stays_awake() {
    let (watched, clock) = (Redis::start().await, Redis::start().await);
    let records = Records::new(&Locker::connect(watched.url()).await.unwrap()).unwrap();
    let Ok(Claimed::New(claim)) = records.claim([1; 32], [2; 32]).await else { panic!("a new key") };
    claim.complete("paid".into()).await;
    let _idle = Locker::connect(clock.url()).await.unwrap();
    until_dozing(&clock).await;
    assert_eq!(watched.info("cmdstat_hget").await, "");
}
