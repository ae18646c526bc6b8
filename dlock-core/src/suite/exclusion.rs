//! One holder at a time, and nothing left behind.

use std::{
    pin::pin,
    sync::{
        Arc,
        atomic::{AtomicBool, AtomicU64, Ordering::SeqCst},
    },
    task::Poll,
    time::Duration,
};

use futures_util::future::{join_all, poll_fn};
use tokio::{task::yield_now, time::Instant};

use super::{Context, LEASE, PATIENCE, assert_busy, until_waiting};
use crate::{
    LockError,
    backend::{Owner, Request, Shape},
};

pub(super) async fn a_held_key_is_busy(context: Context) {
    let ((one, other), key) = (context.pair().await, context.key("a"));
    let guard = one.lock(&key).await.unwrap();
    assert_busy(other.try_lock(&key).await);
    assert_busy(one.try_lock(&key).await);
    let (started, wait) = (Instant::now(), Duration::from_millis(300));
    assert_busy(other.lock(&key).wait(wait).await);
    assert!(started.elapsed() >= wait, "it gave up early");
    let token = guard.token();
    guard.release().await.unwrap();
    assert!(other.lock(&key).await.unwrap().token() > token);
}

pub(super) async fn contenders_take_turns_with_rising_tokens(context: Context) {
    let lockers = [context.locker().await, context.locker().await, context.locker().await];
    let (key, inside, last_token) = (context.key("a"), AtomicBool::new(false), AtomicU64::new(0));
    let turns = async |contender: usize| {
        for _ in 0..8 {
            let guard = lockers[contender % 3].lock(&key).await.unwrap();
            assert!(!inside.swap(true, SeqCst), "two holders");
            assert!(last_token.swap(guard.token(), SeqCst) < guard.token(), "a token fell");
            tokio::time::sleep(Duration::from_millis(1)).await;
            inside.store(false, SeqCst);
            guard.release().await.unwrap();
        }
    };
    join_all((0..6).map(turns)).await;
}

pub(super) async fn waiters_enter_in_arrival_order(context: Context) {
    let ((one, other), key) = (context.pair().await, context.key("a"));
    let guard = one.lock(&key).await.unwrap();
    let mut waiters = Vec::new();
    for place in 0..8 {
        let lock = [&one, &other, &other][place % 3].lock(&key);
        waiters.push(tokio::spawn(async { lock.await.unwrap().token() }));
        until_waiting(&one, &key, place + 1).await;
    }
    waiters.remove(3).abort();
    until_waiting(&one, &key, 7).await;
    guard.release().await.unwrap();
    let latecomer = one.lock(&key).await.unwrap().token();
    let mut tokens: Vec<_> = join_all(waiters).await.into_iter().map(Result::unwrap).collect();
    tokens.push(latecomer);
    assert!(tokens.is_sorted(), "out of order: {tokens:?}");
}

pub(super) async fn distinct_names_never_meet(context: Context) {
    let (one, other) = context.pair().await;
    let longest = "é".repeat((1024 - context.namespace.len()) / 2);
    let names = [
        "a", "A", "a ", "a/b", "a%2Fb", "a/", "/", ".", "..", "{a}", "{a}b", "{}", "}{", "a\0", "a\r\n",
        "a|b", "*", "a!", "é", "e\u{301}", "订单", "🔒", "\u{ff}", "'\"\\", &longest,
    ];
    let mut guards = Vec::new();
    for name in names {
        guards
            .push(one.try_lock(context.key(name)).await.unwrap_or_else(|error| panic!("{name:?}: {error}")));
    }
    for guard in &guards {
        assert_busy(other.try_lock(guard.key()).await);
    }
    let listed = super::list_all(&other, &context.namespace, 1000).await;
    assert!(guards.iter().all(|guard| listed.iter().any(|lock| lock.key == guard.key())), "{listed:?}");
}

pub(super) async fn bad_keys_are_refused(context: Context) {
    let locker = context.locker().await;
    for key in [String::new(), "k".repeat(1025)] {
        assert!(matches!(locker.lock(key).await, Err(LockError::InvalidKey(_))));
    }
    assert!(matches!(
        locker.lock_all([context.key("a"), String::new()]).await,
        Err(LockError::InvalidKey(_))
    ));
}

pub(super) async fn a_guard_outlives_its_locker(context: Context) {
    let (one, other, key) = (context.suite.connect().await, context.locker().await, context.key("a"));
    let guard = one.lock(&key).await.unwrap();
    drop(one);
    assert_busy(other.lock(&key).wait(LEASE * 3 / 2).await);
    assert!(!guard.is_lost());
    drop(guard);
    drop(other.lock(&key).await.unwrap());
}

pub(super) async fn cancelling_at_any_await_leaves_nothing(context: Context) {
    // With a lease this long, expiry cannot do the cleaning.
    let builder = (context.suite.builder)().lease(PATIENCE * 10).operation_timeout(PATIENCE / 6);
    let (one, other) = (builder.connect().await.unwrap(), context.locker().await);
    let held = other.lock(context.key("held")).await.unwrap();
    for polls in 1..=8 {
        let key = context.key(&format!("free-{polls}"));
        let cycle = async { one.lock(&key).await.unwrap().release().await.unwrap() };
        poll_then_drop(polls, cycle).await;
        poll_then_drop(polls, one.lock(held.key()).wait(LEASE / 8).into_future()).await;
    }
    one.shutdown().await;
    held.release().await.unwrap();
    context.assert_nothing_is_left().await;
}

async fn poll_then_drop(mut polls: usize, future: impl Future) {
    let mut future = pin!(future);
    poll_fn(|context| {
        polls -= 1;
        if future.as_mut().poll(context).is_ready() || polls == 0 { Poll::Ready(()) } else { Poll::Pending }
    })
    .await;
    // Lets the request reach the wire.
    yield_now().await;
}

pub(super) async fn only_the_owner_renews_or_releases(context: Context) {
    let ((one, other), key) = (context.pair().await, context.key("a"));
    let stale = Arc::new(Request {
        key: key.clone(),
        owner: Owner::random(),
        shape: Shape::Exclusive,
        lease: LEASE,
        identity: one.identity().clone(),
        started: Instant::now(),
        deadline: None,
        marks: Default::default(),
        timeout: PATIENCE,
    });
    one.backend().acquire(&stale).await.unwrap();
    one.backend().release(&stale).await.unwrap();
    assert_eq!(one.backend().renew(&stale, LEASE).await, Ok(None), "a renewal brought a lock back");
    let successor = other.lock(&key).await.unwrap();
    assert_eq!(one.backend().renew(&stale, LEASE).await, Ok(None), "a stale holder renewed");
    one.backend().release(&stale).await.unwrap();
    assert_busy(one.try_lock(&key).await);
    successor.release().await.unwrap();
}
