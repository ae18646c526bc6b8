//! Order, wake-ups and the cost of a lock.

use std::time::Duration;

use dlock_core::{Acquire, Guard, Locker};
use dlock_tests::zookeeper::ZooKeeper;
use futures_util::{StreamExt, TryStreamExt, stream};
use tokio::task::JoinHandle;
use zookeeper_client::{Acls, CreateMode, Error};

use super::{SHORT, STRATEGIES, Scene, assert_busy, builder, locker, until_waiting};

async fn notifications(server: &ZooKeeper) -> u64 {
    let mut sum = 0;
    for kind in ["deleted", "changed", "children"] {
        sum += server.counter(&format!("zk_sum_node_{kind}_watch_count")).await;
    }
    sum
}

/// Each waiter has a session of its own, since the server counts one watch for a session and a path.
async fn queue(port: u16, count: usize, ask: fn(&Locker) -> Acquire) -> Vec<JoinHandle<Guard>> {
    let mut waiters = Vec::new();
    for place in 1..=count {
        let locker = locker(port, "sequential").await;
        let lock = ask(&locker);
        waiters.push(tokio::spawn(async { lock.await.unwrap() }));
        until_waiting(&locker, "a", place).await;
    }
    waiters
}

#[tokio::test]
async fn a_release_wakes_one_of_fifty() {
    let scene = Scene::start().await;
    let mut guard = locker(scene.server.port, "sequential").await.lock("a").await.unwrap();
    let waiters = queue(scene.server.port, 50, |locker| locker.lock("a")).await;
    for (waiter, released) in waiters.into_iter().zip(0..) {
        scene.until_watches(50 - released).await;
        guard.release().await.unwrap();
        guard = waiter.await.unwrap();
        assert_eq!(notifications(&scene.server).await, released + 1);
    }
}

#[tokio::test]
async fn a_permit_that_comes_back_wakes_two_of_twenty() {
    let scene = Scene::start().await;
    let holder = locker(scene.server.port, "sequential").await;
    let (_kept, mut permit) = (holder.permit("a", 2).await.unwrap(), holder.permit("a", 2).await.unwrap());
    let waiters = queue(scene.server.port, 20, |locker| locker.permit("a", 2)).await;
    let before = notifications(&scene.server).await;
    for waiter in waiters {
        permit.release().await.unwrap();
        permit = waiter.await.unwrap();
    }
    let woken = notifications(&scene.server).await - before;
    assert!((1..=41).contains(&woken), "{woken}");
}

#[tokio::test]
async fn a_free_key_costs_one_transaction_each_way_and_renewals_share_theirs() {
    let scene = Scene::start().await;
    let transactions = async || {
        let answer = scene.server.word("srvr").await;
        u64::from_str_radix(answer.lines().find_map(|line| line.strip_prefix("Zxid: 0x")).unwrap(), 16)
            .unwrap()
    };
    let locker = builder(scene.server.port, "sequential").lease(SHORT * 5).connect().await.unwrap();
    let before = transactions().await;
    locker.lock("a").await.unwrap().release().await.unwrap();
    assert_eq!(transactions().await - before, 2);

    let locks = stream::iter(0..1000).map(|key| locker.lock(key.to_string()).into_future());
    let guards: Vec<_> = locks.buffer_unordered(32).try_collect().await.unwrap();
    let before = transactions().await;
    tokio::time::sleep(SHORT * 3).await;
    assert!(!guards.iter().any(|guard| guard.is_lost()));
    let spent = transactions().await - before;
    assert!((1..guards.len() as u64).contains(&spent), "{spent}");
}

#[tokio::test]
async fn order_holds_where_sequence_numbers_run_out() {
    let server = ZooKeeper::launch(concat!(env!("CARGO_MANIFEST_DIR"), "/interop/AgedServer.java"), "", 1);
    server.until_up().await;
    let (locker, client) = (locker(server.port, "sequential").await, server.client().await);
    for (key, ending, count) in [("aged", "lock-2147483647", 2), ("negative", "lock--2147483648", 1)] {
        let mut guard = locker.lock(key).await.unwrap();
        let mut waiters = Vec::new();
        for place in 1..=12 {
            waiters.push(tokio::spawn(locker.lock(key).into_future()));
            until_waiting(&locker, key, place).await;
        }
        let names = client.list_children(&format!("/{key}")).await.unwrap();
        assert!(names.iter().filter(|name| name.ends_with(ending)).count() >= count, "{names:?}");
        while !waiters.is_empty() {
            assert_busy(locker.try_lock(key).await);
            assert!(!waiters.iter().any(JoinHandle::is_finished), "two holders");
            guard.release().await.unwrap();
            guard = waiters.remove(0).await.unwrap().unwrap();
        }
    }
}

#[tokio::test]
async fn strategies_on_one_path_exclude_each_other() {
    let scene = Scene::start().await;
    for (first, second) in STRATEGIES.into_iter().flat_map(|first| STRATEGIES.map(|second| (first, second))) {
        let (one, other) = (locker(scene.server.port, first).await, locker(scene.server.port, second).await);
        let guard = one.lock("a").await.unwrap();
        assert_busy(other.try_lock("a").await);
        let mut waiter = other.lock("a").into_future();
        assert!(tokio::time::timeout(Duration::from_millis(100), &mut waiter).await.is_err());
        let token = guard.token();
        guard.release().await.unwrap();
        let successor = waiter.await.unwrap();
        assert!(successor.token() > token);
        successor.release().await.unwrap();
        scene.until_gone("/a").await;
    }
}

#[tokio::test]
async fn a_single_node_and_another_clients_ephemeral_node_exclude_each_other() {
    let scene = Scene::start().await;
    let ephemeral = CreateMode::Ephemeral.with_acls(Acls::anyone_all());
    for strategy in ["watch", "poll"] {
        let locker = locker(scene.server.port, strategy).await;
        scene.client.create("/a", b"theirs", &ephemeral).await.unwrap();
        assert_busy(locker.try_lock("a").await);
        let mut waiter = locker.lock("a").into_future();
        assert!(tokio::time::timeout(Duration::from_millis(100), &mut waiter).await.is_err());
        scene.client.delete("/a", Some(0)).await.unwrap();
        let guard = waiter.await.unwrap();
        assert_eq!(scene.client.create("/a", b"theirs", &ephemeral).await.unwrap_err(), Error::NodeExists);
        guard.release().await.unwrap();
    }
}

#[tokio::test]
async fn a_refused_call_puts_no_node_in_the_next_ones_way() {
    let scene = Scene::start().await;
    let locker = locker(scene.server.port, "sequential").await;
    let _permit = locker.permit("a", 1).await.unwrap();
    let changes = async || scene.client.check_stat("/a").await.unwrap().unwrap().cversion;
    let before = changes().await;
    assert_busy(locker.try_lock("a").await);
    assert_busy(locker.permit("a", 1).wait(Duration::ZERO).await);
    assert_eq!(changes().await, before);
}
