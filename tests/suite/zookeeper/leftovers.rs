//! Nothing stays behind, and nothing of another's is removed.

use std::{future::poll_fn, task::Poll, time::Duration};

use dlock_core::Locker;
use dlock_tests::{PATIENCE, eventually, proxy::Network, soon};
use futures_util::{FutureExt, StreamExt, future::OptionFuture, stream};

use super::{LONG, STRATEGIES, Scene, assert_busy, holder_path, locker};

#[tokio::test]
async fn ten_thousand_names_leave_no_parent() {
    let scene = Scene::start().await;
    let locker = locker(scene.server.port, "sequential").await;
    // Every tenth name has a second reader, which outstays the one that made the parent.
    let cycle = async |name: u32| {
        let first = locker.lock_shared(name.to_string()).await.unwrap();
        let second = OptionFuture::from(
            name.is_multiple_of(10).then(|| locker.lock_shared(name.to_string()).into_future()),
        )
        .await;
        first.release().await.unwrap();
        if let Some(second) = second {
            second.unwrap().release().await.unwrap();
        }
    };
    stream::iter(0..10_000).for_each_concurrent(256, cycle).await;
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
async fn a_waiter_that_is_cancelled_at_any_await_leaves_nothing() {
    let scene = Scene::start().await;
    for strategy in STRATEGIES {
        let holder = locker(scene.server.port, strategy).await;
        // Each round goes one await further, until the waiter gets all the way to its grant.
        for polls in 1.. {
            let guard = holder.lock("a").await.unwrap();
            let other = locker(scene.server.port, strategy).await;
            let (mut waiter, mut left) = (other.lock("a").into_future(), polls);
            let cancelled = poll_fn(move |context| {
                left -= 1;
                match waiter.poll_unpin(context) {
                    Poll::Pending if left > 0 => Poll::Pending,
                    outcome => Poll::Ready(outcome.map(Result::unwrap).is_pending()),
                }
            });
            let mut cancelled = tokio::spawn(cancelled);
            let early = tokio::time::timeout(Duration::from_millis(100), &mut cancelled).await;
            guard.release().await.unwrap();
            let was_cancelled = match early {
                Ok(outcome) => outcome,
                Err(_) => soon("the waiter is woken", cancelled).await,
            };
            scene.until_gone("/a").await;
            scene.until_watches(0).await;
            if !was_cancelled.unwrap() {
                break;
            }
            assert!(polls < 50, "{strategy} never grants");
        }
    }
}

#[tokio::test]
async fn a_dropped_guard_or_call_frees_its_key_for_the_very_next_call() {
    let scene = Scene::start().await;
    for strategy in STRATEGIES {
        let locker = locker(scene.server.port, strategy).await;
        let mut cancelled = 0;
        for _ in 0..20 {
            drop(locker.try_lock("a").await.unwrap());
            locker.try_lock("a").await.unwrap().release().await.unwrap();
            // Its node has to be looked for before it can be deleted. The session's thread may answer at once.
            cancelled += usize::from(locker.lock("a").into_future().now_or_never().is_none());
        }
        assert!(cancelled > 0);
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

#[tokio::test]
async fn a_parent_that_a_crash_left_empty_holds_up_nobody() {
    let scene = Scene::start().await;
    for strategy in STRATEGIES {
        let _crashed = locker(scene.server.port, "sequential").await.lock(strategy).await.unwrap();
        let lock = format!("/{strategy}");
        scene.client.delete(&holder_path(&scene.client, &lock).await, None).await.unwrap();
        locker(scene.server.port, strategy).await.try_lock(strategy).await.unwrap().release().await.unwrap();
        assert!(!scene.exists(&lock).await);
    }
}
