//! What is kept in the tables, and for how long.

use dlock_tests::{
    eventually,
    postgres::{Postgres, url_at},
    proxy::Proxy,
};
use sqlx::Executor;

use super::{LEASE, LONG_LEASE, assert_busy, connections, locker, rows, until_waiting};

#[tokio::test]
async fn what_a_crashed_process_leaves_is_swept() {
    let server = Postgres::start().await;
    let proxy = Proxy::start(server.port).await;
    let crashing = locker(url_at(proxy.port), LEASE).await;
    let many = crashing.lock_all((0..200).map(|number| number.to_string())).await.unwrap();
    let _guards = (many, crashing.lock_shared("a").await.unwrap());
    let _waiter = tokio::spawn(crashing.lock("a").into_future());
    until_waiting(&crashing, "a", 1).await;
    proxy.cut();
    assert_eq!(rows(&server).await, 203);

    let _survivor = locker(server.url(), LEASE).await;
    eventually("the locks are swept", || async { rows(&server).await == 0 }).await;
    server.run("UPDATE dlock_clients SET present_until = present_until - interval '1 minute'").await;
    eventually("only the survivor is left", || server.value("SELECT count(*) = 1 FROM dlock_clients")).await;
}

#[tokio::test]
async fn a_crashed_waiter_is_swept_from_behind_a_lock_that_stays_held() {
    let server = Postgres::start().await;
    let proxy = Proxy::start(server.port).await;
    let (leader, crashing) = (locker(server.url(), LEASE * 2).await, locker(url_at(proxy.port), LEASE).await);
    let guard = leader.lock("a").await.unwrap();
    let _waiter = tokio::spawn(crashing.lock("a").into_future());
    until_waiting(&leader, "a", 1).await;
    proxy.cut();
    server
        .run("UPDATE dlock_clients SET present_until = now() - interval '1 minute' WHERE lease = '2 s'")
        .await;
    until_waiting(&leader, "a", 0).await;
    eventually("its row is swept", || server.value("SELECT count(*) = 0 FROM dlock_waiters")).await;
    assert!(!guard.is_lost());
}

#[tokio::test]
async fn a_dropped_locker_closes_its_connections() {
    let server = Postgres::start().await;
    let locker = locker(server.url(), LEASE).await;
    let guard = locker.lock("a").await.unwrap();
    assert_busy(locker.lock("a").wait(LEASE / 2).await);
    eventually("all four are open", || async { connections(&server).await == 4 }).await;
    drop((guard, locker));
    eventually("they are closed", || async { connections(&server).await == 0 }).await;
    assert_eq!(rows(&server).await, 0);
}

#[tokio::test]
async fn a_kept_lock_outlasts_its_process() {
    let server = Postgres::start().await;
    let proxy = Proxy::start(server.port).await;
    let job = locker(url_at(proxy.port), LEASE / 2).await;
    assert_eq!(job.run_once("nightly", LONG_LEASE, async {}).await, Ok(Some(())));
    job.shutdown().await;
    proxy.cut();
    assert_busy(locker(server.url(), LEASE).await.lock("nightly").wait(LEASE).await);
}

/// The plans are made while the tables are empty, and nothing that dies meanwhile can be removed.
#[tokio::test]
async fn beside_an_open_transaction_no_lock_reads_a_whole_table() {
    let server = Postgres::start().await;
    drop(locker(server.url(), LEASE).await);
    server.run("VACUUM ANALYZE").await;
    let mut forgotten = server.connect().await.unwrap();
    forgotten.execute("BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT 1").await.unwrap();
    let locker = locker(server.url(), LEASE * 2).await;
    let held = locker.lock_all((0..500).map(|number| format!("held:{number}"))).await.unwrap();
    for number in 0..200 {
        locker.permit(format!("{number}"), 2).await.unwrap().release().await.unwrap();
    }
    held.release().await.unwrap();
    drop(locker);
    eventually("its counters are in", || async { connections(&server).await == 0 }).await;
    let read = "SELECT sum(seq_tup_read + idx_tup_fetch)::bigint FROM pg_stat_user_tables \
                WHERE relname IN ('dlock_locks', 'dlock_holders')";
    let read = server.value::<i64>(read).await;
    assert!((500..20_000).contains(&read), "{read} rows were read");
}
