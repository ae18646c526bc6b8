//! How long a lock lasts.

use std::{sync::Arc, time::Duration};

use futures_util::future::join_all;
use tokio::time::Instant;

use super::{Context, LEASE, ONE_LEASE_ON_A_BUSY_MACHINE, PATIENCE, assert_busy, until_waiting};
use crate::{
    LockError,
    backend::{Request, Shape},
};

pub(super) async fn renewal_keeps_a_lock_for_three_leases(context: Context) {
    let ((one, other), key) = (context.pair().await, context.key("a"));
    let guard = one.lock(&key).await.unwrap();
    assert_busy(other.lock(&key).wait(LEASE * 3).await);
    guard.release().await.unwrap();
}

pub(super) async fn max_hold_tells_the_holder_before_a_successor_enters(context: Context) {
    let ((one, other), key) = (context.pair().await, context.key("a"));
    let guard = one.lock(&key).max_hold(Duration::from_millis(800)).await.unwrap();
    let successor = other.lock(&key).await.unwrap();
    assert!(guard.is_lost());
    guard.lost().await;
    assert!(successor.token() > guard.token());
    assert!(matches!(guard.release().await, Err(LockError::Lost { .. })));
    assert_busy(one.try_lock(&key).await);
}

pub(super) async fn a_crashed_holder_is_succeeded(context: Context) {
    let (locker, key) = (context.locker().await, context.key("a"));
    let (token_sender, token) = tokio::sync::oneshot::channel();
    let theirs = key.clone();
    let hold = async move |locker: crate::Locker| {
        let guard = locker.lock(theirs).await.unwrap();
        token_sender.send(guard.token()).unwrap();
        guard
    };
    context.crash_after(hold).await;
    assert!(locker.lock(&key).await.unwrap().token() > token.await.unwrap());
}

pub(super) async fn crashed_waiters_do_not_stall_the_line(context: Context) {
    let (locker, key) = (context.locker().await, context.key("a"));
    let guard = locker.lock(&key).await.unwrap();
    let theirs = key.clone();
    let queue = async move |locker: crate::Locker| {
        let mut waiters = Box::pin(join_all((0..50).map(|_| locker.lock(&theirs).into_future())));
        tokio::select! {
            _ = &mut waiters => panic!("the waiters did not wait"),
            () = until_waiting(&locker, &theirs, 50) => {}
        }
        Some(waiters)
    };
    context.crash_after(queue).await;
    guard.release().await.unwrap();
    // A lease for each would be 50.
    drop(locker.lock(&key).wait(ONE_LEASE_ON_A_BUSY_MACHINE).await.unwrap());
}

pub(super) async fn hold_at_least_outlasts_the_guard_and_the_lease(context: Context) {
    let ((one, other), key) = (context.pair().await, context.key("a"));
    let started = Instant::now();
    assert_eq!(one.run_once(&key, LEASE * 2, async {}).await, Ok(Some(())));
    assert_eq!(other.run_once(&key, LEASE * 2, async {}).await, Ok(None));
    drop(other.lock(&key).await.unwrap());
    assert!(started.elapsed() >= LEASE * 2, "it was let go early");
}

pub(super) async fn hold_at_least_outlasts_the_process(context: Context) {
    let (locker, key) = (context.locker().await, context.key("a"));
    let (theirs, least, started) = (key.clone(), LEASE * 4, Instant::now());
    let job = async move |locker: crate::Locker| {
        assert_eq!(locker.run_once(theirs, least, async {}).await, Ok(Some(())));
        locker.shutdown().await;
    };
    context.crash_after(job).await;
    drop(locker.lock(&key).await.unwrap());
    assert!(started.elapsed() >= least, "it was let go early");
}

pub(super) async fn run_out_keeps_the_lock_until_its_lease_ends(context: Context) {
    let ((one, other), key) = (context.pair().await, context.key("a"));
    let started = Instant::now();
    one.lock(&key).await.unwrap().run_out();
    drop(other.lock(&key).await.unwrap());
    assert!(started.elapsed() >= LEASE / 2, "it was let go early");
}

/// The calls come in the order in which a network might deliver them.
pub(super) async fn an_older_renewal_or_grant_undoes_no_later_one(context: Context) {
    let (locker, key) = (context.locker().await, context.key("a"));
    let request = Request { lease: LEASE, timeout: PATIENCE, ..Request::new(&key, Shape::Exclusive) };
    let (store, request, hour) = (locker.backend(), Arc::new(request), PATIENCE * 60);
    let left = async || locker.inspect(&key).await.unwrap().unwrap().holders[0].lease_left;
    store.acquire(&request).await.unwrap();
    assert!(store.renew(&request, hour).await.unwrap().is_some());
    let kept = left().await.map(|left| left / 2);
    assert!(store.renew(&request, LEASE).await.unwrap().is_some());
    assert!(left().await >= kept, "a renewal shortened the lock");
    store.acquire(&request).await.unwrap();
    assert!(left().await >= kept, "a repeated grant shortened the lock");
    // A lock with no time to live is tied to a session, whose messages arrive in order.
    if kept.is_some() {
        store.revoke(&key, &[Some(request.owner)]).await.unwrap();
        _ = store.acquire(&request).await;
        assert_eq!(store.renew(&request, LEASE).await, Ok(None), "a repeated grant wiped a revocation");
    }
    store.release(&request).await.unwrap();
}
