//! The bounds of a turn, on a clock that only the tests move. The behaviour suite has the rest.

use std::time::Duration;

use dlock_core::{Builder, LockError, Locker, backend::MemoryBackend, distributed_lock};
use dlock_tower::{Key, LockLayer};
use futures_util::{
    FutureExt,
    future::{join, join_all},
};
use parking_lot::Mutex;
use tokio::time::{Instant, sleep};
use tower::{Layer, ServiceExt, service_fn};

const MILLISECOND: Duration = Duration::from_millis(1);

fn pair() -> [Locker; 2] {
    let store = MemoryBackend::default();
    [store.clone(), store].map(Locker::from_backend)
}

/// How many of `crowd` calls have the key before a rival that comes after the first of them, and before the rest.
async fn served_before_a_rival(other: &Locker, crowd: u32, call: impl AsyncFn(&Mutex<Vec<bool>>)) -> usize {
    let (blocker, order) = (other.lock("hot").await.unwrap(), Mutex::new(Vec::new()));
    let caller = async |number: u32| {
        sleep(MILLISECOND * 10 * number.min(1)).await;
        call(&order).await;
    };
    let rival = async {
        sleep(MILLISECOND * 5).await;
        let _guard = other.lock("hot").wait_forever().await.unwrap();
        order.lock().push(true);
    };
    let unblock = async move {
        sleep(MILLISECOND * 20).await;
        drop(blocker);
    };
    join(join_all((0..crowd).map(caller)), join(rival, unblock)).await;
    order.into_inner().iter().position(|is_rival| *is_rival).unwrap()
}

#[tokio::test(start_paused = true)]
async fn a_turn_is_bounded_in_holders_and_in_time() {
    let [one, other] = pair();
    for (crowd, hold, served) in [(5, 1, 5), (100, 1, 32), (5, 100, 3)] {
        let call = async |order: &Mutex<Vec<_>>| {
            let _guard = one.lock("hot").by_turns().await.unwrap();
            order.lock().push(false);
            sleep(MILLISECOND * hold).await;
        };
        assert_eq!(served_before_a_rival(&other, crowd, call).await, served);
    }
}

#[tokio::test(start_paused = true)]
async fn the_attribute_and_the_layer_choose_turns_and_arrival_order_is_the_default() {
    #[distributed_lock(key = "hot", locker = locker, by_turns)]
    async fn by_turns(locker: &Locker, order: &Mutex<Vec<bool>>) -> Result<(), LockError> {
        order.lock().push(false);
        Ok(())
    }
    let [one, other] = pair();
    assert_eq!(served_before_a_rival(&other, 4, async |order| by_turns(&one, order).await.unwrap()).await, 4);
    let layer = LockLayer::new(&one, Key::fixed("hot"));
    for (layer, served) in [(layer.clone().by_turns(), 4), (layer, 1)] {
        let slow = service_fn(async |_| {
            sleep(MILLISECOND).await;
            Ok::<_, LockError>(http::Response::new(String::new()))
        });
        let call = async |order: &Mutex<Vec<_>>| {
            let reply = layer.layer(slow).oneshot(http::Request::new(String::new())).await.unwrap();
            assert_eq!(reply.status(), 200);
            order.lock().push(false);
        };
        assert_eq!(served_before_a_rival(&other, 4, call).await, served);
    }
}

#[tokio::test(start_paused = true)]
async fn a_lock_that_was_cut_short_or_is_kept_is_not_passed_on() {
    let second = Duration::from_secs(1);
    for (end, least) in [("run_out", second * 9), ("max_hold", second * 9), ("kept", second * 2)] {
        let locker = Builder::from_backend(MemoryBackend::default()).connect().await.unwrap();
        let (by_turns, started) = (|| locker.lock("hot").by_turns().wait_forever(), Instant::now());
        let first = async {
            let mut guard = by_turns().max_hold(MILLISECOND * 50).await.unwrap();
            match end {
                "run_out" => guard.run_out(),
                "kept" => guard.keep_for(least),
                _ => {
                    guard.lost().await;
                    sleep(least).await;
                }
            }
        };
        let ((), waited) = join(first, async { by_turns().await.map(|_| started.elapsed()) }).await;
        assert!(waited.unwrap() >= least, "{end}");
    }
}

#[tokio::test(start_paused = true)]
async fn turns_need_one_holder_and_leave_nothing() {
    let [one, other] = pair();
    for acquire in [one.lock_shared("a"), one.permit("a", 2)] {
        assert!(acquire.by_turns().await.unwrap_err().to_string().contains("one holder"));
    }
    let _blocker = other.lock("a").await.unwrap();
    assert!(tokio::time::timeout(MILLISECOND * 10, one.lock("a").by_turns()).await.is_err());
    one.shutdown().await;
    assert_eq!(other.inspect("a").await.unwrap().unwrap().waiters, Some(0));
}

#[tokio::test(start_paused = true)]
async fn a_forced_release_reaches_a_follower_that_has_yet_to_wake() {
    let [one, other] = pair();
    let [first, mut follower] = [(); 2].map(|()| one.lock("hot").by_turns().into_future());
    let (first, _) = join(first, tokio::time::timeout(MILLISECOND, &mut follower)).await;
    first.unwrap().release().await.unwrap();
    // Only the first mark, since Redis announces no other.
    assert!(other.force_release("hot").now_or_never().is_none());
    sleep(MILLISECOND * 10).await;
    let guard = follower.await.unwrap();
    sleep(MILLISECOND * 10).await;
    assert!(guard.is_lost());
}
