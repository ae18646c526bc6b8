//! What becomes of the body and the lock when a call does not simply return.

use std::sync::Arc;

use dlock_core::{LockError, Locker, distributed_lock};
use parking_lot::Mutex;
use tokio::time::{sleep, timeout};

use super::{LEASE, SECOND, is_held};

#[derive(Clone)]
struct Job {
    locker: Locker,
    events: Arc<Mutex<Vec<&'static str>>>,
}

impl Job {
    fn new() -> Self {
        Self { locker: Locker::memory(), events: Arc::default() }
    }

    async fn work(&self) -> Result<(), LockError> {
        self.events.lock().push("started");
        sleep(3 * LEASE).await;
        self.events.lock().push("finished");
        Ok(())
    }

    fn events(&self) -> Vec<&'static str> {
        self.events.lock().clone()
    }

    #[distributed_lock(key = "job", locker = self.locker)]
    async fn owned(self) -> Result<(), LockError> {
        self.work().await
    }

    #[distributed_lock(key = "job", locker = self.locker)]
    async fn borrowed(&self) -> Result<(), LockError> {
        self.work().await
    }

    /// Leaves after a second, and tells what became of the call.
    async fn abandon(&self, call: impl Future<Output = Result<(), LockError>>) -> &'static str {
        self.events.lock().clear();
        timeout(SECOND, call).await.unwrap_err();
        sleep(SECOND).await;
        let held_at_first = is_held(&self.locker, "job").await;
        sleep(2 * LEASE).await;
        let held_later = is_held(&self.locker, "job").await;
        sleep(LEASE).await;
        assert!(!is_held(&self.locker, "job").await);
        match (held_at_first, held_later, &self.events()[..]) {
            (true, true, ["started", "finished"]) => "detached",
            (true, false, ["started"]) => "expired",
            (false, false, ["started"]) => "released",
            other => panic!("{other:?}"),
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_body_that_owns_its_arguments_runs_to_its_end_under_the_lock() {
    #[distributed_lock(key = "job", locker = job.locker)]
    async fn nothing_borrowed<T: Send + 'static, U>(
        job: Job,
        _: (&'static str, T, U, impl Send + 'static),
        _: fn(&str),
        _: Box<dyn Fn(&str) + Send>,
    ) -> Result<(), LockError>
    where
        U: Send + 'static,
    {
        job.work().await
    }
    let job = Job::new();
    assert_eq!(job.abandon(job.clone().owned()).await, "detached");
    let call = nothing_borrowed(job.clone(), ("", 1, 2, 3), |_| {}, Box::new(|_| {}));
    assert_eq!(job.abandon(call).await, "detached");
}

#[tokio::test(start_paused = true)]
async fn a_body_that_borrows_is_dropped_and_its_lock_runs_out() {
    #[distributed_lock(key = "job", locker = job.locker)]
    async fn generic<T>(job: Job, _: T) -> Result<(), LockError> {
        job.work().await
    }
    #[distributed_lock(key = "job", locker = job.locker)]
    async fn opaque(job: Job, _: impl Sized) -> Result<(), LockError> {
        job.work().await
    }
    #[distributed_lock(key = "job", locker = job.locker)]
    async fn lifetime(job: Job, _: std::str::Chars<'_>) -> Result<(), LockError> {
        job.work().await
    }
    let (job, text) = (Job::new(), String::from("text"));
    assert_eq!(job.abandon(job.borrowed()).await, "expired");
    assert_eq!(job.abandon(generic(job.clone(), &text)).await, "expired");
    assert_eq!(job.abandon(opaque(job.clone(), &text)).await, "expired");
    assert_eq!(job.abandon(lifetime(job.clone(), text.chars())).await, "expired");
}

#[tokio::test(start_paused = true)]
async fn on_cancel_overrides_and_allows_bodies_that_are_not_send() {
    #[distributed_lock(key = "job", locker = job.locker, on_cancel = "expire")]
    async fn expire(job: std::rc::Rc<Job>) -> Result<(), LockError> {
        job.work().await
    }
    #[distributed_lock(key = "job", locker = job.locker, on_cancel = "release")]
    async fn release(job: Job) -> Result<(), LockError> {
        job.work().await
    }
    let job = Job::new();
    assert_eq!(job.abandon(expire(job.clone().into())).await, "expired");
    assert_eq!(job.abandon(release(job.clone())).await, "released");
}

#[tokio::test(start_paused = true)]
async fn a_caller_that_leaves_while_waiting_never_runs() {
    let job = Job::new();
    let holder = job.locker.lock("job").await.unwrap();
    timeout(SECOND, job.clone().owned()).await.unwrap_err();
    holder.release().await.unwrap();
    job.locker.shutdown().await;
    assert!(job.events().is_empty());
    assert!(!is_held(&job.locker, "job").await);
}

#[tokio::test(start_paused = true)]
async fn a_lost_lock_stops_the_body_and_is_left_to_run_out() {
    #[distributed_lock(key = "job", locker = job.locker, max_hold = "1s")]
    async fn limited(job: Job) -> Result<(), LockError> {
        job.work().await
    }
    let job = Job::new();
    assert_eq!(limited(job.clone()).await, Err(LockError::Lost { key: "job".into() }));
    sleep(SECOND).await;
    assert!(is_held(&job.locker, "job").await);
    sleep(3 * LEASE).await;
    assert_eq!(job.events(), ["started"]);
    assert!(!is_held(&job.locker, "job").await);
}

#[tokio::test]
async fn a_failed_release_does_not_spoil_finished_work() {
    #[distributed_lock(key = "job", locker = locker, max_hold = "500ms", guard = lock)]
    async fn outlasts_its_lock(locker: Locker) -> Result<&'static str, LockError> {
        // No await, so the body ends before the loss can stop it.
        while !lock.is_lost() {
            std::thread::sleep(SECOND / 100);
        }
        Ok("done")
    }
    assert_eq!(outlasts_its_lock(Locker::memory()).await, Ok("done"));
}

#[tokio::test(start_paused = true)]
async fn a_panic_releases_and_reaches_the_caller() {
    #[distributed_lock(key = "job", locker = locker)]
    async fn owned(locker: Locker) -> Result<(), LockError> {
        panic!("on purpose")
    }
    #[distributed_lock(key = "job", locker = locker)]
    async fn borrowed(locker: &Locker) -> Result<(), LockError> {
        panic!("on purpose")
    }
    let locker = Locker::memory();
    assert!(tokio::spawn(owned(locker.clone())).await.unwrap_err().is_panic());
    let lent = locker.clone();
    assert!(tokio::spawn(async move { borrowed(&lent).await }).await.unwrap_err().is_panic());
    assert!(locker.lock("job").wait(SECOND).await.is_ok());
}

#[tokio::test(start_paused = true)]
async fn arguments_live_until_the_body_ends_and_drop_in_the_usual_order() {
    struct Note(Job, &'static str);
    impl Drop for Note {
        fn drop(&mut self) {
            self.0.events.lock().push(self.1);
        }
    }
    #[distributed_lock(key = "job", locker = job.locker)]
    async fn locked(
        job: Job,
        _first: Note,
        _: Note,
        (_third, _fourth): (Note, Note),
    ) -> Result<(), LockError> {
        job.work().await
    }
    let job = Job::new();
    let note = |name| Note(job.clone(), name);
    timeout(SECOND, locked(job.clone(), note("1"), note("2"), (note("3"), note("4")))).await.unwrap_err();
    job.locker.shutdown().await;
    assert_eq!(job.events(), ["started", "finished", "4", "3", "2", "1"]);
}
