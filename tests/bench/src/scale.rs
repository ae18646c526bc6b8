//! Many locks, and many waiters.

use std::time::{Duration, Instant};

use dlock_core::Locker;
use dlock_tests::{eventually, redis::Redis};
use futures_util::{StreamExt, future::join_all, stream};

use crate::{
    measure::{Rounds, counter, median, memory, new_key},
    report::Report,
};

const LOCKS: usize = 100_000;

/// How often the server has run a command.
async fn calls(redis: &Redis, command: &str) -> f64 {
    let statistics = redis.info(&format!("cmdstat_{command}")).await;
    statistics.split(['=', ',']).nth(1).map_or(0.0, |calls| calls.parse().unwrap())
}

pub async fn held(report: &mut Report, redis: &Redis) {
    let locker = Locker::connect(redis.url()).await.unwrap();
    let before = memory("VmRSS");
    let locks = stream::iter(0..LOCKS).map(async |_| locker.lock(new_key()).await.unwrap());
    let guards: Vec<_> = locks.buffer_unordered(256).collect().await;
    redis.run::<()>("CONFIG RESETSTAT").await;
    tokio::time::sleep(Duration::from_secs(30)).await;
    let work = "100,000 locks held for three leases";
    report.add(work, "lost", guards.iter().filter(|guard| guard.is_lost()).count() as f64, None);
    report.add(work, "peak process bytes per lock", (memory("VmHWM") - before) / LOCKS as f64, None);
    report.add(
        work,
        "renewals per script",
        calls(redis, "pexpire").await / calls(redis, "evalsha").await,
        None,
    );
    drop(guards);
    locker.shutdown().await;
}

/// The microseconds and server commands of each hand-over in a line of `count`.
async fn drain(lockers: &[Locker], redis: &Redis, count: usize) -> (f64, f64) {
    let guard = lockers[0].lock("line").await.unwrap();
    let wait = |locker: &Locker| {
        let lock = locker.lock("line").wait_forever();
        tokio::spawn(async { lock.await.unwrap().release().await.unwrap() })
    };
    let waiters: Vec<_> = lockers.iter().cycle().take(count).map(wait).collect();
    eventually("all wait", || async {
        lockers[0].inspect("line").await.unwrap().unwrap().waiters == Some(count)
    })
    .await;
    let (commands_before, started) = (counter(redis, "total_commands_processed").await, Instant::now());
    drop(guard);
    join_all(waiters).await.into_iter().for_each(Result::unwrap);
    let micros = started.elapsed().as_secs_f64() * 1e6;
    (
        micros / count as f64,
        (counter(redis, "total_commands_processed").await - commands_before) / count as f64,
    )
}

pub async fn waiters(report: &mut Report, rounds: Rounds, redis: &Redis) {
    let lockers = join_all((0..4).map(async |_| Locker::connect(redis.url()).await.unwrap())).await;
    let [many, few] = rounds.alternate(async |size| drain(&lockers, redis, [10_000, 1000][size]).await).await;
    let mut add = |measure, pick: fn(&(f64, f64)) -> f64| {
        let [many, few] = [&many, &few].map(|runs| median(runs.iter().map(pick)));
        report.add("10,000 waiters on one key", measure, many, Some(("1,000 waiters", few)));
    };
    add("µs per hand-over", |run| run.0);
    add("server commands per hand-over", |run| run.1);
}
