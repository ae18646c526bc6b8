//! Order by turns.

use std::{
    sync::{
        Arc,
        atomic::{AtomicBool, AtomicU64, Ordering::SeqCst},
    },
    time::Duration,
};

use futures_util::{FutureExt, future::BoxFuture, future::join_all};
use tokio::time::sleep;

use super::{Context, LEASE, assert_busy, until_waiting};
use crate::{
    Acquire, Guard, LockError, Locker,
    backend::{Request, Shape},
};

/// A call that has its place in its process's line. The key must be held.
fn in_line(acquire: Acquire) -> BoxFuture<'static, Result<Guard, LockError>> {
    let mut call = acquire.by_turns().into_future();
    assert!((&mut call).now_or_never().is_none(), "it did not wait");
    call
}

pub(super) async fn turns_and_arrival_order_exclude_each_other(context: Context) {
    let ((one, other), key) = (context.pair().await, context.key("a"));
    let (is_held, last_token) = (AtomicBool::new(false), AtomicU64::new(0));
    let contend = async |contender: usize| {
        for _ in 0..6 {
            let acquire = [&one, &other][contender % 2].lock(&key);
            let guard = if contender < 2 { acquire } else { acquire.by_turns() }.await.unwrap();
            assert!(!is_held.swap(true, SeqCst), "two holders");
            assert!(last_token.swap(guard.token(), SeqCst) < guard.token(), "a token fell");
            sleep(Duration::from_millis(1)).await;
            is_held.store(false, SeqCst);
            guard.release().await.unwrap();
        }
    };
    join_all((0..12).map(contend)).await;
}

/// Two guards of one turn, of which the first has been released. A busy machine can end a turn early.
async fn first_and_follower(one: &Locker, other: &Locker, key: &str) -> (crate::Held, Guard) {
    loop {
        let blocker = other.lock(key).await.unwrap();
        let (first, follower) = (in_line(one.lock(key)), in_line(one.lock(key)));
        drop(blocker);
        let first = first.await.unwrap().held();
        let follower = follower.await.unwrap();
        if first.leases[0].request.owner == follower.leases[0].request.owner {
            return (first, follower);
        }
    }
}

pub(super) async fn callers_follow_each_other_and_each_keeps_its_lock(context: Context) {
    let ((one, other), key) = (context.pair().await, context.key("a"));
    let (first, follower) = first_and_follower(&one, &other, &key).await;
    assert!(first.is_lost() && first.token() < follower.token());
    assert_busy(other.lock(&key).wait(LEASE * 3 / 2).await);
    let token = follower.token();
    follower.release().await.unwrap();
    assert!(other.lock(&key).await.unwrap().token() > token);
}

pub(super) async fn each_caller_has_its_own_deadline(context: Context) {
    let ((one, other), key) = (context.pair().await, context.key("a"));
    let blocker = other.lock(&key).await.unwrap();
    let (patient, leaving) = (in_line(one.lock(&key).wait_forever()), in_line(one.lock(&key)));
    for wait in [Duration::ZERO, Duration::from_millis(1), LEASE / 4] {
        assert_busy(one.lock(&key).by_turns().wait(wait).await);
    }
    drop((leaving, blocker));
    patient.await.unwrap().release().await.unwrap();
    let free = context.key("free");
    drop(one.lock(free).by_turns().wait(Duration::from_nanos(1)).await.unwrap());
}

pub(super) async fn force_release_ends_a_turn(context: Context) {
    let ((one, other), key) = (context.pair().await, context.key("a"));
    let (_, follower) = first_and_follower(&one, &other, &key).await;
    let next = tokio::spawn(in_line(one.lock(&key)));
    assert!(other.force_release(&key).await.unwrap());
    let next = next.await.unwrap().unwrap();
    assert!(follower.is_lost() && next.token() > follower.token());
    next.release().await.unwrap();
}

pub(super) async fn drawn_tokens_are_below_those_of_later_grants(context: Context) {
    let ((one, other), key) = (context.pair().await, context.key("a"));
    let request =
        Arc::new(Request { lease: LEASE, timeout: LEASE * 5, ..Request::new(&key, Shape::Exclusive) });
    let grant = one.backend().acquire(&request).await.unwrap();
    // So many that a clock alone would not soon pass them.
    let tokens = one.backend().draw_tokens(&request, 20_000).await.unwrap();
    one.backend().release(&request).await.unwrap();
    let later = other.lock(&key).await.unwrap().token();
    assert_eq!(tokens.len(), 20_000);
    assert!([&[grant.token], &tokens[..], &[later]].concat().is_sorted_by(|one, next| one < next));
}

pub(super) async fn a_process_keeps_its_place_and_has_one_turn_at_a_time(context: Context) {
    let ((one, other), key) = (context.pair().await, context.key("a"));
    let blocker = other.lock(&key).await.unwrap();
    let (hasty, first) = (in_line(one.lock(&key).wait(LEASE / 4)), in_line(one.lock(&key)));
    until_waiting(&other, &key, 1).await;
    let rival = tokio::spawn(other.lock(&key).into_future());
    until_waiting(&other, &key, 2).await;
    assert_busy(hasty.await);
    drop(blocker);
    let first = first.await.unwrap();
    let latecomer = in_line(one.lock(&key));
    drop(first);
    let rivals_token = rival.await.unwrap().unwrap().token();
    assert!(latecomer.await.unwrap().token() > rivals_token);
}

pub(super) async fn turns_are_refused(context: Context) {
    let refusal = context.locker().await.lock(context.key("a")).by_turns().await;
    assert!(matches!(refusal, Err(LockError::Unsupported(_))));
}
