//! Lost, late and silent connections.

use std::time::Duration;

use dlock_core::Locker;
use dlock_tests::{
    eventually,
    postgres::{Postgres, url_at},
    proxy::{Network, Proxy, Trap},
    soon,
};
use sqlx::Executor;

use super::{
    LEASE, LONG_LEASE, assert_busy, assert_unavailable, connections, lock_at_last, locker, rows,
    until_waiting,
};

async fn behind_proxy(lease: Duration) -> (Postgres, Proxy, Locker) {
    let server = Postgres::start().await;
    let proxy = Proxy::start(server.port).await;
    let locker = Locker::builder(url_at(proxy.port)).lease(lease).connect().await.unwrap();
    (server, proxy, locker)
}

#[tokio::test]
async fn a_request_whose_reply_was_lost_finds_its_own_lock() {
    let (server, proxy, locker) = behind_proxy(LONG_LEASE).await;
    proxy.trap("dlock_take(", Trap::LoseReply);
    let guard = locker.try_lock("a").await.unwrap();
    assert!(proxy.trap_has_sprung());
    guard.release().await.unwrap();
    assert_eq!(rows(&server).await, 0);
}

#[tokio::test]
async fn an_acquire_that_arrives_after_its_release_takes_nothing() {
    let (server, proxy, locker) = behind_proxy(LONG_LEASE).await;
    let late = proxy.hold_back();
    lock_at_last(&locker, "a").await.release().await.unwrap();
    late.deliver().await;
    assert_eq!(rows(&server).await, 0);
    assert!(server.log().contains("the connection was replaced"), "nothing arrived late");
}

#[tokio::test]
async fn a_holder_outlives_connections_that_fall_silent() {
    let (server, proxy, one) = behind_proxy(LEASE * 2).await;
    let guard = one.lock("a").await.unwrap();
    proxy.strand();
    assert_busy(locker(server.url(), LEASE).await.lock("a").wait(LEASE * 5 / 2).await);
    assert!(!guard.is_lost());
}

#[tokio::test]
async fn an_outage_is_not_busy_and_waiters_that_gave_up_in_it_are_passed_over() {
    let (server, proxy, cut_off) = behind_proxy(LEASE).await;
    let other = locker(server.url(), LEASE).await;
    let guard = other.lock("a").await.unwrap();
    let waiters: Vec<_> =
        (0..50).map(|_| tokio::spawn(cut_off.lock("a").wait(LEASE * 2).into_future())).collect();
    until_waiting(&other, "a", 50).await;
    proxy.set(Network::Refusing);
    proxy.reset();
    for waiter in waiters {
        assert_unavailable(waiter.await.unwrap());
    }
    assert!(cut_off.health().await.is_err());
    // Their releases are given up too.
    cut_off.shutdown().await;
    proxy.set(Network::Healthy);
    eventually("it is back", || async { cut_off.health().await.is_ok() }).await;
    guard.release().await.unwrap();
    drop(other.try_lock("a").await.unwrap());
}

#[tokio::test]
async fn a_lock_is_renewed_though_the_server_takes_no_more_connections() {
    let (server, proxy, one) = behind_proxy(LEASE * 2).await;
    let guard = one.lock("a").await.unwrap();
    proxy.set(Network::Refusing);
    assert_busy(locker(server.url(), LEASE).await.lock("a").wait(LEASE * 5 / 2).await);
    assert!(!guard.is_lost());
}

#[tokio::test]
async fn a_blocked_table_is_an_outage_that_piles_up_no_connections() {
    let (server, _proxy, locker) = behind_proxy(LEASE).await;
    let mut migration = server.connect().await.unwrap();
    migration.execute("BEGIN; LOCK TABLE dlock_locks").await.unwrap();
    for _ in 0..2 {
        assert_unavailable(locker.try_lock("a").await);
    }
    eventually("few connections are open", || async { connections(&server).await <= 4 }).await;
    migration.execute("COMMIT").await.unwrap();
    drop(soon("it recovers", lock_at_last(&locker, "a")).await);
}
