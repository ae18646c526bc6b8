//! We and clients that we did not write exclude each other, both ways.

use std::{
    process::Stdio,
    time::{Duration, SystemTime},
};

use dlock_core::Locker;
use dlock_tests::redis::{Redis, deployment::builder};
use tokio::{
    io::{AsyncBufReadExt, AsyncWriteExt, BufReader},
    process::Command,
};

use super::{LEASE, LONG_LEASE, assert_busy};

async fn locker(redis: &Redis, strategy: &str, lease: Duration) -> Locker {
    builder(redis.url(), lease).option("strategy", strategy).connect().await.unwrap()
}

/// `theirs` is given "acquire" or "release", and says whether it succeeded.
async fn exclude_each_other(locker: Locker, mut theirs: impl AsyncFnMut(&str) -> bool) {
    assert!(theirs("acquire").await);
    assert_busy(locker.try_lock("order").await);
    assert_eq!(locker.inspect("order").await.unwrap().unwrap().holders[0].identity, None);
    let waiter = tokio::spawn(locker.lock("order").into_future());
    assert!(theirs("release").await);
    let guard = waiter.await.unwrap().unwrap();
    assert!(!theirs("acquire").await);
    guard.release().await.unwrap();
    assert!(theirs("acquire").await);
    assert_eq!(locker.force_release("order").await, Ok(true));
    locker.try_lock("order").await.unwrap().release().await.unwrap();
}

#[tokio::test]
async fn redis_cli() {
    let redis = Redis::start().await;
    let theirs = async |action: &str| {
        let command = if action == "acquire" { "SET lock:order 1 NX EX 600" } else { "DEL lock:order" };
        let mut cli = Command::new("redis-cli");
        let output =
            cli.args(["-h", "127.0.0.1", "-p", &redis.port.to_string()]).args(command.split(' ')).output();
        matches!(output.await.unwrap().stdout.trim_ascii(), b"OK" | b"1")
    };
    for strategy in ["queue", "poll", "timestamp"] {
        exclude_each_other(locker(&redis, strategy, LONG_LEASE).await, theirs).await;
    }
    let _reader = locker(&redis, "queue", LONG_LEASE).await.lock_shared("order").await.unwrap();
    assert!(!theirs("acquire").await);
}

#[tokio::test]
async fn redis_py() {
    let redis = Redis::start().await;
    let mut python = Command::new(std::env::var("DLOCK_TEST_PYTHON").unwrap_or("/usr/bin/python3".into()));
    python.arg(concat!(env!("CARGO_MANIFEST_DIR"), "/interop/redis_py_lock.py"));
    python.args([&redis.port.to_string(), "lock:order"]).stdin(Stdio::piped()).stdout(Stdio::piped());
    let mut python = python.kill_on_drop(true).spawn().unwrap();
    let (mut commands, mut answers) =
        (python.stdin.take().unwrap(), BufReader::new(python.stdout.take().unwrap()).lines());
    let mut theirs = async |action: &str| {
        commands.write_all(format!("{action}\n").as_bytes()).await.unwrap();
        answers.next_line().await.unwrap().expect("python3-redis is installed") == "True"
    };
    for strategy in ["queue", "poll", "timestamp"] {
        exclude_each_other(locker(&redis, strategy, LONG_LEASE).await, &mut theirs).await;
    }
}

fn now() -> u128 {
    SystemTime::UNIX_EPOCH.elapsed().unwrap().as_millis()
}

/// The classic recipe, step by step.
async fn recipe(redis: &Redis, action: &str, lease: Duration) -> bool {
    let expiry = now() + lease.as_millis();
    if action == "release" {
        return redis.run::<u128>("GET lock:order").await > now() && redis.run("DEL lock:order").await;
    }
    if redis.run(&format!("SETNX lock:order {expiry}")).await {
        return true;
    }
    let stored: u128 = redis.run("GET lock:order").await;
    stored < now() && redis.run::<u128>(&format!("GETSET lock:order {expiry}")).await == stored
}

#[tokio::test]
async fn the_timestamp_recipe() {
    let redis = Redis::start().await;
    let locker = locker(&redis, "timestamp", LEASE).await;
    exclude_each_other(locker.clone(), async |action| recipe(&redis, action, LONG_LEASE).await).await;

    // Their key has no time to live: we take over once its time has passed, and keep it by renewal.
    assert!(recipe(&redis, "acquire", Duration::from_millis(500)).await);
    let theirs_until: u128 = redis.run("GET lock:order").await;
    let guard = locker.lock("order").await.unwrap();
    assert!(now() >= theirs_until);
    assert_busy(locker.lock("order").wait(LEASE * 3 / 2).await);
    assert!(!recipe(&redis, "acquire", LONG_LEASE).await);

    // A value that we did not write may be a successor's, so it is never freed.
    redis.run::<()>(&format!("GETSET lock:order {}", now() + 600_000)).await;
    guard.lost().await;
    drop(guard);
    locker.shutdown().await;
    assert_busy(locker.try_lock("order").await);

    redis.run::<()>(&format!("SET lock:order {}", now() / 1000 + 600)).await;
    assert_busy(locker.try_lock("order").await);
}
