//! Records that this build did not write.

use super::*;

const VERSION_1: &str = include_str!("sample-record.txt");
const VERSION_2: &str = include_str!("sample-record-2.txt");

/// A sample's Redis key and value.
fn sample(text: &str) -> (Vec<u8>, Vec<u8>) {
    let bytes = |section: &str| -> Vec<u8> {
        let words = section.lines().flat_map(|line| line.split('#').next().unwrap().split_whitespace());
        hex::decode(String::from_iter(words)).unwrap()
    };
    let (key, value) = text.split_once("# The value\n").unwrap();
    (bytes(key), bytes(value))
}

async fn store(fleet: &Fleet, key: &[u8], value: &[u8]) {
    let mut connection = fleet.redis.connect().await.unwrap();
    redis::cmd("SET").arg(key).arg(value).arg("EX").arg(600).exec_async(&mut connection).await.unwrap();
}

#[tokio::test]
async fn the_stored_samples_are_replayed() {
    let fleet = Fleet::start(LONG_LEASE).await;
    for (key, value) in [VERSION_1, VERSION_2].map(sample) {
        store(&fleet, &key, &value).await;
        let reply = fleet.b.send(order()).await;
        assert_eq!(
            (&*reply.verdict(), &reply.body[..], fleet.runs()),
            ("201 replayed", &br#"{"id":7}"#[..], 0)
        );
        assert_eq!(reply.headers["content-type"], "application/json");
        assert_eq!(reply.headers["location"], "/orders/7");
    }
    let locker = dlock_core::Locker::connect(fleet.redis.url()).await.unwrap();
    let origin = idempotent(&locker).list().await.unwrap().records.remove(0).origin.unwrap();
    assert_eq!([origin.key, origin.route, origin.runner.host.clone()], ["k", "POST /orders", "web-1"]);
}

#[tokio::test]
async fn a_corrupt_or_later_record_is_an_error_and_is_left_as_it_is() {
    let (fleet, (key, value)) = (Fleet::start(LONG_LEASE).await, sample(VERSION_1));
    let with = |at: usize, byte: u8| [&value[..at], &[byte], &value[at + 1..]].concat();
    let (later_envelope, later_reply) = (with(0, b'3'), with(34, 2));
    let cut = |length: usize| value[..length].to_vec();
    for damaged in [
        later_envelope,
        later_reply,
        with(0, b'2'),
        with(1, b'X'),
        with(1, b'R'),
        cut(0),
        cut(20),
        cut(34),
        cut(60),
    ] {
        store(&fleet, &key, &damaged).await;
        assert_eq!((&*fleet.b.verdict(order()).await, fleet.runs()), ("500 store", 0), "{damaged:?}");
        let mut connection = fleet.redis.connect().await.unwrap();
        let kept: Vec<u8> = redis::cmd("GET").arg(&key).query_async(&mut connection).await.unwrap();
        assert_eq!(kept, damaged);
    }
}

#[tokio::test]
async fn a_store_without_records_is_refused_at_construction() {
    let servers = [Redis::start().await, Redis::start().await, Redis::start().await];
    let url = format!("redlock://{}", dlock_tests::redis::hosts(servers.iter().map(|server| server.port)));
    let locker = dlock_core::Locker::connect(url).await.unwrap();
    let error = dlock_tower::IdempotencyLayer::new(locker, user()).unwrap_err();
    assert!(error.to_string().contains("separate Locker"), "{error}");
}
