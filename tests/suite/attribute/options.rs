use std::time::Duration;

use dlock_core::{LockError, Locker, distributed_lock, key};
use futures_util::future::join_all;
use tokio::time::{Instant, sleep};

use super::{LEASE, SECOND, is_held};

#[tokio::test(start_paused = true)]
async fn wait_sets_the_deadline() {
    macro_rules! waited {
        ($($option:tt)*) => {{
            #[distributed_lock(key = "a", locker = locker, $($option)*)]
            async fn locked(locker: Locker) -> Result<(), LockError> {
                Ok(())
            }
            let (locker, start) = (Locker::memory(), Instant::now());
            let holder = locker.lock("a").await.unwrap();
            tokio::spawn(async move {
                sleep(100 * SECOND).await;
                drop(holder);
            });
            (locked(locker).await.map_err(|error| error.code()), start.elapsed().as_secs())
        }};
    }
    assert_eq!(waited!(), (Err("busy"), 5));
    assert_eq!(waited!(wait = "0s"), (Err("busy"), 0));
    assert_eq!(waited!(wait = "1m 2s"), (Err("busy"), 62));
    assert_eq!(waited!(wait = Duration::from_secs(7)), (Err("busy"), 7));
    assert_eq!(waited!(wait = "forever"), (Ok(()), 100));
}

#[tokio::test(start_paused = true)]
async fn the_shape_decides_how_many_run_at_once() {
    macro_rules! seconds_for_four_calls {
        ($($option:tt)*) => {{
            #[distributed_lock(key = "a", locker = locker, $($option)*)]
            async fn locked(locker: &Locker) -> Result<(), LockError> {
                sleep(SECOND).await;
                Ok(())
            }
            let (locker, start) = (Locker::memory(), Instant::now());
            assert!(join_all((0..4).map(|_| locked(&locker))).await.iter().all(Result::is_ok));
            start.elapsed().as_secs()
        }};
    }
    assert_eq!(seconds_for_four_calls!(), 4);
    assert_eq!(seconds_for_four_calls!(permits = 2), 2);
    assert_eq!(seconds_for_four_calls!(shared), 1);
}

#[tokio::test(start_paused = true)]
async fn several_keys_are_held_together_in_any_order() {
    #[distributed_lock(keys = ["account:{from}", "account:{to}"], locker = locker, guard = lock)]
    async fn transfer(locker: Locker, from: u32, to: u32) -> Result<bool, LockError> {
        sleep(SECOND).await;
        Ok(lock.key() == key!("account:{from}")? && lock.token_of(&key!("account:{to}")?).is_some())
    }
    let locker = Locker::memory();
    let transfers = [(1, 2), (2, 1), (1, 1)].map(|(from, to)| transfer(locker.clone(), from, to));
    assert_eq!(join_all(transfers).await, [Ok(true), Ok(true), Ok(true)]);
}

#[tokio::test]
async fn the_label_names_the_holder() {
    #[distributed_lock(key = "a", locker = locker, label = format!("refund by {user}"))]
    async fn refund(locker: Locker, user: String) -> Result<String, LockError> {
        Ok(locker.inspect("a").await?.unwrap().holders.remove(0).identity.unwrap().label)
    }
    assert_eq!(refund(Locker::memory(), "ann".into()).await.unwrap(), "refund by ann");
}

#[tokio::test(start_paused = true)]
async fn hold_at_least_skips_a_second_run_without_waiting() {
    #[distributed_lock(key = "{name}", locker = locker, hold_at_least = "1m")]
    async fn result(locker: &Locker, name: &str) -> Result<u32, LockError> {
        Ok(7)
    }
    #[distributed_lock(key = "job", locker = locker, hold_at_least = "1m", on_error = |_| Some(0))]
    async fn option(locker: &Locker) -> Option<u32> {
        Some(7)
    }
    #[distributed_lock(key = "job", locker = locker, hold_at_least = "1m", on_error = |error| panic!("{error}"))]
    async fn unit(locker: &Locker, runs: &mut u32) {
        *runs += 1;
    }
    let (locker, mut runs) = (Locker::memory(), 0);
    assert_eq!(result(&locker, "job").await, Ok(7));
    sleep(58 * SECOND).await;
    assert_eq!(result(&locker, "job").await, Ok(0));
    assert_eq!(option(&locker).await, None);
    unit(&locker, &mut runs).await;
    assert_eq!(runs, 0);
    assert!(matches!(result(&locker, "").await, Err(LockError::InvalidKey(_))), "only a taken lock skips");
    sleep(LEASE).await;
    unit(&locker, &mut runs).await;
    assert_eq!(runs, 1);
}

#[tokio::test(start_paused = true)]
async fn a_nested_call_with_the_same_key_fails_at_once() {
    #[distributed_lock(key = "order:{id}", locker = locker)]
    async fn inner(locker: Locker, id: u32) -> Result<(), LockError> {
        Ok(())
    }
    #[distributed_lock(key = "order:1", locker = locker)]
    async fn outer(locker: Locker, id: u32) -> Result<(), LockError> {
        inner(locker, id).await
    }
    let (locker, start) = (Locker::memory(), Instant::now());
    assert_eq!(outer(locker.clone(), 1).await, Err(LockError::Reentrant { key: "order:1".into() }));
    assert_eq!(outer(locker.clone(), 2).await, Ok(()));
    assert!(start.elapsed() < SECOND);
}

/// The default can be set once in a process, so no other test sets it.
#[tokio::test]
async fn without_a_locker_the_default_is_used_and_must_be_set() {
    #[distributed_lock(key = "a")]
    async fn locked(probe: Locker) -> Result<bool, LockError> {
        Ok(is_held(&probe, "a").await)
    }
    let locker = Locker::memory();
    assert!(locked(locker.clone()).await.unwrap_err().to_string().contains("Locker::set_default"));
    Locker::set_default(locker.clone()).unwrap();
    assert_eq!(locked(locker).await, Ok(true));
}
