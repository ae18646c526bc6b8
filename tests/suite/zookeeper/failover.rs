//! An ensemble that loses its leader.

use dlock_core::{LockError, Locker};
use dlock_tests::{PATIENCE, zookeeper::Ensemble};
use futures_util::future::try_join_all;

use super::{LONG, SHORT, STRATEGIES, assert_busy, builder, until_waiting};

#[tokio::test]
async fn holders_and_waiters_ride_out_an_election() {
    let mut ensemble = Ensemble::start().await;
    let mut scenes = Vec::new();
    for strategy in STRATEGIES {
        let builder = Locker::builder(ensemble.url()).option("strategy", strategy).lease(LONG);
        let locker = builder.wait(PATIENCE).operation_timeout(PATIENCE).connect().await.unwrap();
        let guard = locker.lock(strategy).await.unwrap();
        let waiters = (0..5).map(|_| {
            let lock = locker.lock(strategy);
            tokio::spawn(async { lock.await.unwrap().token() })
        });
        scenes.push((guard, try_join_all(waiters), locker));
    }
    until_waiting(&scenes[0].2, "sequential", 5).await;
    let leader = ensemble.leader().await;
    ensemble.members[leader].stop();
    assert_ne!(ensemble.leader().await, leader);
    for (guard, waiters, locker) in scenes {
        assert_busy(locker.try_lock(guard.key()).await);
        let token = guard.token();
        guard.release().await.unwrap();
        assert!(waiters.await.unwrap().into_iter().all(|later| later > token));
    }
    ensemble.members[leader].restart().await;
}

#[tokio::test]
async fn a_follower_without_its_leader_vouches_for_nothing() {
    let ensemble = Ensemble::start().await;
    let leader = ensemble.leader().await;
    let follower = ensemble.members[(leader + 1) % 3].port;
    let holder = builder(follower, "sequential").lease(SHORT).connect().await.unwrap();
    let probe = builder(follower, "sequential").operation_timeout(SHORT).connect().await.unwrap();
    let guard = holder.lock("a").await.unwrap();
    ensemble.members[leader].process.freeze();
    // The follower answers reads for 5 s more, and the session could have expired by now.
    let (health, ()) = tokio::join!(probe.health(), tokio::time::sleep(SHORT));
    assert!(guard.is_lost());
    assert!(matches!(health, Err(LockError::Unavailable { .. })), "{health:?}");
}
