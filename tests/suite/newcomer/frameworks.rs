//! The recipes for tonic and actix-web, which are a workspace of their own.

use std::process::Stdio;

use dlock_core::Locker;
use dlock_tests::{redis::Redis, service::Service};
use futures_util::future::join_all;
use tokio::{io::AsyncWriteExt, process::Command};

use super::{checkout, shell, target};

async fn start(recipe: &str, redis: &Redis) -> Service {
    shell(&checkout().join("examples/frameworks"), "cargo build");
    Service::start(|port| {
        let mut command = std::process::Command::new(target().join("debug").join(recipe));
        command.arg(redis.url()).env("LISTEN", format!("127.0.0.1:{port}"));
        command
    })
    .await
}

/// The gRPC status of a deposit, and the balance in its reply. Each number must fit in one byte of protobuf.
async fn deposit(service: &Service, key: &str, account: &str, amount: u8) -> (u8, Option<u8>) {
    let message = [&[0x0A, account.len() as u8], account.as_bytes(), &[0x10, amount]].concat();
    let frame = [&[0, 0, 0, 0, message.len() as u8], &message[..]].concat();
    let mut curl = Command::new("curl");
    curl.args(["-sS", "-m", "60", "--http2-prior-knowledge", "-D", "/dev/stderr", "--data-binary", "@-"])
        .args(["-H", "content-type: application/grpc", "-H", "te: trailers", "-H", "x-user-id: ann"])
        .args(["-H", &format!("idempotency-key: {key}")])
        .arg(format!("{}/bank.Accounts/Deposit", service.url()));
    let mut curl = curl.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
    curl.stdin.take().unwrap().write_all(&frame).await.unwrap();
    let output = curl.wait_with_output().await.unwrap();
    let fields = String::from_utf8(output.stderr).unwrap();
    let status = fields.lines().find_map(|line| line.strip_prefix("grpc-status: ")?.trim().parse().ok());
    (status.unwrap_or_else(|| panic!("no status in {fields}")), output.stdout.last().copied())
}

#[tokio::test]
async fn the_tonic_recipe_replays_a_retry_and_loses_no_deposit() {
    const INVALID_ARGUMENT: u8 = 3;
    const ABORTED: u8 = 10;
    const UNAVAILABLE: u8 = 14;
    let mut redis = Redis::start().await;
    let service = start("tonic", &redis).await;
    assert_eq!(deposit(&service, "first", "ann", 10).await, (0, Some(10)));
    assert_eq!(deposit(&service, "first", "ann", 10).await, (0, Some(10)));
    assert_eq!(deposit(&service, "first", "ann", 20).await, (INVALID_ARGUMENT, None));

    let keys = Vec::from_iter((0..6).map(|key| key.to_string()));
    let mut balances = join_all(keys.iter().map(|key| deposit(&service, key, "ann", 1))).await;
    balances.sort();
    assert_eq!(balances, Vec::from_iter((11..=16).map(|balance| (0, Some(balance)))));

    let rival = Locker::connect(redis.url()).await.unwrap().lock("account:ann").await.unwrap();
    assert_eq!(deposit(&service, "refused", "ann", 4).await, (ABORTED, None));
    rival.release().await.unwrap();
    assert_eq!(deposit(&service, "refused", "ann", 4).await, (0, Some(20)));

    redis.stop();
    assert_eq!(deposit(&service, "last", "ann", 1).await, (UNAVAILABLE, None));
}

#[tokio::test]
async fn the_actix_recipe_sells_a_seat_once_and_says_why_it_refuses() {
    let mut redis = Redis::start().await;
    let service = start("actix", &redis).await;
    let replies = join_all((0..8).map(|_| service.send("POST /seats/1A", &[], ""))).await;
    let mut statuses = Vec::from_iter(replies.iter().map(|reply| reply.status));
    statuses.sort();
    assert_eq!(statuses, [201, 422, 422, 422, 422, 422, 422, 422]);

    let rival = Locker::connect(redis.url()).await.unwrap().lock("seat:2B").await.unwrap();
    let busy = service.send("POST /seats/2B", &[], "").await;
    assert_eq!((busy.status, busy.json()["type"].as_str()), (409, Some("urn:dlock:problem:busy")));
    assert_eq!(busy.headers["retry-after"], "1");
    rival.release().await.unwrap();

    redis.stop();
    assert_eq!(service.send("POST /seats/2B", &[], "").await.status, 503);
}
