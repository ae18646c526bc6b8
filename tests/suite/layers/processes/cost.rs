//! What a key costs in memory and in round trips.

use std::ops::Range;

use futures_util::{StreamExt, stream};
use tokio::{
    io::{AsyncBufReadExt, AsyncWriteExt, BufReader},
    net::TcpStream,
};

use super::*;

#[tokio::test]
async fn many_keys_leave_only_the_write_back_budget_in_the_server_and_only_expiring_records_in_redis() {
    const WARM_UP: usize = 4000;
    const KEYS: usize = 30_000;
    let fleet = Fleet::start(LONG_LEASE).await;
    let client = Client::builder(TokioExecutor::new()).build_http::<Body>();
    let url = format!("http://127.0.0.1:{}/orders", fleet.b.port);
    let send = async |key: usize| {
        let reply = soon("the server replies", client.request(post(&url).key(key.to_string()).into())).await;
        assert_eq!(Reply::read(reply.unwrap().map(Body::new)).await.verdict(), "201");
    };
    let burst = async |keys: Range<usize>| {
        stream::iter(keys).for_each_concurrent(16, &send).await;
        fleet.b.peak_memory_kb()
    };
    let (before, after) = (burst(0..WARM_UP).await, burst(WARM_UP..WARM_UP + KEYS).await);
    // Less than the 32 bytes of a key's digest.
    assert!(after.saturating_sub(before) * 1024 < 24 * KEYS, "the server grew from {before} to {after} kB");
    let keyspace = fleet.redis.info("db0").await;
    let counts: Vec<usize> = keyspace.split([',', '=']).filter_map(|word| word.parse().ok()).collect();
    let (keys, expiring) = (counts[0], counts[1]);
    assert!(expiring >= WARM_UP + KEYS && keys < WARM_UP + KEYS + 10, "{keyspace}");
}

#[tokio::test]
async fn a_new_key_takes_two_round_trips_and_a_replay_one() {
    let redis = Redis::start().await;
    let locker = dlock_core::Locker::builder(redis.url()).lease(600 * SECOND).connect().await.unwrap();
    let app = App::new(idempotent(&locker), scripted);
    app.send(order().key("warm-up")).await;
    let mut marker = redis.connect().await.unwrap();
    let mut monitor = TcpStream::connect(("127.0.0.1", redis.port)).await.unwrap();
    monitor.write_all(b"MONITOR\r\n").await.unwrap();
    let mut lines = BufReader::new(monitor).lines();
    let mut next = async || soon("Redis reports", lines.next_line()).await.unwrap().unwrap();
    assert_eq!(next().await, "+OK");
    for (verdict, trips) in [("201", 2), ("201 replayed", 1)] {
        assert_eq!(app.verdict(order()).await, verdict);
        redis::cmd("ECHO").arg("end").exec_async(&mut marker).await.unwrap();
        let mut commands = Vec::new();
        loop {
            match next().await {
                line if line.contains(r#""ECHO""#) => break,
                // A script's own calls, and the connection's heartbeat.
                line if [" lua]", r#""PING""#, r#""INFO""#, r"\xffserver"]
                    .iter()
                    .any(|sign| line.contains(sign)) => {}
                line => commands.push(line),
            }
        }
        assert_eq!(commands.len(), trips, "{commands:#?}");
    }
}
