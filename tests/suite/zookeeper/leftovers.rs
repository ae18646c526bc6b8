//! Nothing stays behind, and nothing of another's is removed.

use std::time::Duration;

use dlock_core::Locker;
use dlock_tests::{PATIENCE, eventually, proxy::Network, soon};
use futures_util::{StreamExt, stream};

use super::{LONG, STRATEGIES, Scene, assert_busy, holder_path, locker};

#[tokio::test]
async fn ten_thousand_names_leave_no_parent() {
    let scene = Scene::start().await;
    let locker = locker(scene.server.port, "sequential").await;
    // Every tenth name has two contenders.
    let names = (0..10_000).flat_map(|name| std::iter::repeat_n(name, if name % 10 == 0 { 2 } else { 1 }));
    let cycle = async |name: u32| locker.lock(name.to_string()).await.unwrap().release().await.unwrap();
    stream::iter(names).for_each_concurrent(256, cycle).await;
    assert_eq!(scene.client.list_children("/").await.unwrap(), ["zookeeper"]);
}

#[tokio::test]
async fn a_chroot_that_goes_away_is_made_again() {
    let scene = Scene::start().await;
    for strategy in STRATEGIES {
        let builder = Locker::builder(format!("{}/a/b?strategy={strategy}", scene.server.url()));
        let locker = builder.lease(LONG).operation_timeout(PATIENCE).connect().await.unwrap();
        scene.client.delete("/a/b", None).await.unwrap();
        scene.client.delete("/a", None).await.unwrap();
        locker.lock("key").await.unwrap().release().await.unwrap();
    }
}

#[tokio::test]
async fn a_caller_that_leaves_after_its_node_was_made_takes_it_along() {
    let scene = Scene::start().await;
    for strategy in STRATEGIES {
        let locker = locker(scene.proxy.port, strategy).await;
        scene.proxy.set(Network::RepliesHeld);
        tokio::select! {
            _ = locker.lock("a").into_future() => panic!("a grant without a reply"),
            () = eventually("the node is made", || scene.exists("/a")) => {}
        }
        scene.proxy.set(Network::Healthy);
        scene.until_gone("/a").await;
    }
}

#[tokio::test]
async fn a_waiter_that_gives_up_leaves_no_watch_or_node() {
    let scene = Scene::start().await;
    for strategy in ["sequential", "watch"] {
        let locker = locker(scene.server.port, strategy).await;
        let guard = locker.lock("a").await.unwrap();
        assert_busy(locker.try_lock("a").await);
        holder_path(&scene.client, "/a").await;
        let waiter = tokio::spawn(locker.lock("a").into_future());
        scene.until_watches(1).await;
        waiter.abort();
        assert_busy(locker.lock("a").wait(Duration::from_millis(100)).await);
        scene.until_watches(0).await;
        guard.release().await.unwrap();
        scene.until_gone("/a").await;
    }
}

#[tokio::test]
async fn a_dropped_guard_frees_its_key_for_the_very_next_call() {
    let scene = Scene::start().await;
    for strategy in STRATEGIES {
        let locker = locker(scene.server.port, strategy).await;
        for _ in 0..50 {
            drop(locker.try_lock("a").await.unwrap());
        }
        locker.shutdown().await;
    }
}

#[tokio::test]
async fn a_holder_whose_node_was_deleted_spares_its_successor() {
    let scene = Scene::start().await;
    for strategy in STRATEGIES {
        let locker = locker(scene.proxy.port, strategy).await;
        for hears_first in [false, true] {
            let stale = locker.lock("a").await.unwrap();
            scene.client.delete(&holder_path(&scene.client, "/a").await, None).await.unwrap();
            let successor = locker.lock("a").await.unwrap();
            if hears_first {
                // No renewal is due for minutes, but a reconnection brings one at once.
                scene.proxy.reset();
                soon("the holder is told", stale.lost()).await;
            }
            _ = stale.release().await;
            assert_busy(locker.try_lock("a").await);
            successor.release().await.unwrap();
        }
    }
}

#[tokio::test]
async fn the_session_closes_with_the_last_locker_or_guard() {
    let scene = Scene::start().await;
    let guard = locker(scene.server.port, "sequential").await.lock("a").await.unwrap();
    assert_eq!(scene.server.counter("zk_global_sessions").await, 2);
    drop(guard);
    eventually("it is closed", || async { scene.server.counter("zk_global_sessions").await == 1 }).await;
}
