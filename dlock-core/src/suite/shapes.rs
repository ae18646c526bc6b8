//! Several keys, readers and permits.

use std::{
    sync::atomic::{AtomicI32, Ordering::SeqCst},
    time::Duration,
};

use futures_util::future::join_all;
use tokio::time::sleep;

use super::{Context, LEASE, ONE_LEASE_ON_A_BUSY_MACHINE, assert_busy, until_waiting};
use crate::{LockError, Locker};

pub(super) async fn lock_all_takes_all_or_none(context: Context) {
    let (one, other) = context.pair().await;
    let [a, b] = ["a", "b"].map(|name| context.key(name));
    let blocker = other.lock(&b).await.unwrap();
    assert_busy(one.lock_all([&a, &b]).wait(Duration::from_millis(200)).await);
    drop((other.lock(&a).await.unwrap(), blocker));
    let both = one.lock_all([&b, &a, &b]).await.unwrap();
    assert_eq!((both.key(), both.token_of(&b)), (b.as_str(), Some(both.token())));
    assert!(both.token_of(&a).is_some());
    assert_busy(other.try_lock(&a).await);
    assert_busy(other.try_lock(&b).await);
}

pub(super) async fn lock_all_never_deadlocks(context: Context) {
    let (one, other) = context.pair().await;
    let [a, b, c] = ["a", "b", "c"].map(|name| context.key(name));
    let inside = AtomicI32::new(0);
    let turns = async |locker: &Locker, keys: [&String; 3]| {
        for _ in 0..8 {
            let guard = locker.lock_all(keys).await.unwrap();
            assert_eq!(inside.fetch_add(1, SeqCst), 0, "two holders");
            sleep(Duration::from_millis(1)).await;
            inside.fetch_sub(1, SeqCst);
            guard.release().await.unwrap();
        }
    };
    tokio::join!(turns(&one, [&a, &b, &c]), turns(&other, [&c, &b, &a]), turns(&other, [&b, &c, &a]));
}

pub(super) async fn losing_one_key_loses_the_guard(context: Context) {
    let (one, other) = context.pair().await;
    let [a, b] = ["a", "b"].map(|name| context.key(name));
    let both = one.lock_all([&a, &b]).await.unwrap();
    assert!(other.force_release(&b).await.unwrap());
    assert_eq!(both.protect(std::future::pending::<()>()).await, Err(LockError::Lost { key: b }));
}

pub(super) async fn other_shapes_are_refused(context: Context) {
    let (locker, key) = (context.locker().await, context.key("a"));
    assert!(matches!(locker.lock_shared(&key).await, Err(LockError::Unsupported(_))));
    assert!(matches!(locker.permit(&key, 2).await, Err(LockError::Unsupported(_))));
}

pub(super) async fn readers_share_and_a_writer_keeps_its_place(context: Context) {
    let ((one, other), key) = (context.pair().await, context.key("a"));
    let readers = [one.lock_shared(&key).await.unwrap(), other.lock_shared(&key).await.unwrap()];
    assert_busy(one.lock(&key).wait(LEASE * 3 / 2).await);
    until_waiting(&one, &key, 0).await;
    let writer = tokio::spawn(other.lock(&key).into_future());
    until_waiting(&one, &key, 1).await;
    let late = [&one, &other].map(|locker| tokio::spawn(locker.lock_shared(&key).into_future()));
    until_waiting(&one, &key, 3).await;
    let last_token = readers[1].token();
    for reader in readers {
        assert!(!writer.is_finished(), "a writer beside a reader");
        reader.release().await.unwrap();
    }
    let writer = writer.await.unwrap().unwrap();
    assert!(writer.token() > last_token);
    assert!(!late.iter().any(|reader| reader.is_finished()), "a reader beside a writer");
    let last_token = writer.token();
    drop(writer);
    for reader in join_all(late).await {
        assert!(reader.unwrap().unwrap().token() > last_token);
    }
}

pub(super) async fn no_reader_beside_a_writer(context: Context) {
    const WRITER: i32 = 1000;
    let ((one, other), key, inside) = (context.pair().await, context.key("a"), AtomicI32::new(0));
    let turns = async |contender: usize| {
        let (locker, writes) = ([&one, &other][contender % 2], contender < 2);
        for _ in 0..10 {
            let guard = if writes { locker.lock(&key) } else { locker.lock_shared(&key) }.await.unwrap();
            let (weight, room) = if writes { (WRITER, 1) } else { (1, WRITER) };
            assert!(inside.fetch_add(weight, SeqCst) < room, "a reader beside a writer");
            sleep(Duration::from_millis(2)).await;
            inside.fetch_sub(weight, SeqCst);
            guard.release().await.unwrap();
        }
    };
    join_all((0..8).map(turns)).await;
}

pub(super) async fn permits_admit_exactly_their_count(context: Context) {
    let ((one, other), key, inside) = (context.pair().await, context.key("a"), AtomicI32::new(0));
    let mut permits = Vec::new();
    for locker in [&one, &other, &one] {
        permits.push(locker.permit(&key, 3).await.unwrap());
    }
    assert_busy(other.permit(&key, 3).wait(Duration::ZERO).await);
    assert_busy(other.try_lock(&key).await);
    // Any permit that comes back serves the line, not only the oldest or the newest.
    drop(permits.remove(1));
    let turns = async |contender: usize, room: i32| {
        for _ in 0..6 {
            let permit = [&one, &other][contender % 2].permit(&key, 3).await.unwrap();
            assert!(inside.fetch_add(1, SeqCst) < room, "too many holders");
            sleep(Duration::from_millis(2)).await;
            inside.fetch_sub(1, SeqCst);
            permit.release().await.unwrap();
        }
    };
    join_all((0..4).map(|contender| turns(contender, 1))).await;
    drop(permits);
    join_all((0..8).map(|contender| turns(contender, 3))).await;
}

pub(super) async fn permit_counts_must_agree(context: Context) {
    let ((one, other), key) = (context.pair().await, context.key("a"));
    let permit = one.permit(&key, 3).await.unwrap();
    let mismatch = LockError::PermitMismatch { key: key.clone(), ours: 4, theirs: 3 };
    assert_eq!(other.permit(&key, 4).await.unwrap_err(), mismatch);
    assert!(matches!(other.permit(&key, 0).await, Err(LockError::Config(_))));
    permit.release().await.unwrap();
    drop(other.permit(&key, 4).await.unwrap());
}

pub(super) async fn waiters_counts_must_agree(context: Context) {
    let ((one, other), key) = (context.pair().await, context.key("a"));
    let writer = one.lock(&key).await.unwrap();
    let first = tokio::spawn(one.permit(&key, 3).into_future());
    until_waiting(&one, &key, 1).await;
    let second = tokio::spawn(other.permit(&key, 4).into_future());
    let has_asked =
        || async { second.is_finished() || one.inspect(&key).await.unwrap().unwrap().waiters == Some(2) };
    super::eventually("the second has asked", has_asked).await;
    drop(writer);
    let _permit = first.await.unwrap().unwrap();
    assert_eq!(second.await.unwrap().unwrap_err(), LockError::PermitMismatch { key, ours: 4, theirs: 3 });
}

pub(super) async fn a_crashed_permit_comes_back(context: Context) {
    let (locker, key) = (context.locker().await, context.key("a"));
    let living = locker.permit(&key, 2).await.unwrap();
    let theirs = key.clone();
    context.crash_after(async move |locker: Locker| locker.permit(theirs, 2).await.unwrap()).await;
    let second = locker.permit(&key, 2).wait(ONE_LEASE_ON_A_BUSY_MACHINE).await.unwrap();
    assert_busy(locker.permit(&key, 2).wait(Duration::ZERO).await);
    living.release().await.unwrap();
    second.release().await.unwrap();
}
