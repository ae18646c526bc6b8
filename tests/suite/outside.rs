//! What core does for a store that was written outside it.

use std::{error::Error, future::pending, io, sync::Arc, time::Duration};

use dlock_core::{
    Builder, LockError, LockInfo, Locker,
    backend::{Answer, Backend, Grant, Owner, Request},
};
use dlock_tests::{process::free_port, soon};
use parking_lot::Mutex;
use tokio::time::Instant;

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
