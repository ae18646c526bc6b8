//! No script takes longer because a crowd holds a lock or waits for it.

use std::future::ready;

use dlock_tests::{
    PATIENCE,
    redis::{
        Redis,
        deployment::{Deployment, Strategy, builder},
    },
};
use futures_util::{StreamExt, future::try_join_all};

use super::{LEASE, LONG_LEASE, until_waiting};

const CROWD: usize = 1500;

/// The most commands that one script ran during `work`.
async fn longest_script<T>(redis: &Redis, work: impl Future<Output = T>) -> (usize, T) {
    let monitor = redis::Client::open(redis.url()).unwrap().get_async_monitor().await.unwrap();
    let outcome = work.await;
    redis.run::<()>("ECHO the-end").await;
    let lines = monitor.into_on_message::<String>().take_while(|line| ready(!line.contains("the-end")));
    let count = |(longest, current): (usize, usize), line: String| {
        let current = if line.contains(" lua]") { current + 1 } else { 0 };
        ready((longest.max(current), current))
    };
    (lines.fold((0, 0), count).await.0, outcome)
}

#[tokio::test]
async fn readers_behind_a_writer_enter_and_are_listed_and_revoked_in_steps() {
    let redis = Redis::start().await;
    // A monitored server is slow, and the readers renew while they are being revoked.
    let patient = || builder(redis.url(), LONG_LEASE).operation_timeout(PATIENCE).connect();
    let (locker, other) = (patient().await.unwrap(), patient().await.unwrap());
    let writer = other.lock("catalog").await.unwrap();
    let readers = tokio::spawn(try_join_all((0..CROWD).map(|_| locker.lock_shared("catalog").into_future())));
    until_waiting(&other, "catalog", CROWD).await;
    let enter = async {
        writer.release().await.unwrap();
        readers.await.unwrap().unwrap()
    };
    let (commands, readers) = longest_script(&redis, enter).await;
    assert!(commands < 3 * CROWD, "{commands} commands to let them in");

    let (commands, lock) = longest_script(&redis, other.inspect("catalog")).await;
    assert!(commands < CROWD / 2, "{commands} commands to list them");
    assert_eq!(lock.unwrap().unwrap().holders.len(), CROWD);

    let (commands, forced) = longest_script(&redis, other.force_release("catalog")).await;
    assert!(commands < 3 * CROWD, "{commands} commands to revoke them");
    assert!(forced.unwrap() && readers.iter().all(|reader| reader.is_lost()));
}

#[tokio::test]
async fn a_dead_crowd_leaves_the_line_in_steps() {
    let deployment = Deployment::start(Strategy::Queue).await;
    let (crashing, survivor) = deployment.lockers(LEASE * 2).await;
    let guard = survivor.lock("order").await.unwrap();
    let _crowd = tokio::spawn(try_join_all((0..CROWD).map(|_| crashing.lock("order").into_future())));
    until_waiting(&survivor, "order", CROWD).await;
    let last = tokio::spawn(survivor.lock("order").into_future());
    until_waiting(&survivor, "order", CROWD + 1).await;
    deployment.proxies[0].cut();
    // Long enough for the crowd's process to count as gone.
    super::assert_busy(survivor.lock("order").wait(LEASE * 5 / 4).await);
    let pass_on = async {
        guard.release().await.unwrap();
        last.await.unwrap().unwrap()
    };
    let (commands, _guard) = longest_script(&deployment.servers[0], pass_on).await;
    assert!(commands < CROWD, "{commands} commands to drop them");
}

#[tokio::test]
async fn a_dead_crowd_does_not_make_a_free_key_busy() {
    let redis = Redis::start().await;
    let mut join = redis::pipe();
    join.set(b"lock:\xFFlines", "");
    for place in 0..CROWD {
        join.zadd(b"lock:\xFFline:lock:order", format!("{place:032x}|x|gone|10000|1|host|"), place);
    }
    join.exec_async(&mut redis.connect().await.unwrap()).await.unwrap();
    drop(builder(redis.url(), LEASE).connect().await.unwrap().try_lock("order").await.unwrap());
}
