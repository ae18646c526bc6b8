//! What is particular to the `queue` strategy: wake-ups and round trips.

use std::{future::ready, time::Duration};

use dlock_core::{Builder, Locker};
use dlock_tests::{
    eventually,
    proxy::{Network, Trap},
    redis::{
        Redis,
        deployment::{Deployment, Strategy, connect},
    },
    soon,
};
use futures_util::{StreamExt, future::join_all};

use super::{LEASE, LONG_LEASE, assert_busy, until_waiting};

/// The operations of each batch that `work` sends for the key "order", such as `w` and `r`.
async fn batches(redis: &Redis, work: impl Future) -> Vec<String> {
    let monitor = redis::Client::open(redis.url()).unwrap().get_async_monitor().await.unwrap();
    work.await;
    redis.run::<()>("ECHO the-end").await;
    let lines = monitor.into_on_message::<String>().take_while(|line| ready(!line.contains("the-end")));
    let lines: Vec<_> = lines.collect().await;
    let scripts = lines.iter().filter(|line| line.contains("\"EVAL") && line.contains("lock:order"));
    let letters =
        |line: &String| line.split("\" \"").take_while(|word| *word != "600000").last().map(String::from);
    scripts.filter_map(letters).collect()
}

#[tokio::test]
async fn acquire_and_release_are_one_round_trip_each() {
    let redis = Redis::start().await;
    let locker = connect(redis.url(), LONG_LEASE).await;
    locker.lock("warm").await.unwrap().release().await.unwrap();
    let cycle = async { locker.lock("order").await.unwrap().release().await.unwrap() };
    assert_eq!(batches(&redis, cycle).await, ["w", "r"]);
}

async fn a_hand_over_needs_no_request(redis: &Redis, waiter: Locker) {
    let holder = connect(redis.url(), LONG_LEASE).await;
    // A waiter's own check can win the race now and then, but not every time.
    eventually("a message hands the lock over", || async {
        let guard = holder.lock("order").await.unwrap();
        let waiting = tokio::spawn(waiter.lock("order").into_future());
        until_waiting(&holder, "order", 1).await;
        let mut next = None;
        let hand_over = async {
            guard.release().await.unwrap();
            next = Some(waiting.await.unwrap().unwrap());
        };
        batches(redis, hand_over).await == ["r"]
    })
    .await;
}

#[tokio::test]
async fn a_waiter_is_woken_by_push() {
    let redis = Redis::start().await;
    a_hand_over_needs_no_request(&redis, connect(redis.url(), LONG_LEASE).await).await;
}

#[tokio::test]
async fn a_pooled_waiter_is_woken_by_push() {
    let redis = Redis::start().await;
    let pool = deadpool_redis::Config::from_url(redis.url()).create_pool(None).unwrap();
    a_hand_over_needs_no_request(&redis, Builder::from_pool(pool).lease(LONG_LEASE).connect().await.unwrap())
        .await;
}

#[tokio::test]
async fn a_release_before_the_subscription_is_noticed() {
    let deployment = Deployment::start(Strategy::Queue).await;
    deployment.proxies[0].trap("SUBSCRIBE", Trap::Delay(LONG_LEASE));
    let patient = Locker::builder(deployment.url()).lease(LONG_LEASE).operation_timeout(LONG_LEASE);
    let (waiter, holder) =
        (patient.connect().await.unwrap(), connect(deployment.direct_url(), LONG_LEASE).await);
    let guard = holder.lock("order").await.unwrap();
    let waiting = tokio::spawn(waiter.lock("order").wait_forever().into_future());
    until_waiting(&holder, "order", 1).await;
    guard.release().await.unwrap();
    drop(soon("the waiter enters", waiting).await.unwrap().unwrap());
    assert!(deployment.proxies[0].trap_has_sprung());
}

#[tokio::test]
async fn another_clients_del_is_noticed_and_nobody_jumps_the_line() {
    let redis = Redis::start().await;
    let locker = connect(redis.url(), LONG_LEASE).await;
    redis.run::<()>("SET lock:order theirs").await;
    let waiting = tokio::spawn(locker.lock("order").into_future());
    until_waiting(&locker, "order", 1).await;
    redis.run::<()>("DEL lock:order").await;
    assert_busy(locker.try_lock("order").await);
    drop(waiting.await.unwrap().unwrap());

    redis.run::<()>("SET lock:alone theirs").await;
    let waiting = tokio::spawn(locker.lock("alone").into_future());
    until_waiting(&locker, "alone", 1).await;
    redis.run::<()>("DEL lock:alone").await;
    drop(waiting.await.unwrap().unwrap());
}

#[tokio::test]
async fn a_late_message_does_not_stretch_the_lease() {
    let deployment = Deployment::start(Strategy::Queue).await;
    let (waiter, holder) = deployment.lockers(LEASE * 2).await;
    let guard = holder.lock("order").await.unwrap();
    let waiting = tokio::spawn(waiter.lock("order").into_future());
    until_waiting(&holder, "order", 1).await;
    deployment.proxies[0].set(Network::RepliesDelayed(Duration::from_millis(650)));
    guard.release().await.unwrap();
    let guard = waiting.await.unwrap().unwrap();
    deployment.proxies[0].set(Network::Silent);
    let _successor = holder.lock("order").await.unwrap();
    assert!(guard.is_lost(), "two valid guards");
}

#[tokio::test]
async fn waiters_that_lost_their_places_take_new_ones() {
    let deployment = Deployment::start(Strategy::Queue).await;
    let (waiter, holder) = deployment.lockers(LEASE).await;
    let guard = holder.lock("order").await.unwrap();
    let waiting = tokio::spawn(async move {
        join_all((0..20).map(async |_| drop(waiter.lock("order").await.unwrap()))).await;
    });
    until_waiting(&holder, "order", 20).await;
    deployment.proxies[0].cut();
    until_waiting(&holder, "order", 0).await;
    deployment.proxies[0].set(Network::Healthy);
    until_waiting(&holder, "order", 20).await;
    drop(guard);
    waiting.await.unwrap();
}

#[tokio::test]
async fn a_key_of_the_wrong_type_does_not_fail_its_batch() {
    let redis = Redis::start().await;
    let locker = connect(redis.url(), LONG_LEASE).await;
    redis.run::<()>("RPUSH lock:b item").await;
    let outcomes = join_all(["a", "b", "c"].map(|key| locker.lock(key).into_future())).await;
    assert_eq!(outcomes.iter().map(Result::is_ok).collect::<Vec<_>>(), [true, false, true]);
}

#[tokio::test]
async fn a_request_that_joins_the_line_after_its_release_does_not_block_it() {
    let deployment = Deployment::start(Strategy::Queue).await;
    let (late, holder) = deployment.lockers(LONG_LEASE).await;
    let (redis, guard) = (&deployment.servers[0], holder.lock("order").await.unwrap());
    let withdrawn = tokio::spawn(late.lock("order").into_future());
    until_waiting(&holder, "order", 1).await;
    let (line, mut connection) = (b"lock:\xFFline:lock:order", redis.connect().await.unwrap());
    let entry: Vec<String> =
        redis::cmd("ZRANGE").arg(line).arg(0).arg(0).query_async(&mut connection).await.unwrap();
    withdrawn.abort();
    until_waiting(&holder, "order", 0).await;
    let waiting = tokio::spawn(late.lock("order").into_future());
    until_waiting(&holder, "order", 1).await;
    // What a copy of the first request does when a dead connection delivers it after all.
    redis::cmd("ZADD").arg(line).arg(1).arg(entry).exec_async(&mut connection).await.unwrap();
    eventually("both listen", || async { redis.info("pubsub_channels").await == "2" }).await;
    guard.release().await.unwrap();
    drop(waiting.await.unwrap().unwrap());
}

#[tokio::test]
async fn a_crashed_holder_is_not_succeeded_by_its_own_waiter() {
    let deployment = Deployment::start(Strategy::Queue).await;
    let (crashing, survivor) = deployment.lockers(LEASE).await;
    let _guard = crashing.lock("order").label("holder").await.unwrap();
    let _waiter = tokio::spawn(crashing.lock("order").label("dead waiter").into_future());
    until_waiting(&survivor, "order", 1).await;
    deployment.proxies[0].cut();
    let successor = tokio::spawn(survivor.lock("order").into_future());
    while !successor.is_finished() {
        let lock = format!("{:?}", survivor.inspect("order").await.unwrap());
        assert!(!lock.contains("dead waiter"), "a second lease of delay: {lock}");
    }
    drop(successor.await.unwrap().unwrap());
}

#[tokio::test]
async fn places_and_hand_overs_follow_a_counter_that_is_ahead_of_the_clock() {
    const AHEAD: u64 = 8_000_000_000_000_000;
    let redis = Redis::start().await;
    let (holder, others) = (connect(redis.url(), LONG_LEASE).await, connect(redis.url(), LONG_LEASE).await);
    let mut guard = holder.lock("order").await.unwrap();
    let mut waiters = Vec::new();
    for place in 1..=4 {
        if place == 2 {
            let set = redis::cmd("SET").arg(b"lock:\xFFtoken").arg(AHEAD).take();
            set.exec_async(&mut redis.connect().await.unwrap()).await.unwrap();
        }
        waiters.push(tokio::spawn(others.lock("order").into_future()));
        until_waiting(&holder, "order", place).await;
    }
    for waiter in waiters {
        let last = guard.token().max(AHEAD);
        guard.release().await.unwrap();
        guard = waiter.await.unwrap().unwrap();
        assert!(guard.token() > last);
    }
}

#[tokio::test]
async fn a_line_expires_from_its_first_waiter_on() {
    let redis = Redis::start().await;
    let locker = connect(redis.url(), LONG_LEASE).await;
    // The second line begins while the flag for lines is already set.
    for key in ["a", "b"] {
        let _guard = locker.lock(key).await.unwrap();
        let monitor = redis::Client::open(redis.url()).unwrap().get_async_monitor().await.unwrap();
        let _waiter = tokio::spawn(locker.lock(key).into_future());
        let commands = monitor.into_on_message::<String>();
        let joining = commands.skip_while(|line| ready(!line.contains("ZADD")));
        let rest_of_script = joining.take_while(|line| ready(line.contains(" lua]")));
        assert!(soon("it joins", rest_of_script.any(|line| ready(line.contains("PEXPIRE")))).await);
    }
}
