//! Runs each recipe, and checks what it did.

use std::process::Stdio;

use dlock_tests::{redis::Redis, service::send, soon};
use tokio::{
    io::{AsyncBufReadExt, AsyncReadExt, BufReader},
    process::Command,
};

/// The lines that a recipe prints before it ends by itself.
async fn printed(program: &str, url: Option<String>) -> Vec<String> {
    let output = soon("the recipe ends", Command::new(program).args(url).kill_on_drop(true).output()).await;
    let output = output.unwrap();
    assert!(output.status.success() && output.stderr.is_empty(), "{output:?}");
    String::from_utf8(output.stdout).unwrap().lines().map(String::from).collect()
}

#[tokio::test]
async fn the_consumer_credits_a_message_that_comes_twice_once() {
    let redis = Redis::start().await;
    for url in [None, Some(redis.url())] {
        let lines = printed(env!("CARGO_BIN_EXE_consumer"), url).await;
        assert_eq!(lines, ["m1: the balance is 10", "m2: the balance is 20", "m1: already credited"]);
    }
}

#[tokio::test]
async fn opposing_transfers_all_land() {
    let lines = printed(env!("CARGO_BIN_EXE_transfer"), None).await;
    // Twenty of 7 one way, and twenty of 3 the other.
    assert_eq!(lines, ["balances: [420, 580]"]);
}

#[tokio::test]
async fn the_scheduled_job_runs_once_in_each_round() {
    let lines = printed(env!("CARGO_BIN_EXE_scheduled_job"), None).await;
    let rounds = Vec::from_iter(lines.iter().map(|line| line.split_once(':').unwrap().0));
    assert_eq!(rounds, ["round 1", "round 2", "round 3"]);
}

#[tokio::test]
async fn a_deposed_leader_steps_down_and_the_other_leads_with_a_higher_token() {
    let lines = printed(env!("CARGO_BIN_EXE_leader"), None).await;
    let leaders = Vec::from_iter(lines.iter().filter_map(|line| line.split_once(" leads, with token ")));
    let [(first, old), (second, new)] = leaders[..] else { panic!("{lines:?}") };
    assert!(first != second && old.parse::<u64>().unwrap() < new.parse().unwrap(), "{lines:?}");
    assert!(lines.len() == 3 && lines.contains(&format!("{first} steps down")), "{lines:?}");
}

#[tokio::test]
async fn the_webhook_credits_each_real_event_once() {
    let redis = Redis::start().await;
    let mut command = Command::new(env!("CARGO_BIN_EXE_webhook"));
    command.arg(redis.url()).env("WEBHOOK_TOKEN", "s3cret").env("LISTEN", "127.0.0.1:0");
    let mut server = command.stdout(Stdio::piped()).kill_on_drop(true).spawn().unwrap();
    let (mut output, mut address) = (BufReader::new(server.stdout.take().unwrap()), String::new());
    soon("it listens", output.read_line(&mut address)).await.unwrap();
    let port = address.trim_end_matches("/webhook\n").rsplit(':').next().unwrap().parse().unwrap();

    for (token, event, status) in [
        ("wrong", r#"{"id": "a", "amount": 99}"#, 401),
        ("s3cret", r#"{"id": "a", "amount": 10}"#, 204),
        ("s3cret", r#"{"id": "a", "amount": 10, "attempt": 2}"#, 204),
        ("s3cret", r#"{"id": "b"}"#, 422),
        ("s3cret", r#"{"id": "b", "amount": 20}"#, 204),
    ] {
        let reply = soon("it answers", send(port, "POST /webhook", &[("x-token", token)], event)).await;
        assert_eq!(reply.unwrap().status, status, "{event}");
    }
    server.kill().await.unwrap();
    let mut credits = String::new();
    output.read_to_string(&mut credits).await.unwrap();
    assert_eq!(credits, "a: credited 10\nb: credited 20\n");
}
