//! The memory store, and what core does for every store.

use std::{future::pending, time::Duration};

use dlock_core::{
    Builder, Guard, Held, LockError, Locker,
    backend::MemoryBackend,
    records::{Claimed, Ending, RecordState, Records},
    suite::{RecordSuite, Suite},
};
use dlock_tests::eventually;
use futures_util::{FutureExt, future::join_all};
use tokio::{runtime::Handle, sync::oneshot, time::sleep};

const SECOND: Duration = Duration::from_secs(1);

#[tokio::test]
async fn behaviour() {
    let store = MemoryBackend::default();
    Suite::new(move || Builder::from_backend(store.clone())).ordered().shapes().run().await;
    RecordSuite::of(&Locker::memory()).run().await;
}

#[test]
fn handles_can_move_between_tasks() {
    fn check<T: Send + Sync + 'static>() {}
    check::<(Locker, Guard, Held, LockError, Records)>();
}

#[tokio::test]
async fn bad_settings_are_named() {
    let memory = || Locker::builder("memory://");
    for (builder, cause) in [
        (memory().lease(Duration::ZERO), "the lease"),
        (memory().lease(Duration::from_millis(99)), "the lease"),
        (memory().lease(Duration::MAX), "the lease"),
        (memory().wait(Duration::MAX), "the wait"),
        (memory().operation_timeout(Duration::ZERO), "operation timeout"),
        (memory().max_hold(Duration::ZERO), "max_hold"),
        (memory().max_waiters(0), "max_waiters"),
        (memory().label("x".repeat(257)), "label"),
        (memory().option("colour", "red"), "colour"),
    ] {
        let Err(LockError::Config(reason)) = builder.connect().await else { panic!("{cause} was accepted") };
        assert!(reason.contains(cause), "{reason}");
    }
    let locker = Locker::memory();
    let lock = || locker.lock("a");
    for acquire in
        [lock().wait(Duration::MAX), lock().max_hold(Duration::ZERO), lock().hold_at_least(Duration::MAX)]
    {
        assert!(matches!(acquire.await, Err(LockError::Config(_))));
    }
    for keys in [0, 1025] {
        let outcome = locker.lock_all((0..keys).map(|number| number.to_string())).await;
        assert!(matches!(outcome, Err(LockError::InvalidKey(_))));
    }
    assert_eq!(locker.list("").await.unwrap().locks, []);
}

#[tokio::test(start_paused = true)]
async fn one_task_renews_every_lock_and_ends_with_the_last() {
    let (locker, tasks) = (Locker::memory(), || Handle::current().metrics().num_alive_tasks());
    let guards = join_all((0..1000).map(|number| locker.lock(number.to_string()).into_future())).await;
    sleep(SECOND * 60).await;
    assert_eq!(tasks(), 1);
    assert!(guards.iter().all(|guard| !guard.as_ref().unwrap().is_lost()));
    drop(guards);
    eventually("no task is left", || async { tasks() == 0 }).await;
}

#[test]
fn a_locker_and_its_guards_outlive_a_runtime() {
    let locker = Locker::memory();
    let runtime =
        || tokio::runtime::Builder::new_current_thread().enable_time().start_paused(true).build().unwrap();
    drop(runtime().block_on(locker.lock("a").into_future()).unwrap());
    runtime().block_on(async {
        let guard = locker.try_lock("a").await.unwrap();
        sleep(SECOND * 60).await;
        assert!(!guard.is_lost());
    });
}

#[tokio::test(start_paused = true)]
async fn asking_again_inside_fails_at_once_but_a_sibling_future_waits() {
    let locker = Locker::memory();
    let guard = locker.lock("a").await.unwrap();
    let nested = async {
        let inner = locker.lock("b").await.unwrap();
        inner.protect(locker.lock("a").into_future()).await.unwrap()
    };
    let (nested, sibling) = tokio::join!(guard.protect(nested), locker.lock("a").into_future());
    assert_eq!(nested.unwrap().unwrap_err(), LockError::Reentrant { key: "a".into() });
    assert_eq!(sibling.unwrap_err(), LockError::Busy { key: "a".into() });
}

#[tokio::test(start_paused = true)]
async fn work_is_stopped_when_its_lock_is_lost() {
    let guard = Locker::memory().lock("a").max_hold(SECOND).await.unwrap();
    assert_eq!(guard.protect(sleep(SECOND)).await, Err(LockError::Lost { key: "a".into() }));
}

#[tokio::test]
async fn waiters_are_bounded() {
    let locker = Locker::builder("memory://").max_waiters(2).connect().await.unwrap();
    let _guard = locker.lock("a").await.unwrap();
    let mut waiters = [(); 2].map(|()| locker.lock("a").wait_forever().into_future());
    assert!(waiters.iter_mut().all(|waiter| waiter.now_or_never().is_none()));
    assert!(matches!(locker.lock("b").await, Err(LockError::Overloaded(_))));
    assert!(matches!(locker.health().await, Err(LockError::Overloaded(_))));
    drop(waiters);
    assert_eq!(locker.health().await, Ok(()));
    drop(locker.lock("b").await.unwrap());
}

#[tokio::test(start_paused = true)]
async fn detached_work_is_bounded_and_drained() {
    let locker = Locker::builder("memory://").max_detached(1).connect().await.unwrap();
    let (finished, mut has_finished) = oneshot::channel();
    drop(locker.detach(sleep(SECOND).map(|()| finished.send(()))));
    assert!(matches!(locker.lock("a").await, Err(LockError::Overloaded(_))));
    locker.shutdown().await;
    assert_eq!(has_finished.try_recv(), Ok(()));
    drop(locker.lock("a").await.unwrap());
}

#[tokio::test(start_paused = true)]
async fn shutdown_does_not_wait_out_a_kept_lock() {
    let locker = Locker::memory();
    assert_eq!(locker.run_once("job", SECOND * 3600, async {}).await, Ok(Some(())));
    assert!(locker.shutdown().now_or_never().is_some());
    let holder = &locker.inspect("job").await.unwrap().unwrap().holders[0];
    assert_eq!(holder.lease_left, Some(SECOND * 3600), "the store must keep it once the process has gone");
    assert_eq!(locker.run_once("job", SECOND, pending::<()>()).await, Ok(None));
}

#[tokio::test(start_paused = true)]
async fn only_a_claim_with_an_unknown_outcome_can_be_settled() {
    let locker = Locker::memory();
    let (records, key) = (Records::new(&locker).unwrap(), [1; 32]);
    let Claimed::New(claim) = records.claim(key, [2; 32]).await.unwrap() else { panic!("a new key") };
    sleep(SECOND * 60).await;
    assert_eq!(records.settle(&key, Ending::Free).await, Ok(false));
    drop(claim);
    locker.shutdown().await;
    assert!(matches!(records.get(&key).await.unwrap().unwrap().state, RecordState::Unknown(_)));
    assert_eq!(records.settle(&key, Ending::Done("paid".into())).await, Ok(true));
    assert_eq!(records.settle(&key, Ending::Free).await, Ok(false));
}

#[tokio::test(start_paused = true)]
async fn max_hold_ends_a_claim_and_a_later_ending_still_counts() {
    let locker = Locker::builder("memory://").max_hold(SECOND * 30).connect().await.unwrap();
    let records = Records::new(&locker).unwrap();
    let state = async |key| records.get(&[key; 32]).await.unwrap().map(|record| record.state);
    let Ok(Claimed::New(slow)) = records.claim([1; 32], [0; 32]).await else { panic!("a new key") };
    let Ok(Claimed::New(idle)) = records.claim([2; 32], [0; 32]).await else { panic!("a new key") };
    sleep(SECOND * 29).await;
    assert_eq!(state(1).await, Some(RecordState::Running));
    assert_eq!(slow.protect(sleep(SECOND / 2)).await, Some(()));
    sleep(SECOND * 2).await;
    assert!(matches!(state(1).await, Some(RecordState::Unknown(_))));
    assert_eq!(slow.protect(sleep(SECOND)).await, None);
    tokio::join!(slow.complete("paid".into()), idle.free());
    assert_eq!((state(1).await, state(2).await), (Some(RecordState::Done("paid".into())), None));
}

/// An inner locked call that is detached and takes 30 s, under an outer guard that `end` ends.
async fn leftover_work(end: impl AsyncFnOnce(&Locker, Guard)) -> Result<(), LockError> {
    let locker = Locker::memory();
    let (outer, inner) = (locker.lock("outer").await.unwrap(), locker.lock("inner").await.unwrap());
    let (sender, outcome) = oneshot::channel();
    let work = locker.detach(async move { sender.send(inner.protect(sleep(SECOND * 30)).await) });
    assert!(outer.protect(work).now_or_never().is_none());
    end(&locker, outer).await;
    outcome.await.unwrap()
}

#[tokio::test(start_paused = true)]
async fn detached_work_stops_with_the_lock_around_it() {
    let lost = Err(LockError::Lost { key: "outer".into() });
    assert_eq!(leftover_work(async |locker, _guard| drop(locker.force_release("outer").await)).await, lost);
    assert_eq!(leftover_work(async |_, guard| guard.run_out()).await, lost);
    assert_eq!(leftover_work(async |_, guard| guard.release().await.unwrap()).await, Ok(()));
}
