//! Idempotency records through crashes, promotions, late messages and large replies.

use std::time::Duration;

use bytes::Bytes;
use dlock_core::{
    Locker,
    records::{Claim, Claimed, RecordState, Records},
};
use dlock_tests::{
    eventually,
    postgres::{PgBouncer, Postgres, url_at},
    proxy::{Network, Proxy, Trap},
    soon,
};
use futures_util::future::join_all;
use sqlx::Executor;

use super::{LEASE, LONG_LEASE, assert_busy, failover::Pair, locker};

const FINGERPRINT: [u8; 32] = [7; 32];

async fn records(url: impl Into<String>, lease: Duration) -> Records {
    Records::new(&locker(url, lease).await).unwrap()
}

/// Asks through any outage.
async fn claim(records: &Records, key: u8) -> Claimed {
    let ask = async {
        loop {
            match records.claim([key; 32], FINGERPRINT).await {
                Ok(claimed) => return claimed,
                Err(error) => assert_eq!(error.code(), "unavailable"),
            }
        }
    };
    soon("the claim is answered", ask).await
}

async fn run(records: &Records, key: u8) -> Claim {
    match claim(records, key).await {
        Claimed::New(claim) => claim,
        Claimed::Existing(record) => panic!("the key is {:?}", record.state),
    }
}

async fn retry(records: &Records, key: u8) -> RecordState {
    match claim(records, key).await {
        Claimed::New(_) => panic!("a second run"),
        Claimed::Existing(record) => record.state,
    }
}

#[tokio::test]
async fn a_crash_keeps_every_record_though_commits_are_lazy() {
    let mut server = Postgres::with("synchronous_commit = off\nwal_writer_delay = 10s").await;
    let route = Proxy::start(server.port).await;
    // In base64, this reply spells NULL.
    let (runner, reply) = (records(url_at(route.port), LONG_LEASE).await, Bytes::from_static(b"5B\xCB"));
    run(&runner, 1).await.complete(reply.clone()).await;
    let _running = run(&runner, 2).await;
    route.cut();
    server.restart().await;

    let newcomer = records(server.url(), LEASE).await;
    assert_eq!(retry(&newcomer, 1).await, RecordState::Done(reply));
    assert_eq!(retry(&newcomer, 2).await, RecordState::Running);
    run(&records(format!("{}?prefix=other:", server.url()), LEASE).await, 1).await.free().await;
}

#[tokio::test]
async fn records_that_the_standby_lacks_are_written_back_before_a_retry_can_run() {
    let mut pair = Pair::start().await;
    let route = Proxy::start(pair.primary.port).await;
    let runner = records(url_at(route.port), LEASE * 3).await;
    let (half_known, refused) = (run(&runner, 1).await, run(&runner, 2).await);
    pair.fall_behind().await;
    tokio::join!(half_known.complete("paid".into()), refused.free());
    run(&runner, 3).await.complete("paid".into()).await;
    let _running = run(&runner, 4).await;
    route.cut();
    pair.fail_over().await;

    let newcomer = Records::new(&Locker::builder(pair.standby.url()).lease(LEASE).connect().await.unwrap());
    let newcomer = newcomer.unwrap();
    let error = newcomer.claim([3; 32], FINGERPRINT).await.unwrap_err();
    assert!(error.to_string().contains("being written back"), "{error}");
    route.retarget(pair.standby.port);
    route.set(Network::Healthy);
    eventually("the pause is over", || async { newcomer.locker().health().await.is_ok() }).await;
    let paid = RecordState::Done("paid".into());
    assert_eq!(
        join_all([1, 3, 4].map(|key| retry(&newcomer, key))).await,
        [paid.clone(), paid, RecordState::Running]
    );
    run(&newcomer, 2).await.free().await;
}

#[tokio::test]
async fn a_claim_that_lands_after_its_own_undoing_leaves_the_key_free() {
    let server = Postgres::start().await;
    let proxy = Proxy::start(server.port).await;
    let near = Locker::builder(url_at(proxy.port)).lease(LONG_LEASE).connect().await.unwrap();
    let near = Records::new(&near).unwrap();
    run(&near, 0).await.free().await;
    proxy.trap("dlock_records(", Trap::Delay(Duration::from_secs(3600)));
    let cut = async {
        eventually("the claim is on its way", || async { proxy.trap_has_sprung() }).await;
        proxy.hold_back()
    };
    let (outcome, late) = tokio::join!(near.claim([1; 32], FINGERPRINT), cut);
    drop(outcome);
    near.locker().shutdown().await;
    late.deliver().await;
    run(&records(server.url(), LEASE).await, 1).await.free().await;
    assert!(server.log().contains("the connection was replaced"), "nothing arrived late");
}

#[tokio::test]
async fn locks_and_claims_are_renewed_while_the_connection_for_records_is_stuck() {
    let server = Postgres::start().await;
    let (busy, other) = (records(server.url(), LEASE).await, records(server.url(), LEASE).await);
    let (stuck, _running) = (run(&busy, 1).await, run(&busy, 2).await);
    let guard = busy.locker().lock("a").await.unwrap();
    stuck.complete("paid".into()).await;
    let mut blocker = server.connect().await.unwrap();
    blocker.execute("BEGIN; SELECT FROM dlock_claims WHERE reply IS NOT NULL FOR UPDATE").await.unwrap();
    tokio::select! {
        _ = retry(&busy, 1) => panic!("it was not stuck"),
        outcome = other.locker().lock("a").wait(LEASE * 2).into_future() => assert_busy(outcome),
    }
    assert!(!guard.is_lost());
    assert_eq!(retry(&other, 2).await, RecordState::Running);
}

#[tokio::test]
async fn neither_a_renewal_nor_a_duplicate_waits_for_the_row_of_a_running_claim() {
    let server = Postgres::start().await;
    let (busy, other) = (records(server.url(), LEASE).await, locker(server.url(), LEASE).await);
    let (_running, guard) = (run(&busy, 1).await, busy.locker().lock("a").await.unwrap());
    let mut blocker = server.connect().await.unwrap();
    blocker.execute("BEGIN; SELECT FROM dlock_claims FOR UPDATE").await.unwrap();
    assert_eq!(retry(&Records::new(&other).unwrap(), 1).await, RecordState::Running);
    assert_busy(other.lock("a").wait(LEASE * 2).await);
    assert!(!guard.is_lost() && !server.log().contains("statement timeout"));
}

#[tokio::test]
async fn replies_that_do_not_fit_one_answer_are_all_replayed() {
    let server = Postgres::start().await;
    let records = records(server.url(), LONG_LEASE).await;
    let replies = [(1, 300_000), (2, 40_000)].map(|(key, length)| (key, Bytes::from(vec![key; length])));
    for (key, reply) in replies {
        run(&records, key).await.complete(reply.clone()).await;
        assert_eq!(join_all((0..8).map(|_| retry(&records, key))).await, vec![RecordState::Done(reply); 8]);
    }
}

#[tokio::test]
async fn a_client_that_freezes_before_a_large_reply_keeps_no_row_locked() {
    let server = Postgres::start().await;
    let pooler = PgBouncer::start(server.port).await;
    let patient = Locker::builder(pooler.url()).operation_timeout(LONG_LEASE).connect().await.unwrap();
    let records = Records::new(&patient).unwrap();
    run(&records, 1).await.complete("paid".into()).await;
    let mut blocker = server.connect().await.unwrap();
    // More than the sockets hold.
    blocker.execute("BEGIN; UPDATE dlock_claims SET reply = repeat('x', 20000000)::bytea").await.unwrap();
    let freeze = async {
        let is_blocked = "SELECT bool_or(NOT granted) FROM pg_locks";
        eventually("the retry has arrived", || server.value(is_blocked)).await;
        pooler.process.freeze();
        blocker.execute("COMMIT").await.unwrap();
        let is_over = "SELECT bool_and(backend_xid IS NULL) FROM pg_stat_activity";
        eventually("its transaction has ended", || server.value(is_over)).await;
    };
    tokio::select! {
        _ = records.claim([1; 32], FINGERPRINT) => panic!("it was answered"),
        () = freeze => {}
    }
}

#[tokio::test]
async fn records_and_bars_are_swept_when_their_time_is_up() {
    let server = Postgres::start().await;
    let lasting = records(server.url(), LEASE).await;
    let brief = lasting.clone().retention(Duration::from_millis(1)).unwrap();
    run(&lasting, 0).await.complete("paid".into()).await;
    join_all((1..=255).map(async |key| run(&brief, key).await.complete("paid".into()).await)).await;
    server.run("INSERT INTO dlock_bars SELECT gen_random_uuid(), now() FROM generate_series(1, 1000)").await;
    let rows = "SELECT (SELECT count(*) FROM dlock_claims) + (SELECT count(*) FROM dlock_bars) = 1";
    eventually("one row is left", || server.value(rows)).await;
    assert_eq!(retry(&brief, 0).await, RecordState::Done("paid".into()));
}
