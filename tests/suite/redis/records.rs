//! Idempotency records whose operations share a script.

use bytes::Bytes;
use dlock_core::{
    LockError,
    records::{Claim, Claimed, RecordState, Records},
};
use dlock_tests::{
    eventually,
    proxy::Network,
    redis::{
        Redis,
        deployment::{Deployment, Strategy, builder, connect},
    },
};
use futures_util::{FutureExt, future::join_all};

use super::LONG_LEASE;

const FINGERPRINT: [u8; 32] = [7; 32];

/// On the tests' single thread, calls that are joined go out together.
async fn start() -> (Redis, Records) {
    let redis = Redis::start().await;
    let records = Records::new(&connect(redis.url(), LONG_LEASE).await).unwrap();
    (redis, records)
}

fn new(claimed: Result<Claimed, LockError>) -> Option<Claim> {
    if let Claimed::New(claim) = claimed.unwrap() { Some(claim) } else { None }
}

async fn state(records: &Records, key: u8) -> Option<RecordState> {
    records.get(&[key; 32]).await.unwrap().map(|record| record.state)
}

/// The first number in a line of `INFO`.
async fn count(redis: &Redis, field: &str) -> usize {
    redis.info(field).await.split(['=', ',']).nth(1).map_or(0, |number| number.parse().unwrap())
}

#[tokio::test]
async fn a_crowd_has_one_runner_for_each_key_and_each_keeps_its_own_reply() {
    let (redis, records) = start().await;
    let claims = join_all((0..=255).map(|call| records.claim([call / 4; 32], FINGERPRINT))).await;
    let runners: Vec<_> =
        claims.into_iter().zip(0..=255).filter_map(|(claim, call)| Some((call / 4, new(claim)?))).collect();
    assert!(runners.iter().map(|(key, _)| *key).eq(0..64));
    assert!(count(&redis, "cmdstat_evalsha").await < 20);
    // From nothing to more than fits in one batch.
    let reply = |key: u8| Bytes::from(vec![key; usize::from(key).pow(3) * 2]);
    let end = |(key, claim): (u8, Claim)| {
        if key % 3 == 1 { claim.free().boxed() } else { claim.complete(reply(key)).boxed() }
    };
    join_all(runners.into_iter().map(end)).await;
    let states = join_all((0..64).map(|key| state(&records, key))).await;
    assert!(states.into_iter().eq((0..64).map(|key| (key % 3 != 1).then(|| RecordState::Done(reply(key))))));
}

#[tokio::test]
async fn many_replays_do_not_share_one_answer() {
    let (redis, records) = start().await;
    let (reply, keys) = (Bytes::from(vec![9; 16_000]), 0..40);
    for key in keys.clone() {
        new(records.claim([key; 32], FINGERPRINT).await).unwrap().complete(reply.clone()).await;
    }
    let before = count(&redis, "cmdstat_evalsha").await;
    for replay in join_all(keys.map(|key| records.claim([key; 32], FINGERPRINT))).await {
        assert!(
            matches!(replay, Ok(Claimed::Existing(record)) if record.state == RecordState::Done(reply.clone()))
        );
    }
    assert!(count(&redis, "cmdstat_evalsha").await >= before + 20);
}

#[tokio::test]
async fn a_key_of_the_wrong_type_fails_alone() {
    let (redis, records) = start().await;
    let key = [&b"lock:\xFFrecord:"[..], &b"05".repeat(32)].concat();
    redis::cmd("RPUSH").arg(key).arg("item").exec_async(&mut redis.connect().await.unwrap()).await.unwrap();
    let mut claims = join_all((0..10).map(|key| records.claim([key; 32], FINGERPRINT))).await;
    assert!(matches!(claims.remove(5), Err(LockError::Store(reason)) if reason.contains("wrong type")));
    assert!(claims.into_iter().all(|claim| new(claim).is_some()));
    let reads = join_all([[4; 32], [5; 32], [6; 32]].each_ref().map(|key| records.get(key))).await;
    assert!(matches!(reads[..], [Ok(Some(_)), Err(LockError::Store(_)), Ok(Some(_))]), "{reads:?}");
}

#[tokio::test]
async fn a_reply_takes_no_new_claim_along_onto_a_full_server() {
    let (redis, records) = start().await;
    let claim = new(records.claim([1; 32], FINGERPRINT).await).unwrap();
    let other = new(records.claim([2; 32], FINGERPRINT).await).unwrap();
    redis.run::<()>("CONFIG SET maxmemory 1").await;
    // The first goes alone, and the others together.
    let (_, _, refused) =
        tokio::join!(other.free(), claim.complete("paid".into()), records.claim([3; 32], FINGERPRINT));
    assert!(matches!(refused, Err(LockError::Unavailable { .. })), "{refused:?}");
    assert_eq!(state(&records, 1).await, Some(RecordState::Done("paid".into())));
}

#[tokio::test]
async fn dropped_claims_are_not_sent_again_after_they_were_freed() {
    let deployment = Deployment::start(Strategy::Queue).await;
    let patient = builder(deployment.url(), LONG_LEASE).operation_timeout(LONG_LEASE);
    let records = Records::new(&patient.connect().await.unwrap()).unwrap();
    let (redis, proxy) = (&deployment.servers[0], &deployment.proxies[0]);
    let refusals = async || count(redis, "errorstat_NOSCRIPT").await;
    // The server lacks the script, and its answer to that effect is held up.
    let before = refusals().await;
    proxy.set(Network::RepliesHeld);
    tokio::select! {
        _ = join_all((0..20).map(|key| records.claim([key; 32], FINGERPRINT))) => panic!("they were answered"),
        () = async {
            eventually("the first and the rest are refused", || async { refusals().await == before + 2 }).await;
            state(&Records::new(&connect(redis.url(), LONG_LEASE).await).unwrap(), 0).await;
        } => {}
    }
    eventually("the keys are freed", || async {
        redis.keys().await.iter().filter(|key| key.contains("record:")).count() == 20
    })
    .await;
    proxy.set(Network::Healthy);
    records.locker().shutdown().await;
    assert!(join_all((0..20).map(|key| state(&records, key))).await.iter().all(Option::is_none));
}
