//! Requests and replies that go missing while the session lives.

use std::time::Duration;

use dlock_core::{Guard, LockError, Locker};
use dlock_tests::{
    eventually,
    proxy::{Network, Proxy, Trap},
    soon,
    zookeeper::ZooKeeper,
};
use futures_util::FutureExt;

use super::{SHORT, STRATEGIES, Scene, assert_busy, builder, holder_path, locker, until_waiting};

#[tokio::test]
async fn a_grant_whose_reply_is_lost_is_found_again() {
    let scene = Scene::start().await;
    for strategy in STRATEGIES {
        let locker = locker(scene.proxy.port, strategy).await;
        for trap in [Trap::LoseReply, Trap::LoseRequest] {
            scene.proxy.trap("/key", trap);
            let guard = locker.try_lock("key").await.unwrap();
            assert!(scene.proxy.trap_has_sprung());
            holder_path(&scene.client, "/key").await;
            guard.release().await.unwrap();
            assert!(!scene.exists("/key").await);
        }
    }
}

#[tokio::test]
async fn a_place_in_line_whose_reply_is_lost_is_found_again() {
    let scene = Scene::start().await;
    let (one, other) =
        (locker(scene.server.port, "sequential").await, locker(scene.proxy.port, "sequential").await);
    let guard = one.lock("key").await.unwrap();
    // The transaction that finds the key taken comes first, and has the same path as the create.
    scene.proxy.set(Network::RepliesHeld);
    scene.proxy.trap("/key/", Trap::Delay(Duration::ZERO));
    let waiter = tokio::spawn(other.lock("key").into_future());
    eventually("the first try is sent", || async { scene.proxy.trap_has_sprung() }).await;
    scene.proxy.trap("/key/", Trap::LoseReply);
    scene.proxy.set(Network::Healthy);
    scene.until_watches(1).await;
    assert!(scene.proxy.trap_has_sprung());
    until_waiting(&one, "key", 1).await;
    guard.release().await.unwrap();
    let successor = waiter.await.unwrap().unwrap();
    assert!(holder_path(&scene.client, "/key").await.ends_with("0000000001"));
    successor.release().await.unwrap();
    scene.until_gone("/key").await;
}

#[tokio::test]
async fn a_lost_reply_to_a_delete_spares_the_successor() {
    let scene = Scene::start().await;
    for strategy in STRATEGIES {
        let (one, other) =
            (locker(scene.proxy.port, strategy).await, locker(scene.server.port, strategy).await);
        let guard = one.lock("key").await.unwrap();
        // The start of a delete of /key: its operation code, alone or in a transaction, and the path.
        let delete: &[u8] = if strategy == "sequential" { b"/key/" } else { b"\0\0\0\x02\0\0\0\x04/key" };
        scene.proxy.set(Network::Refusing);
        scene.proxy.trap(delete, Trap::LoseReply);
        drop(guard);
        let successor = other.lock("key").await.unwrap();
        assert!(scene.proxy.trap_has_sprung());
        scene.proxy.set(Network::Healthy);
        soon("the release ends", one.shutdown()).await;
        assert_busy(one.try_lock("key").await);
        successor.release().await.unwrap();
    }
}

#[tokio::test]
async fn a_delete_goes_on_after_its_caller_has_given_up() {
    let scene = Scene::start().await;
    for strategy in STRATEGIES {
        let locker = locker(scene.proxy.port, strategy).await;
        let guard = locker.lock("key").await.unwrap();
        scene.proxy.set(Network::Refusing);
        scene.proxy.trap("/key", Trap::LoseRequest);
        assert!(guard.release().now_or_never().is_none());
        eventually("the delete is lost", || async { scene.proxy.trap_has_sprung() }).await;
        assert!(scene.exists("/key").await);
        scene.proxy.set(Network::Healthy);
        scene.until_gone("/key").await;
    }
}

#[tokio::test]
async fn a_delete_goes_on_for_longer_than_a_lease() {
    // The server grants a session far longer than the lease, after which core stops retrying.
    let server = ZooKeeper::with("minSessionTimeout=600000").await;
    let (proxy, client) = (Proxy::start(server.port).await, server.client().await);
    let locker =
        builder(proxy.port, "sequential").lease(SHORT).operation_timeout(SHORT).connect().await.unwrap();
    let guard = locker.lock("key").await.unwrap();
    proxy.set(Network::Refusing);
    proxy.trap("/key", Trap::LoseRequest);
    drop(guard);
    locker.shutdown().await;
    assert!(client.check_stat("/key").await.unwrap().is_some());
    proxy.set(Network::Healthy);
    eventually("the node is gone", || async { client.check_stat("/key").await.unwrap().is_none() }).await;
}

#[tokio::test]
async fn a_failed_renewal_is_tried_again() {
    let scene = Scene::start().await;
    let locker = builder(scene.proxy.port, "sequential").lease(SHORT * 5).connect().await.unwrap();
    let guard = locker.lock("key").await.unwrap();
    scene.proxy.trap("/key", Trap::LoseReply);
    assert!(tokio::time::timeout(SHORT * 13 / 4, guard.lost()).await.is_err());
    assert!(scene.proxy.trap_has_sprung());
    guard.release().await.unwrap();
}

#[tokio::test]
async fn a_release_just_before_the_watch_is_not_missed() {
    let scene = Scene::start().await;
    for strategy in ["sequential", "watch"] {
        let (one, other) =
            (locker(scene.server.port, strategy).await, locker(scene.proxy.port, strategy).await);
        let guard = one.lock("key").await.unwrap();
        // A read that sets a watch ends with its path and a true.
        let watch = holder_path(&scene.client, "/key").await + "\x01";
        scene.proxy.trap(watch, Trap::Delay(SHORT / 2));
        let waiter = tokio::spawn(other.lock("key").into_future());
        eventually("the watch is on its way", || async { scene.proxy.trap_has_sprung() }).await;
        guard.release().await.unwrap();
        waiter.await.unwrap().unwrap().release().await.unwrap();
    }
}

#[tokio::test]
async fn a_waiter_reports_an_outage_as_such() {
    let scene = Scene::start().await;
    for strategy in STRATEGIES {
        scene.proxy.set(Network::Healthy);
        let _guard = locker(scene.server.port, strategy).await.lock(strategy).await.unwrap();
        let locker = builder(scene.proxy.port, strategy).operation_timeout(SHORT).connect().await.unwrap();
        assert_busy(locker.try_lock(strategy).await);
        let mut waiter = locker.lock(strategy).wait(SHORT).into_future();
        assert!(tokio::time::timeout(Duration::from_millis(300), &mut waiter).await.is_err());
        scene.proxy.cut();
        let outcome = waiter.await;
        assert!(matches!(outcome, Err(LockError::Unavailable { .. })), "{strategy}: {outcome:?}");
    }
}

#[tokio::test]
async fn a_waiter_reports_silence_as_an_outage() {
    let scene = Scene::start().await;
    let mut waiters = Vec::new();
    for strategy in ["sequential", "watch"] {
        let locker = locker(scene.proxy.port, strategy).await;
        waiters.push((locker.lock(strategy).await.unwrap(), locker));
    }
    let wait = |(guard, locker): &(Guard, Locker)| {
        tokio::spawn(locker.lock(guard.key()).wait(SHORT * 2).into_future())
    };
    let outcomes: Vec<_> = waiters.iter().map(wait).collect();
    scene.until_watches(2).await;
    // Lets the replies that set the watches through.
    for (_, locker) in &waiters {
        locker.health().await.unwrap();
    }
    scene.proxy.set(Network::Silent);
    for outcome in outcomes {
        let outcome = outcome.await.unwrap();
        assert!(matches!(outcome, Err(LockError::Unavailable { .. })), "{outcome:?}");
    }
}
