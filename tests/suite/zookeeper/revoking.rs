//! A revocation that was meant for one holder of a single node, and lands on the next.

use dlock_core::Locker;
use dlock_tests::{eventually, proxy::Network};

use super::{Scene, assert_busy, locker};

/// What `force_release` would write for a holder of `a` that has since left.
async fn late_revocation(scene: &Scene, locker: &Locker) -> Vec<u8> {
    let guard = locker.lock("a").await.unwrap();
    let (live, _) = scene.client.get_data("/a").await.unwrap();
    guard.release().await.unwrap();
    [b"revoked", live.strip_prefix(b"live").unwrap()].concat()
}

#[tokio::test]
async fn the_next_holder_keeps_its_lock() {
    let scene = Scene::start().await;
    for strategy in ["watch", "poll"] {
        let locker = locker(scene.proxy.port, strategy).await;
        let revocation = late_revocation(&scene, &locker).await;
        let guard = locker.lock("a").await.unwrap();
        let data = async || scene.client.get_data("/a").await.map(|(data, _)| data);
        let live = data().await;
        scene.client.set_data("/a", &revocation, Some(1)).await.unwrap();
        assert_busy(locker.try_lock("a").await);
        // A reconnection brings a renewal at once.
        scene.proxy.reset();
        eventually("the holder has looked", || async { guard.is_lost() || data().await == live }).await;
        guard.release().await.unwrap();
    }
}

#[tokio::test]
async fn a_cancelled_successor_still_removes_its_node() {
    let scene = Scene::start().await;
    for strategy in ["watch", "poll"] {
        let locker = locker(scene.proxy.port, strategy).await;
        let revocation = late_revocation(&scene, &locker).await;
        scene.proxy.set(Network::RepliesHeld);
        let successor = tokio::spawn(locker.lock("a").into_future());
        eventually("the node is made", || scene.exists("/a")).await;
        scene.client.set_data("/a", &revocation, Some(1)).await.unwrap();
        successor.abort();
        assert!(successor.await.unwrap_err().is_cancelled());
        scene.proxy.set(Network::Healthy);
        scene.until_gone("/a").await;
    }
}
