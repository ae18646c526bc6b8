//! Core's deadlines and renewals, on a paused clock, where every time is exact.

use std::{
    future::pending,
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering::SeqCst},
    },
    time::Duration,
};

use dlock_core::{
    LockError, LockInfo, Locker,
    backend::{Answer, Backend, Grant, MemoryBackend, Request},
};
use tokio::time::{Instant, sleep, timeout};

const SECOND: Duration = Duration::from_secs(1);

async fn hold_for(locker: &Locker, key: &str, seconds: u32) {
    let guard = locker.lock(key).await.unwrap();
    tokio::spawn(async move {
        sleep(SECOND * seconds).await;
        drop(guard);
    });
}

#[tokio::test(start_paused = true)]
async fn several_keys_share_one_deadline() {
    let (locker, started) = (Locker::memory(), Instant::now());
    hold_for(&locker, "a", 3).await;
    hold_for(&locker, "b", 6).await;
    assert_eq!(locker.lock_all(["a", "b"]).await.unwrap_err(), LockError::Busy { key: "b".into() });
    assert_eq!(started.elapsed(), SECOND * 5);
}

#[tokio::test(start_paused = true)]
async fn max_hold_of_several_keys_counts_from_the_last_grant() {
    let locker = Locker::memory();
    hold_for(&locker, "b", 2).await;
    let (guard, granted) = (locker.lock_all(["a", "b"]).max_hold(SECOND).await.unwrap(), Instant::now());
    assert_eq!(guard.protect(pending::<()>()).await, Err(LockError::Lost { key: "a".into() }));
    assert_eq!(granted.elapsed(), SECOND);
    drop(locker.lock_all(["a", "b"]).wait(SECOND * 10).await.unwrap());
}

#[tokio::test(start_paused = true)]
async fn a_job_that_is_cut_short_leaves_its_lock_to_run_out() {
    let locker = Locker::memory();
    timeout(SECOND * 2, locker.run_once("job", SECOND, pending::<()>())).await.unwrap_err();
    assert_eq!(locker.run_once("job", SECOND, async {}).await, Ok(None));
    sleep(SECOND * 10).await;
    assert_eq!(locker.run_once("job", SECOND, async {}).await, Ok(Some(())));
}

/// Answers only every fifth renewal, and never reconnects.
#[derive(Default)]
struct Fickle {
    store: MemoryBackend,
    renewals: AtomicUsize,
}

impl Backend for Fickle {
    fn acquire<'a>(&'a self, request: &'a Arc<Request>) -> Answer<'a, Grant> {
        self.store.acquire(request)
    }

    fn renew<'a>(&'a self, request: &'a Arc<Request>, lease: Duration) -> Answer<'a, Option<Duration>> {
        if self.renewals.fetch_add(1, SeqCst) % 5 < 4 {
            return Box::pin(async { Err(LockError::unavailable("not now")) });
        }
        self.store.renew(request, lease)
    }

    fn release(&self, request: &Arc<Request>) -> Answer<'static, ()> {
        self.store.release(request)
    }

    fn inspect<'a>(&'a self, key: &'a str) -> Answer<'a, Option<LockInfo>> {
        self.store.inspect(key)
    }

    fn health(&self) -> Answer<'_, ()> {
        self.store.health()
    }
}

#[tokio::test(start_paused = true)]
async fn a_failed_renewal_is_soon_tried_again() {
    let guard = Locker::from_backend(Fickle::default()).lock("a").await.unwrap();
    assert_eq!(guard.protect(sleep(SECOND * 60)).await, Ok(()));
}
