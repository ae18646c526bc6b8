//! Redis is killed and forgets, and the processes that made its records write them back.

use bytes::Bytes;
use dlock_core::{
    Locker,
    records::{Claim, Claimed, Ending, RecordState, Records},
};
use dlock_tests::{
    eventually,
    proxy::{Network, Proxy},
    redis::{
        Redis,
        deployment::{Deployment, Strategy, builder, connect},
    },
};
use futures_util::{StreamExt, future::join_all, stream};
use tokio::time::sleep;

use super::{
    LEASE,
    record_faults::{FINGERPRINT, run, state},
};

/// What a retry meets once the store answers it, or `None` if it runs.
async fn retry(records: &Records, key: u8) -> Option<RecordState> {
    let ask = async {
        loop {
            match records.claim([key; 32], FINGERPRINT).await {
                Ok(Claimed::New(_)) => return None,
                Ok(Claimed::Existing(record)) => return Some(record.state),
                Err(error) => assert_eq!(error.code(), "unavailable"),
            }
        }
    };
    dlock_tests::soon("the retry is answered", ask).await
}

async fn until_serving(locker: &Locker) {
    eventually("the pause is over", || async { locker.health().await.is_ok() }).await;
}

fn done(reply: impl Into<Bytes>) -> Option<RecordState> {
    Some(RecordState::Done(reply.into()))
}

#[tokio::test]
async fn every_kind_of_ending_outlives_a_restart() {
    let check = async |strategy| {
        let mut deployment = Deployment::start(strategy).await;
        let (locker, neighbour) = deployment.lockers(LEASE * 2).await;
        let records = Records::new(&locker).unwrap();
        run(&records, [1; 32]).await.complete("paid".into()).await;
        run(&records, [2; 32]).await.free().await;
        for key in 3..=5 {
            drop(run(&records, [key; 32]).await);
        }
        locker.shutdown().await;
        assert_eq!(records.settle(&[4; 32], Ending::Free).await, Ok(true));
        assert_eq!(records.settle(&[5; 32], Ending::Done("by hand".into())).await, Ok(true));
        drop(records);

        deployment.restart().await;
        until_serving(&neighbour).await;
        let neighbour = Records::new(&neighbour).unwrap();
        let met = join_all((1..=5).map(|key| retry(&neighbour, key))).await;
        assert!(matches!(met[2], Some(RecordState::Unknown(_))), "{met:?}");
        assert_eq!(met, [done("paid"), None, met[2].clone(), None, done("by hand")]);
    };
    join_all([Strategy::Queue, Strategy::Poll, Strategy::Tair].map(check)).await;
}

#[tokio::test]
async fn an_old_snapshot_neither_wedges_a_key_nor_hides_its_reply() {
    let mut redis = Redis::with("dbfilename outlives-a-restart.rdb").await;
    let [one, other] = [connect(redis.url(), LEASE * 2).await, connect(redis.url(), LEASE * 2).await];
    let [one, other] = [one, other].map(|locker| Records::new(&locker).unwrap());
    let [paid, refused, corrected] =
        [run(&one, [1; 32]).await, run(&one, [2; 32]).await, run(&one, [3; 32]).await];
    redis.run::<()>("SAVE").await;
    tokio::join!(paid.complete("paid".into()), refused.free(), corrected.free());
    run(&other, [3; 32]).await.complete("paid at last".into()).await;

    redis.restart().await;
    assert_ne!(redis.info("rdb_last_load_keys_loaded").await, "0");
    until_serving(other.locker()).await;
    assert_eq!(
        join_all((1..=3).map(|key| retry(&other, key))).await,
        [done("paid"), None, done("paid at last")]
    );
}

#[tokio::test]
async fn a_process_that_misses_the_pause_does_not_run_its_own_keys_again() {
    let mut deployment = Deployment::start(Strategy::Queue).await;
    let (locker, neighbour) = deployment.lockers(LEASE).await;
    let records = Records::new(&locker).unwrap();
    for key in 0..50 {
        run(&records, [key; 32]).await.complete("paid".into()).await;
    }
    // Later keys are written back first, so the retries come before their own.
    let later = async |_| run(&records, rand::random()).await.complete("paid".into()).await;
    stream::iter(0..5000).for_each_concurrent(100, later).await;
    deployment.proxies[0].cut();
    deployment.restart().await;
    until_serving(&neighbour).await;
    deployment.proxies[0].set(Network::Healthy);
    assert_eq!(join_all((0..50).map(|key| retry(&records, key))).await, vec![done("paid"); 50]);
}

#[tokio::test]
async fn past_the_budget_replies_go_before_keys() {
    let mut redis = Redis::start().await;
    let locker = builder(redis.url(), LEASE).write_back_bytes(100_000).connect().await.unwrap();
    let (records, reply) = (Records::new(&locker).unwrap(), Bytes::from(vec![9; 10_000]));
    for key in 0..200 {
        let claim = run(&records, [key; 32]).await;
        match key {
            101 => claim.complete(reply.clone()).await,
            _ => claim.complete_with_summary(reply.clone(), "ok".into()).await,
        }
    }
    redis.restart().await;
    assert_eq!(retry(&records, 199).await, done(reply));
    assert_eq!(retry(&records, 100).await, done("ok"));
    assert!(matches!(retry(&records, 101).await, Some(RecordState::Unknown(_))));
    assert_eq!(state(&records, [0; 32]).await, None);
}

#[tokio::test]
async fn requests_that_never_ran_push_no_order_out_of_the_budget() {
    let mut redis = Redis::start().await;
    let records =
        Records::new(&builder(redis.url(), LEASE).write_back_bytes(100_000).connect().await.unwrap())
            .unwrap();
    run(&records, [1; 32]).await.complete("paid".into()).await;
    for _ in 0..200 {
        run(&records, [2; 32]).await.free().await;
    }
    redis.restart().await;
    assert_eq!(retry(&records, 1).await, done("paid"));
}

#[tokio::test]
async fn a_claim_from_an_old_snapshot_displaces_neither_a_running_one_nor_its_ending() {
    let mut redis = Redis::with("dbfilename outlives-a-restart.rdb").await;
    let proxy = Proxy::start(redis.port).await;
    let earlier = Records::new(&connect(Strategy::Queue.url([proxy.port]), LEASE).await).unwrap();
    let later = Records::new(&connect(redis.url(), LEASE).await).unwrap();
    let refused = join_all((1..=3).map(|key| run(&earlier, [key; 32]))).await;
    redis.run::<()>("SAVE").await;
    join_all(refused.into_iter().map(Claim::free)).await;
    let [paid, panicked, _running] =
        join_all((1..=3).map(|key| run(&later, [key; 32]))).await.try_into().unwrap();
    proxy.cut();
    redis.restart().await;
    // The write-back of endings has begun, without these.
    eventually("it is back", || async { later.get(&[1; 32]).await.is_ok() }).await;
    sleep(LEASE / 20).await;
    drop(panicked);
    paid.complete("paid".into()).await;

    // The snapshot's claims have lapsed by the end of the pause.
    until_serving(later.locker()).await;
    assert_eq!(state(&later, [3; 32]).await, Some(RecordState::Running));
    proxy.set(Network::Healthy);
    let met = join_all((1..=3).map(|key| retry(&earlier, key))).await;
    assert!(matches!(met[1], Some(RecordState::Unknown(_))), "{met:?}");
    assert_eq!(met, [done("paid"), met[1].clone(), Some(RecordState::Running)]);
}

#[tokio::test]
async fn an_unknown_outcome_that_had_been_settled_does_not_displace_the_next_run() {
    let mut deployment = Deployment::start(Strategy::Queue).await;
    let (crashed, next) = deployment.lockers(LEASE).await;
    let [crashed, next] = [crashed, next].map(|locker| Records::new(&locker).unwrap());
    let operator = Records::new(&connect(deployment.servers[0].url(), LEASE).await).unwrap();
    drop(run(&crashed, [1; 32]).await);
    eventually("it is settled", || async { operator.settle(&[1; 32], Ending::Free).await == Ok(true) }).await;
    drop(operator);
    let claim = run(&next, [1; 32]).await;
    // Written back with the other, this shows that it has been.
    run(&crashed, [2; 32]).await.complete("marker".into()).await;
    deployment.proxies[0].cut();
    deployment.restart().await;
    eventually("the claim is back", || async { next.get(&[1; 32]).await.is_ok_and(|found| found.is_some()) })
        .await;
    deployment.proxies[0].set(Network::Healthy);
    eventually("the rest is back", || async { state(&next, [2; 32]).await.is_some() }).await;
    eventually("it runs", || async { state(&next, [1; 32]).await == Some(RecordState::Running) }).await;
    claim.complete("paid".into()).await;
    assert_eq!(retry(&crashed, 1).await, done("paid"));
}

#[tokio::test]
async fn a_process_does_not_grant_a_key_that_it_is_still_running() {
    let mut deployment = Deployment::start(Strategy::Queue).await;
    let (locker, neighbour) = deployment.lockers(LEASE).await;
    let records = Records::new(&locker).unwrap();
    let _running = join_all((0..50).map(|key| run(&records, [key; 32]))).await;
    let _crowd: Vec<_> =
        stream::iter(0..3000).map(|_| run(&records, rand::random())).buffered(100).collect().await;
    deployment.proxies[0].cut();
    deployment.restart().await;
    until_serving(&neighbour).await;
    deployment.proxies[0].set(Network::Healthy);
    assert_eq!(join_all((0..50).map(|key| retry(&records, key))).await, vec![Some(RecordState::Running); 50]);
}
