//! What core does for a store that was written outside it.

use std::{
    error::Error,
    future::pending,
    io,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    time::Duration,
};

use dlock_core::{
    Builder, LockError, LockInfo, Locker,
    backend::{Answer, Backend, Grant, MemoryBackend, Owner, Request},
};
use dlock_tests::{process::free_port, soon};
use parking_lot::Mutex;
use tokio::{
    sync::oneshot,
    time::{Instant, sleep, timeout},
};

/// Answers nothing but a release.
#[derive(Default, Clone)]
struct Deaf {
    asked: Arc<Mutex<Vec<Owner>>>,
}

impl Backend for Deaf {
    fn acquire<'a>(&'a self, request: &'a Arc<Request>) -> Answer<'a, Grant> {
        self.asked.lock().push(request.owner);
        Box::pin(pending())
    }

    fn renew<'a>(&'a self, _: &'a Arc<Request>, _: Duration) -> Answer<'a, Option<Duration>> {
        Box::pin(pending())
    }

    fn release(&self, request: &Arc<Request>) -> Answer<'static, ()> {
        self.asked.lock().retain(|owner| *owner != request.owner);
        Box::pin(async { Ok(()) })
    }

    fn inspect<'a>(&'a self, _: &'a str) -> Answer<'a, Option<LockInfo>> {
        Box::pin(pending())
    }

    fn health(&self) -> Answer<'_, ()> {
        Box::pin(pending())
    }
}

#[tokio::test(start_paused = true)]
async fn a_store_that_ignores_its_deadline_cannot_hold_a_caller() {
    let store = Deaf::default();
    let locker = Builder::from_backend(store.clone()).connect().await.unwrap();
    let started = Instant::now();
    let calls =
        async { tokio::join!(locker.lock("a"), locker.try_lock("a"), locker.inspect("a"), locker.health()) };
    let failures = soon("core gives up", calls).await;
    let errors = [failures.0.err(), failures.1.err(), failures.2.err(), failures.3.err()];
    assert_eq!(errors.map(|error| error.unwrap().code()), ["unavailable"; 4]);
    assert_eq!(started.elapsed().as_secs(), 5, "the default wait");
    soon("the clean-up ends", locker.shutdown()).await;
    assert_eq!(*store.asked.lock(), []);
}

#[tokio::test]
async fn an_error_keeps_its_source_and_no_secret() {
    let own =
        LockError::unavailable("the disk is full").caused_by(io::Error::from(io::ErrorKind::StorageFull));
    assert_eq!(
        own.clone().source().unwrap().downcast_ref::<io::Error>().unwrap().kind(),
        io::ErrorKind::StorageFull
    );

    let error = Locker::connect(format!("redis://:hunter2@127.0.0.1:{}", free_port())).await.unwrap_err();
    let chain = std::iter::successors(error.source(), |error| Error::source(*error));
    let words = String::from_iter(chain.map(|error| format!("{error} {error:?}")));
    assert!(words.contains("refused") && !words.contains("hunter2"), "{words}");
}

#[test]
fn a_connector_gets_the_settings_and_its_tasks_outlive_the_first_runtime() {
    let runtime = || tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
    let (ask, asked) = oneshot::channel();
    let (tell, told) = oneshot::channel();
    let builder = Builder::from_connector(async |mut options, settings| {
        let seen = (options.text("region"), settings.lease);
        tokio::spawn(async { asked.await.map(|()| tell.send(seen)) });
        options.finish().map(|()| Box::new(MemoryBackend::default()) as _)
    });
    let lease = Duration::from_secs(3);
    let _locker = runtime().block_on(builder.option("region", "north").lease(lease).connect()).unwrap();
    ask.send(()).unwrap();
    assert_eq!(runtime().block_on(soon("its task answers", told)), Ok((Some("north".into()), lease)));
}

/// Each lock takes a round trip of 20 ms, and each release none.
#[derive(Default, Clone)]
struct Distant(MemoryBackend);

impl Backend for Distant {
    fn acquire<'a>(&'a self, request: &'a Arc<Request>) -> Answer<'a, Grant> {
        Box::pin(async {
            sleep(Duration::from_millis(20)).await;
            self.0.acquire(request).await
        })
    }

    fn renew<'a>(&'a self, request: &'a Arc<Request>, lease: Duration) -> Answer<'a, Option<Duration>> {
        self.0.renew(request, lease)
    }

    fn release(&self, request: &Arc<Request>) -> Answer<'static, ()> {
        self.0.release(request)
    }

    fn inspect<'a>(&'a self, key: &'a str) -> Answer<'a, Option<LockInfo>> {
        self.0.inspect(key)
    }

    fn health(&self) -> Answer<'_, ()> {
        self.0.health()
    }
}

#[tokio::test(start_paused = true)]
async fn the_most_keys_fit_the_default_wait_and_none_is_held_past_one_that_is_awaited() {
    let store = Distant::default();
    let (locker, near) = (Locker::from_backend(store.clone()), Locker::from_backend(store.0));
    let keys = || (0..1024).map(|number| format!("{number:04}"));
    let held = async || near.list("").limit(1000).await.unwrap().locks.len();
    let in_the_way = near.lock("0700").await.unwrap();
    let (all, ()) = tokio::join!(locker.lock_all(keys()), async {
        sleep(Duration::from_secs(2)).await;
        assert_eq!(held().await, 701);
        drop(in_the_way);
    });
    let all = all.unwrap();
    assert!(keys().all(|key| all.token_of(&key).is_some()));
    all.release().await.unwrap();

    for millis in (10..400).step_by(20) {
        drop(timeout(Duration::from_millis(millis), locker.lock_all(keys())).await);
        assert_eq!(held().await, 0, "cancelled at {millis} ms");
    }
}

/// Panics at its first acquire.
#[derive(Default)]
struct Brittle(MemoryBackend, AtomicBool);

impl Backend for Brittle {
    fn acquire<'a>(&'a self, request: &'a Arc<Request>) -> Answer<'a, Grant> {
        assert!(self.1.swap(true, Relaxed), "as planned");
        self.0.acquire(request)
    }

    fn renew<'a>(&'a self, request: &'a Arc<Request>, lease: Duration) -> Answer<'a, Option<Duration>> {
        self.0.renew(request, lease)
    }

    fn release(&self, request: &Arc<Request>) -> Answer<'static, ()> {
        self.0.release(request)
    }

    fn inspect<'a>(&'a self, key: &'a str) -> Answer<'a, Option<LockInfo>> {
        self.0.inspect(key)
    }

    fn health(&self) -> Answer<'_, ()> {
        self.0.health()
    }

    fn supports_turns(&self) -> bool {
        true
    }
}

#[tokio::test(start_paused = true)]
async fn a_panic_in_a_store_does_not_wedge_the_callers_by_turns() {
    let locker = Locker::from_backend(Brittle::default());
    let outcome = soon("it is refused", locker.lock("a").by_turns()).await;
    assert_eq!(outcome.unwrap_err().code(), "unavailable");
    drop(soon("the next is served", locker.lock("a").by_turns()).await.unwrap());
}
