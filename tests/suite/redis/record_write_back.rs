//! Redis is killed and forgets, and the processes that made its records write them back.

use bytes::Bytes;
use dlock_core::{
    Locker,
    records::{Claimed, Ending, RecordState, Records},
};
use dlock_tests::{
    eventually,
    proxy::Network,
    redis::{
        Redis,
        deployment::{Deployment, Strategy, builder, connect},
    },
};
use futures_util::{StreamExt, future::join_all, stream};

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
