//! Idempotency records when messages come late, replicas lag, and an operator races a runner.

use std::{sync::Arc, time::Duration};

use dlock_core::{
    LockError, Locker,
    records::{Claim, Claimed, Ending, RecordState, Records},
};
use dlock_tests::{
    eventually,
    proxy::{Network, Proxy},
    redis::{
        Redis, Sentinel,
        deployment::{Deployment, Strategy, builder, connect},
    },
};
use futures_util::future::join_all;
use parking_lot::Mutex;
use tokio::time::sleep;

use super::{LEASE, LONG_LEASE};

const KEY: [u8; 32] = [1; 32];
pub(super) const FINGERPRINT: [u8; 32] = [7; 32];

pub(super) async fn run(records: &Records, key: [u8; 32]) -> Claim {
    match records.claim(key, FINGERPRINT).await.unwrap() {
        Claimed::New(claim) => claim,
        Claimed::Existing(record) => panic!("the key is {:?}", record.state),
    }
}

pub(super) async fn state(records: &Records, key: [u8; 32]) -> Option<RecordState> {
    records.get(&key).await.unwrap().map(|record| record.state)
}

/// One handle behind the proxy, whose script the server has, and one that goes around it.
async fn handles(deployment: &Deployment, lease: Duration) -> (Records, Records) {
    let near = Locker::builder(deployment.url()).lease(lease).connect().await.unwrap();
    let [near, direct] =
        [near, connect(deployment.direct_url(), lease).await].map(|locker| Records::new(&locker).unwrap());
    state(&near, KEY).await;
    (near, direct)
}

#[tokio::test]
async fn a_claim_that_lands_after_its_own_undoing_leaves_the_key_free() {
    let check = async |strategy| {
        let deployment = Deployment::start(strategy).await;
        let ((near, direct), proxy) = (handles(&deployment, LONG_LEASE).await, &deployment.proxies[0]);
        let late = proxy.hold_back();
        proxy.set(Network::Refusing);
        assert!(matches!(near.claim(KEY, FINGERPRINT).await, Err(LockError::Unavailable { .. })));
        proxy.set(Network::Healthy);
        near.locker().shutdown().await;
        late.deliver().await;
        run(&direct, KEY).await.free().await;
    };
    join_all([Strategy::Queue, Strategy::Poll, Strategy::Tair].map(check)).await;
}

#[tokio::test]
async fn a_late_claim_does_not_take_a_key_that_another_runner_has_since_freed() {
    let deployment = Deployment::start(Strategy::Queue).await;
    let direct = Records::new(&connect(deployment.direct_url(), LONG_LEASE).await).unwrap();
    let near = Records::new(&connect(deployment.url(), LONG_LEASE).await).unwrap();
    let runner = run(&direct, KEY).await;
    let late = deployment.proxies[0].hold_back();
    assert!(matches!(near.claim(KEY, FINGERPRINT).await, Ok(Claimed::Existing(_))));
    near.locker().shutdown().await;
    runner.free().await;
    late.deliver().await;
    assert_eq!(state(&direct, KEY).await, None);
}

#[tokio::test]
async fn a_late_renewal_undoes_no_ending() {
    let check = async |frees: bool| {
        let deployment = Deployment::start(Strategy::Queue).await;
        // Several renewals are due before the connection is given up, and one on the next gets through.
        let (near, direct) = handles(&deployment, LEASE / 6).await;
        let claim = run(&near, KEY).await;
        let late = deployment.proxies[0].hold_back();
        sleep(LEASE / 2).await;
        eventually("the claim is renewed", || async {
            state(&direct, KEY).await == Some(RecordState::Running)
        })
        .await;
        if frees {
            claim.free().await
        } else {
            drop(claim)
        }
        near.locker().shutdown().await;
        late.deliver().await;
        match state(&direct, KEY).await {
            None => assert!(frees),
            Some(state) => assert!(!frees && matches!(state, RecordState::Unknown(_)), "{state:?}"),
        }
    };
    join_all([true, false].map(check)).await;
}

#[tokio::test]
async fn settling_leaves_a_claim_that_has_just_revived() {
    let deployment = Deployment::start(Strategy::Queue).await;
    let (near, direct) = handles(&deployment, LEASE).await;
    let _claim = run(&near, KEY).await;
    deployment.proxies[0].cut();
    eventually("the claim lapses", || async { state(&direct, KEY).await != Some(RecordState::Running) })
        .await;

    let (redis, slow) = (&deployment.servers[0], Proxy::start(deployment.ports[0]).await);
    let patient = builder(Strategy::Queue.url([slow.port]), LONG_LEASE).operation_timeout(LONG_LEASE);
    let operator = Records::new(&patient.connect().await.unwrap()).unwrap();
    slow.set(Network::RepliesHeld);
    let looks = redis.info("cmdstat_pttl").await;
    let (settled, ()) = tokio::join!(operator.settle(&KEY, Ending::Free), async {
        eventually("the operator has looked", || async { redis.info("cmdstat_pttl").await != looks }).await;
        deployment.proxies[0].set(Network::Healthy);
        eventually("the claim revives", || async { state(&direct, KEY).await == Some(RecordState::Running) })
            .await;
        slow.set(Network::Healthy);
    });
    assert_eq!((settled, state(&direct, KEY).await), (Ok(false), Some(RecordState::Running)));
}

#[tokio::test]
async fn an_ending_is_not_over_until_the_replica_has_it() {
    let primary = Redis::start().await;
    let link = Proxy::start(primary.port).await;
    let replica = Redis::replica_of(link.port).await;
    primary.until_replicas_online(1).await;
    let patient = builder(primary.url(), LONG_LEASE).operation_timeout(LONG_LEASE);
    let records = Records::new(&patient.connect().await.unwrap()).unwrap();
    let (paid, refused) = (run(&records, KEY).await, run(&records, [2; 32]).await);
    link.set(Network::Silent);
    let endings = [tokio::spawn(paid.complete("paid".into())), tokio::spawn(refused.free())];
    eventually("the primary has both", || async {
        state(&records, KEY).await != Some(RecordState::Running) && state(&records, [2; 32]).await.is_none()
    })
    .await;
    assert!(!endings.iter().any(|ending| ending.is_finished()));
    link.set(Network::Healthy);
    join_all(endings).await;
    assert_eq!(replica.keys().await.iter().filter(|key| key.contains("record:")).count(), 1);
}

#[tokio::test]
async fn a_planned_failover_leaves_no_answered_request_unknown() {
    let group = Sentinel::start().await;
    let records = Records::new(&connect(group.url(), LEASE).await).unwrap();
    let (answered, old) = (Arc::new(Mutex::new(Vec::new())), group.primary().await);
    let requests = async {
        loop {
            let (records, answered, key) = (records.clone(), answered.clone(), rand::random());
            tokio::spawn(records.clone().locker().detach(async move {
                if let Ok(Claimed::New(claim)) = records.claim(key, FINGERPRINT).await {
                    sleep(Duration::from_millis(200)).await;
                    claim.complete("paid".into()).await;
                    answered.lock().push(key);
                }
            }));
            sleep(Duration::from_millis(20)).await;
        }
    };
    let failover = async {
        eventually("requests are answered", || async { answered.lock().len() > 5 }).await;
        group.sentinels[0].run::<()>("SENTINEL FAILOVER orders").await;
        eventually("there is a new primary", || async { group.primary().await != old }).await;
        let new = connect(group.servers[group.primary().await].url(), LEASE).await;
        eventually("it serves", || async {
            new.health().await.is_ok() && records.locker().health().await.is_ok()
        })
        .await;
        Records::new(&new).unwrap()
    };
    let new = tokio::select! { new = failover => new, _ = requests => unreachable!() };
    records.locker().shutdown().await;
    let answered = answered.lock().clone();
    for key in answered {
        assert_eq!(state(&new, key).await, Some(RecordState::Done("paid".into())));
    }
}
