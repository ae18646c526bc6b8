//! Sessions that expire.

use dlock_core::LockError;
use dlock_tests::{
    PATIENCE, eventually,
    proxy::{Network, Proxy, Trap},
    zookeeper::ZooKeeper,
};
use futures_util::{FutureExt, future::join_all};
use tokio::time::{Instant, sleep_until};

use super::{SHORT, STRATEGIES, Scene, builder, holder_path, locker, until_waiting};

#[tokio::test]
async fn a_cut_off_holder_is_told_first_and_gets_a_new_session() {
    // Far shorter than the session that is asked for.
    let server = ZooKeeper::with("maxSessionTimeout=6000").await;
    let scenario = async |strategy: &str| {
        let proxy = Proxy::start(server.port).await;
        let (one, other) = (locker(proxy.port, strategy).await, locker(server.port, strategy).await);
        let guard = one.lock(strategy).await.unwrap();
        proxy.set(Network::Silent);
        let successor = other.lock(strategy).await.unwrap();
        assert!(guard.is_lost(), "two holders");
        proxy.set(Network::Healthy);
        assert!(matches!(guard.release().await, Err(LockError::Lost { .. })));
        let token = successor.token();
        successor.release().await.unwrap();
        assert!(one.lock(strategy).await.unwrap().token() > token);
    };
    join_all(STRATEGIES.map(scenario)).await;
}

#[tokio::test]
async fn a_waiter_whose_session_expires_joins_the_line_again() {
    let scene = Scene::start().await;
    let holder = locker(scene.server.port, "sequential").await;
    let guard = holder.lock("a").await.unwrap();
    let other = builder(scene.proxy.port, "sequential").lease(SHORT * 3).connect().await.unwrap();
    let waiter = tokio::spawn(other.lock("a").into_future());
    scene.until_watches(1).await;
    scene.proxy.cut();
    until_waiting(&holder, "a", 0).await;
    scene.proxy.set(Network::Healthy);
    until_waiting(&holder, "a", 1).await;
    guard.release().await.unwrap();
    waiter.await.unwrap().unwrap().release().await.unwrap();
}

/// A restarted server gives old sessions a new timeout, so their nodes outlive the client's giving up.
#[tokio::test]
async fn a_node_of_an_earlier_session_is_not_adopted() {
    let mut server = ZooKeeper::start().await;
    let client = server.client().await;
    let mut scenes = Vec::new();
    for strategy in STRATEGIES {
        let proxy = Proxy::start(server.port).await;
        let locker = builder(proxy.port, strategy).lease(SHORT * 2).operation_timeout(PATIENCE);
        let (locker, lock) = (locker.connect().await.unwrap(), format!("/{strategy}"));
        proxy.set(Network::Refusing);
        proxy.trap(&lock, Trap::LoseReply);
        let waiter = tokio::spawn(locker.lock(strategy).into_future());
        eventually("the node is made", || async { client.check_stat(&lock).await.unwrap().is_some() }).await;
        let stale = client.check_stat(&holder_path(&client, &lock).await).await.unwrap().unwrap();
        // So that the new session, too, has to look for a node of its own.
        proxy.trap(&lock, Trap::LoseRequest);
        scenes.push((proxy, lock, waiter, stale));
    }
    server.stop();
    // The client gives up after 1.4 session timeouts.
    tokio::time::sleep(SHORT * 7 / 2).await;
    server.restart().await;
    let client = server.client().await;
    let check = scenes.into_iter().map(async |(proxy, lock, waiter, stale)| {
        proxy.set(Network::Healthy);
        let guard = waiter.await.unwrap().unwrap();
        let held = client.check_stat(&holder_path(&client, &lock).await).await.unwrap().unwrap();
        assert_ne!(held.ephemeral_owner, stale.ephemeral_owner, "{lock}");
        assert!(guard.token() > stale.mzxid.cast_unsigned());
    });
    join_all(check).await;
}

/// Behind a follower, the leader's countdown could have run since the freeze began.
#[tokio::test]
async fn a_grant_just_after_a_freeze_is_not_trusted_past_the_old_countdown() {
    let (scene, session) = (Scene::start().await, SHORT * 3);
    let locker = builder(scene.proxy.port, "sequential").lease(session).connect().await.unwrap();
    let frozen = Instant::now();
    // Stops the proxy too, so that the server hears nothing.
    std::thread::sleep(session * 11 / 20);
    let thawed = Instant::now();
    let guard = locker.lock("a").await.unwrap();
    let was_reported = thawed.elapsed() >= session / 5;
    scene.proxy.cut();
    sleep_until(frozen + session).await;
    assert!(guard.is_lost() || was_reported);
}

#[tokio::test]
async fn a_session_that_a_server_shortens_is_trusted_for_less() {
    let mut scene = Scene::start().await;
    let guard = locker(scene.proxy.port, "sequential").await.lock("a").await.unwrap();
    let mut lost = Box::pin(guard.lost());
    assert!((&mut lost).now_or_never().is_none());
    scene.server.restart_with("maxSessionTimeout=5000").await;
    let other = locker(scene.server.port, "sequential").await;
    let is_back = || async { scene.server.word("cons").await.matches("to=5000").count() >= 3 };
    eventually("the holder is back", is_back).await;
    sleep_until(Instant::now() + SHORT).await;
    scene.proxy.set(Network::Silent);
    tokio::select! {
        biased;
        () = lost => {}
        successor = other.lock("a").into_future() => panic!("two holders: {successor:?}"),
    }
}
