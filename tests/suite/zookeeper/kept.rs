//! `hold_at_least` in a process that then ends.

use std::time::Duration;

use dlock_core::{Acquire, Locker};
use dlock_tests::{PATIENCE, eventually, proxy::Proxy};
use futures_util::future::join_all;
use tokio::time::Instant;

use super::{SHORT, STRATEGIES, Scene, assert_busy, builder, locker};

/// Takes and releases a lock, and then loses its session for good, as a process that exits does.
async fn run_and_exit(scene: &Scene, strategy: &str, key: &str, ask: impl Fn(&Locker) -> Acquire) {
    let proxy = Proxy::start(scene.server.port).await;
    let job = builder(proxy.port, strategy).lease(SHORT).connect().await.unwrap();
    ask(&job).await.unwrap().release().await.unwrap();
    job.shutdown().await;
    drop(proxy);
    let path = format!("/{key}");
    let has_expired = || async {
        let stat = scene.client.check_stat(&path).await.unwrap();
        stat.is_none_or(|stat| stat.ephemeral_owner == 0 && stat.num_children == 0)
    };
    eventually("its session has expired", has_expired).await;
}

#[tokio::test]
async fn a_neighbour_skips_the_job_until_the_time_is_up() {
    let (scene, least) = (Scene::start().await, Duration::from_secs(7));
    let scenario = async |strategy: &str| {
        let (neighbour, started) = (locker(scene.server.port, strategy).await, Instant::now());
        run_and_exit(&scene, strategy, strategy, |job| job.lock(strategy).hold_at_least(least)).await;
        assert!(neighbour.run_once(strategy, Duration::ZERO, async {}).await.unwrap().is_none());
        neighbour.lock(strategy).await.unwrap().release().await.unwrap();
        assert!(started.elapsed() >= least, "it was let go early");
    };
    join_all(STRATEGIES.map(scenario)).await;
    scene.until_gone("/%kept/sequential").await;
}

#[tokio::test]
async fn a_kept_lock_keeps_its_shape_and_can_be_seen_and_forced() {
    let (scene, least) = (Scene::start().await, PATIENCE * 10);
    tokio::join!(
        run_and_exit(&scene, "sequential", "read", |job| job.lock_shared("read").hold_at_least(least)),
        run_and_exit(&scene, "sequential", "two", |job| job
            .permit("two", 2)
            .hold_at_least(least)
            .label("job")),
    );
    let locker = locker(scene.server.port, "sequential").await;
    assert_eq!(locker.list("").await.unwrap().locks.len(), 2);
    locker.lock_shared("read").wait(Duration::ZERO).await.unwrap().release().await.unwrap();
    assert_busy(locker.try_lock("read").await);
    let second = locker.permit("two", 2).wait(Duration::ZERO).await.unwrap();
    assert_busy(locker.permit("two", 2).wait(Duration::ZERO).await);
    second.release().await.unwrap();

    let writer = tokio::spawn(locker.lock("two").into_future());
    super::until_waiting(&locker, "two", 1).await;
    let holders = locker.inspect("two").await.unwrap().unwrap().holders;
    assert_eq!((holders.len(), &*holders[0].identity.as_ref().unwrap().label), (1, "job"));
    assert_eq!(locker.force_release("two").await, Ok(true));
    assert_eq!(writer.await.unwrap().unwrap().release().await, Ok(()));
}

#[tokio::test]
async fn the_note_of_a_name_that_never_comes_again_is_swept_up() {
    let scene = Scene::start().await;
    let (least, started) = (SHORT * 2, Instant::now());
    run_and_exit(&scene, "sequential", "monday", |job| job.lock("monday").hold_at_least(least)).await;
    assert!(scene.exists("/%kept/monday").await);
    let locker = locker(scene.server.port, "sequential").await;
    eventually("its time is up", || async { locker.inspect("monday").await.unwrap().is_none() }).await;
    assert!(started.elapsed() >= least);
    run_and_exit(&scene, "sequential", "tuesday", |job| job.lock("tuesday").hold_at_least(PATIENCE)).await;
    assert_eq!(scene.client.list_children("/%kept").await.unwrap(), ["tuesday"]);
}
