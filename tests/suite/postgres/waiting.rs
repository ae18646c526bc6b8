//! How waiters are woken, and crowds of them.

use std::time::Duration;

use dlock_core::Locker;
use dlock_tests::{
    eventually,
    postgres::{PgBouncer, Postgres, url_at},
    proxy::{Network, Proxy, Trap},
    soon,
};
use futures_util::future::join_all;

use super::{LEASE, LONG_LEASE, assert_busy, connections, locker, rows, until_waiting};

const SOMEONE_LISTENS: &str = "SELECT bool_or(listens) FROM dlock_clients";

#[tokio::test]
async fn a_waiter_is_handed_the_lock_without_asking_again() {
    let server = Postgres::start().await;
    let proxy = Proxy::start(server.port).await;
    let (one, other) = (locker(server.url(), LONG_LEASE).await, locker(url_at(proxy.port), LONG_LEASE).await);
    let guard = one.lock("a").await.unwrap();
    let waiter = tokio::spawn(other.lock("a").into_future());
    eventually("the waiter listens", || server.value(SOMEONE_LISTENS)).await;
    proxy.set(Network::RequestsHeld);
    let token = guard.token();
    guard.release().await.unwrap();
    assert!(waiter.await.unwrap().unwrap().token() > token);
}

#[tokio::test]
async fn a_hand_over_that_is_heard_late_is_not_trusted_for_longer() {
    let server = Postgres::start().await;
    let proxy = Proxy::start(server.port).await;
    let (one, other) = (locker(server.url(), LEASE * 2).await, locker(url_at(proxy.port), LEASE * 2).await);
    let guard = one.lock("a").await.unwrap();
    let waiter = tokio::spawn(other.lock("a").into_future());
    eventually("the waiter listens", || server.value(SOMEONE_LISTENS)).await;
    proxy.set(Network::Silent);
    guard.release().await.unwrap();
    tokio::time::sleep(LEASE / 2).await;
    proxy.set(Network::RequestsHeld);
    let late = waiter.await.unwrap().unwrap();
    drop(one.lock("a").await.unwrap());
    assert!(late.is_lost(), "two holders");
}

#[tokio::test]
async fn behind_a_pooler_waiters_poll_and_nothing_is_sent_to_them() {
    let server = Postgres::with("log_statement = all").await;
    let pooler = PgBouncer::start(server.port).await;
    let (one, other) = (locker(pooler.url(), LONG_LEASE).await, locker(pooler.url(), LONG_LEASE).await);
    let guard = one.lock("a").await.unwrap();
    let waiter = tokio::spawn(other.lock("a").into_future());
    let checks_after_test =
        || server.log().split("FROM dlock_tell").nth(1).map(|log| log.matches(r#"{"check"}"#).count());
    eventually("it polls", || async { checks_after_test() > Some(3) }).await;
    assert!(!server.value::<bool>(SOMEONE_LISTENS).await);
    guard.release().await.unwrap();
    drop(waiter.await.unwrap().unwrap());
}

#[tokio::test]
async fn no_message_is_sent_unless_someone_waits() {
    let server = Postgres::start().await;
    let (one, other) = (locker(server.url(), LONG_LEASE).await, locker(server.url(), LONG_LEASE).await);
    let watched = "CREATE TABLE told (message text); CREATE OR REPLACE FUNCTION dlock_tell(client bigint, message text) \
                   RETURNS void LANGUAGE sql AS $$ INSERT INTO told VALUES (message); SELECT pg_notify('dlock_' || client, message) $$";
    server.run(watched).await;
    let told = || server.value::<i64>("SELECT count(*) FROM told");
    one.lock_shared("a").await.unwrap().release().await.unwrap();
    one.lock("a").await.unwrap().release().await.unwrap();
    let guard = one.lock("a").await.unwrap();
    other.try_lock("a").await.unwrap_err();
    assert_eq!(told().await, 0);

    let waiter = tokio::spawn(other.lock("a").into_future());
    eventually("the waiter listens", || server.value(SOMEONE_LISTENS)).await;
    guard.release().await.unwrap();
    waiter.await.unwrap().unwrap().release().await.unwrap();
    assert_eq!(told().await, 2, "the test of the channel, and the hand-over");
}

#[tokio::test]
async fn a_dropped_guard_goes_ahead_of_the_next_call_though_another_has_waited() {
    let server = Postgres::start().await;
    let (one, other) = (locker(server.url(), LONG_LEASE).await, locker(server.url(), LONG_LEASE).await);
    let guards = [one.lock("a").await.unwrap(), one.lock("b").await.unwrap()];
    assert_busy(other.lock("a").wait(Duration::from_millis(50)).await);
    other.shutdown().await;
    drop(guards);
    for guard in join_all(["a", "b"].map(|key| one.try_lock(key).into_future())).await {
        guard.unwrap().release().await.unwrap();
    }
    assert_eq!(rows(&server).await, 0);
}

#[tokio::test]
async fn a_free_key_is_not_busy_behind_a_crowd_that_has_crashed() {
    let server = Postgres::start().await;
    let locker = locker(server.url(), LONG_LEASE).await;
    let crashed = "INSERT INTO dlock_locks (key, shape, holders) VALUES ('lock:waited for', 0, 0), ('lock:read', -1, 2000); \
        INSERT INTO dlock_waiters SELECT 'lock:waited for', n, gen_random_uuid(), 0, '', '1 s', 0, 0 \
        FROM generate_series(1, 2000) n; \
        INSERT INTO dlock_holders SELECT 'lock:read', gen_random_uuid(), '', '1 s', now(), now() \
        FROM generate_series(1, 2000)";
    server.run(crashed).await;
    for key in ["waited for", "read"] {
        locker.try_lock(key).await.unwrap().release().await.unwrap();
    }
    assert_eq!(rows(&server).await, 0);
}

#[tokio::test]
async fn a_listener_that_gets_no_answer_is_not_joined_by_more() {
    let server = Postgres::start().await;
    let proxy = Proxy::start(server.port).await;
    let locker = Locker::connect(url_at(proxy.port)).await.unwrap();
    let _held = locker.lock("a").await.unwrap();
    proxy.trap("LISTEN", Trap::Delay(LONG_LEASE));
    assert_busy(locker.lock("a").await);
    assert!(proxy.trap_has_sprung());
    assert_eq!(connections(&server).await, 4);
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn a_crowd_of_readers_is_let_in_by_steps_on_four_connections() {
    const READERS: usize = 2000;
    let server = Postgres::start().await;
    let locker = locker(server.url(), LEASE * 4).await;
    let bystander = locker.lock("b").await.unwrap();
    let writer = locker.lock("a").await.unwrap();
    let readers: Vec<_> = (0..READERS).map(|_| tokio::spawn(locker.lock_shared("a").into_future())).collect();
    until_waiting(&locker, "a", READERS).await;
    writer.release().await.unwrap();
    let readers: Vec<_> =
        join_all(readers).await.into_iter().map(|reader| reader.unwrap().unwrap()).collect();

    let largest_step = "SELECT max(count) FROM (SELECT count(*) FROM dlock_holders GROUP BY since) steps";
    assert!(server.value::<i64>(largest_step).await <= 258);
    let all_renewed = "SELECT bool_and(expires > since + lease + interval '2 s') FROM dlock_holders";
    eventually("all have been renewed", || server.value(all_renewed)).await;
    assert_eq!(connections(&server).await, 4);
    assert!(!bystander.is_lost() && !readers.iter().any(|reader| reader.is_lost()));
    drop((readers, bystander));
    eventually("nothing is left", || async { rows(&server).await == 0 }).await;
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn batches_of_the_same_keys_never_deadlock() {
    let server = Postgres::with("deadlock_timeout = 20ms").await;
    let lockers = join_all((0..3).map(|_| locker(server.url(), LEASE))).await;
    let turns = async |task: usize| {
        let locker: &Locker = &lockers[task % 3];
        for turn in 0..10 {
            let key = format!("{}", (task * 7 + turn * 13) % 20);
            let lock = if task.is_multiple_of(4) { locker.lock_shared(key) } else { locker.lock(key) };
            let guard = lock.await.unwrap();
            tokio::time::sleep(Duration::from_millis(1)).await;
            drop(guard);
        }
    };
    soon("all have had their turns", join_all((0..90).map(turns))).await;
    assert!(!server.log().contains("deadlock"), "{}", server.log());
}
