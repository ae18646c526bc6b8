//! Large replies over a network that cannot carry them all at once.

use bytes::Bytes;
use dlock_core::{
    LockError, Locker,
    records::{Claim, Claimed, RecordState, Records},
};
use dlock_tests::{
    PATIENCE, eventually,
    postgres::Postgres,
    proxy::{Network, Proxy},
    redis::{Cluster, Redis, deployment::builder},
    soon,
};
use futures_util::future::join_all;

use super::{Bystanders, LEASE};

const MEGABYTE: usize = 1 << 20;
const NARROW: Network = Network::Throttled { bytes_per_second: 20 << 20 };

fn reply(key: u8) -> Bytes {
    vec![key; MEGABYTE].into()
}

async fn claim(records: &Records, key: u8) -> Result<Claim, LockError> {
    let Claimed::New(claim) = records.claim([key; 32], [0; 32]).await? else { panic!("a new key") };
    Ok(claim)
}

async fn retry(records: Records, key: u8) -> Result<bool, LockError> {
    let Claimed::Existing(record) = records.claim([key; 32], [0; 32]).await? else { panic!("a used key") };
    Ok(record.state == RecordState::Done(reply(key)))
}

async fn counter(redis: &Redis, name: &str) -> usize {
    redis.info(name).await.parse().unwrap()
}

struct Scene {
    redis: Redis,
    proxy: Proxy,
    locker: Locker,
    records: Records,
    bystanders: Bystanders,
}

impl Scene {
    async fn start() -> Self {
        let redis = Redis::start().await;
        let proxy = Proxy::start(redis.port).await;
        let builder = Locker::builder(format!("redis://127.0.0.1:{}", proxy.port));
        let locker = builder.lease(LEASE * 2).connect().await.unwrap();
        let (records, bystanders) = (Records::new(&locker).unwrap(), Bystanders::hold(&locker).await);
        Self { redis, proxy, locker, records, bystanders }
    }
}

#[tokio::test]
async fn a_burst_of_large_replies_is_sent_once_and_refuses_only_new_work() {
    let Scene { redis, proxy, locker, records, bystanders } = Scene::start().await;
    let claims = join_all((0..100).map(|key| claim(&records, key))).await;
    let running = claim(&records, 200).await.unwrap();
    proxy.set(Network::RequestsOverHeld(MEGABYTE / 32));
    for (claim, key) in claims.into_iter().zip(0..) {
        tokio::spawn(claim.unwrap().complete(reply(key)));
    }
    let is_overloaded = || async { matches!(locker.health().await, Err(LockError::Overloaded(_))) };
    eventually("health tells of it", is_overloaded).await;
    assert!(matches!(claim(&records, 201).await, Err(LockError::Overloaded(_))));
    locker.lock("ordinary").await.unwrap().release().await.unwrap();
    running.complete("small".into()).await;
    assert_eq!(records.get(&[200; 32]).await.unwrap().unwrap().state, RecordState::Done("small".into()));
    assert_eq!(records.get(&[99; 32]).await.unwrap().unwrap().state, RecordState::Running);

    proxy.set(NARROW);
    soon("all are stored", locker.shutdown()).await;
    bystanders.assert_none_lost();
    let sent = counter(&redis, "total_net_input_bytes").await / MEGABYTE;
    assert!((100..=150).contains(&sent), "{sent} MB were sent to store 100");
    proxy.set(Network::Healthy);
    assert_eq!(locker.health().await, Ok(()));
    claim(&records, 201).await.unwrap().free().await;
    for key in 0..100 {
        assert_eq!(retry(records.clone(), key).await, Ok(true));
    }
}

#[tokio::test]
async fn replies_that_outlast_the_operation_timeout_are_not_sent_again() {
    let Scene { redis, proxy, locker, records, bystanders } = Scene::start().await;
    let claims = join_all((0..4).map(|key| claim(&records, key))).await;
    proxy.set(Network::Throttled { bytes_per_second: 1 << 19 });
    join_all(claims.into_iter().zip(0..).map(|(claim, key)| claim.unwrap().complete(reply(key)))).await;
    soon("all are stored", locker.shutdown()).await;
    bystanders.assert_none_lost();
    // The server counts bytes as they arrive, so a second copy may not show yet.
    proxy.set(Network::Healthy);
    assert_eq!(retry(records, 3).await, Ok(true));
    assert!(counter(&redis, "total_net_input_bytes").await / MEGABYTE < 5);
}

#[tokio::test]
async fn retries_of_many_large_replies_are_replayed_or_refused_as_overloaded() {
    let Scene { proxy, locker, records, bystanders, redis: _redis } = Scene::start().await;
    for key in 0..100 {
        claim(&records, key).await.unwrap().complete(reply(key)).await;
    }
    locker.shutdown().await;
    proxy.set(NARROW);
    let retries = join_all((0..100).map(|key| tokio::spawn(retry(records.clone(), key))));
    let ordinary = async { claim(&records, 200).await.unwrap().complete("small".into()).await };
    let outcomes: Vec<_> = tokio::join!(retries, ordinary).0.into_iter().map(Result::unwrap).collect();
    assert!(outcomes.contains(&Ok(true)));
    for outcome in outcomes {
        assert!(matches!(outcome, Ok(true) | Err(LockError::Overloaded(_))), "{outcome:?}");
    }
    bystanders.assert_none_lost();
    proxy.set(Network::Healthy);
    assert_eq!(retry(records, 99).await, Ok(true));
}

#[tokio::test]
async fn on_postgres_retries_of_one_large_reply_share_their_reads() {
    let postgres = Postgres::with("log_statement = all").await;
    let locker = builder(postgres.url(), LEASE * 10).operation_timeout(PATIENCE).connect().await.unwrap();
    let records = Records::new(&locker).unwrap();
    claim(&records, 1).await.unwrap().complete(reply(1)).await;
    let reads = || postgres.log().matches("FROM dlock_record_at(").count();
    let before = reads();
    assert_eq!(join_all((0..50).map(|_| retry(records.clone(), 1))).await, vec![Ok(true); 50]);
    assert_eq!(reads() - before, 1);
}

#[tokio::test]
async fn retries_of_one_large_reply_share_their_reads() {
    let cluster = Cluster::start().await;
    let locker = builder(cluster.url(), LEASE * 2).operation_timeout(PATIENCE).connect().await.unwrap();
    let (records, bystanders) = (Records::new(&locker).unwrap(), Bystanders::hold(&locker).await);
    claim(&records, 1).await.unwrap().complete(reply(1)).await;
    locker.shutdown().await;
    let outcomes = join_all((0..1500).map(|_| records.claim([1; 32], [0; 32]))).await;
    let done = RecordState::Done(reply(1));
    for outcome in outcomes {
        assert!(matches!(&outcome, Ok(Claimed::Existing(record)) if record.state == done), "{outcome:?}");
    }
    bystanders.assert_none_lost();
    let sent = join_all(cluster.nodes.iter().map(|node| counter(node, "total_net_output_bytes"))).await;
    let copies = sent.into_iter().sum::<usize>() / MEGABYTE;
    assert!(copies < 3, "the reply was read {copies} times");
}
