//! A rolling deploy: what dlock 0.1.0 stored, and a server of that release beside one of this build.

use dlock_core::records::{Progress, Records};
use futures_util::future::join_all;

use super::*;

const AS_SENT: &str = r#"{ "sku": "tea", "quantity": 2.0 }"#;
const RESPELLED: &str = r#"{"quantity":2,"sku":"tea"}"#;

fn json(uri: &str, body: &str) -> Call {
    post(uri).set("content-type", "application/json").body(body)
}

async fn with_samples() -> Fleet {
    let fleet = Fleet::start(LONG_LEASE).await;
    let mut connection = fleet.redis.connect().await.unwrap();
    for line in include_str!("written-by-0.1.0.txt").lines().filter(|line| !line.starts_with('#')) {
        let [key, seconds, value] = Vec::from_iter(line.split(' ')).try_into().unwrap();
        let mut set = redis::cmd("SET");
        set.arg(hex::decode(key).unwrap()).arg(hex::decode(value).unwrap()).arg("EX").arg(seconds);
        set.exec_async(&mut connection).await.unwrap();
    }
    fleet
}

#[tokio::test]
async fn what_the_release_stored_stops_the_same_retry() {
    let fleet = with_samples().await;
    for (call, verdict) in [
        (json("/orders?b=1&a=2", AS_SENT), "201 replayed"),
        (json("/orders?b=1&a=2", "{}"), "422 key-reused"),
        (json("/orders", AS_SENT).key("crashed"), "500 outcome-unknown"),
        (json("/by-body", AS_SENT), "201 replayed"),
        (json("/webhook", r#"{"id":"evt_1"}"#), "201 replayed"),
        (json("/checkout", AS_SENT), "409 duplicate"),
        (json("/lock-body", AS_SENT), "409 busy"),
    ] {
        assert_eq!(fleet.b.verdict(call.clone()).await, verdict, "{}", call.0.uri());
    }
    assert_eq!(fleet.runs(), 0);
}

#[tokio::test]
async fn a_key_that_the_release_left_unknown_is_listed_and_settled() {
    let fleet = with_samples().await;
    let locker = dlock_core::Locker::connect(fleet.redis.url()).await.unwrap();
    let page = Records::new(&locker).unwrap().list().only(Progress::Unknown).await.unwrap();
    let [stuck] = &page.records[..] else { panic!("{page:?}") };
    assert_eq!(stuck.origin, None);
    assert_eq!(idempotent(&locker).free_by_id(stuck.id).await, Ok(true));
    assert_eq!(fleet.b.verdict(json("/orders", AS_SENT).key("crashed")).await, "201");
}

#[tokio::test]
#[ignore = "tests/beside-release.sh builds the release and runs this"]
async fn beside_the_release_a_split_double_click_runs_once() {
    let program = std::env::var("DLOCK_TEST_RELEASE").unwrap() + "/layer-server";
    let fleet = Fleet::start(LONG_LEASE).await;
    let (old, new) =
        (Server::start_program(&program, fleet.redis.port, &fleet.folder, LONG_LEASE).await, &fleet.b);
    let mut clicks = 0;
    for (uri, body) in
        [("/orders", AS_SENT), ("/orders", RESPELLED), ("/checkout", AS_SENT), ("/checkout", RESPELLED)]
    {
        for round in 0..20 {
            clicks += 1;
            let click = json(uri, body).set("x-user", clicks.to_string());
            let servers = if round % 2 == 0 { [&old, new] } else { [new, &old] };
            let verdicts = match round {
                0 | 1 => vec![servers[0].verdict(click.clone()).await, servers[1].verdict(click).await],
                _ => join_all(servers.map(|server| server.verdict(click.clone()))).await,
            };
            assert_eq!(fleet.runs(), clicks, "{uri} {body}: {verdicts:?}");
        }
    }
}
