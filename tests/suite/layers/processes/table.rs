//! What each state of a key answers, when nothing breaks.

use futures_util::future::join_all;
use http_body_util::BodyExt;

use super::*;

#[tokio::test]
async fn new_running_done_and_reused() {
    let fleet = Fleet::start(LONG_LEASE).await;
    let assert_changes_are_refused = async || {
        let other_uri = post("/orders?x").body(order().0.body());
        for changed in [order().body(r#"{"amount":11}"#), order().method("PUT"), other_uri] {
            assert_eq!(fleet.a.verdict(changed.clone()).await, "422 key-reused");
            assert_eq!(fleet.b.verdict(changed).await, "422 key-reused");
        }
    };
    let first = fleet.begin(order()).await;
    let running = fleet.b.send(order()).await;
    assert_eq!(running.verdict(), "409 in-progress");
    assert_eq!(running.headers["retry-after"], "1");
    assert_changes_are_refused().await;

    fleet.let_handlers_finish();
    let first = finished(first).await;
    assert_eq!(first.verdict(), "201");
    assert_replays(&fleet.b.send(order().key("\"k\"")).await, &first);
    assert_changes_are_refused().await;
    assert_eq!(fleet.runs(), 1);
}

#[tokio::test]
async fn a_hundred_at_once_on_two_instances_run_once() {
    let fleet = Fleet::start(LONG_LEASE).await;
    let cases = [
        ("/orders", &["201 replayed", "409 in-progress"][..]),
        ("/waiting", &["201 replayed"]),
        ("/checkout", &["409 duplicate"]),
    ];
    for (round, (uri, others)) in cases.into_iter().enumerate() {
        let servers = [&fleet.a, &fleet.b].into_iter().cycle().take(100);
        let mut verdicts = join_all(servers.map(|server| server.verdict(post(uri).key(uri)))).await;
        verdicts.retain(|verdict| !others.contains(&verdict.as_str()));
        assert_eq!((verdicts, fleet.runs()), (vec!["201".into()], round + 1), "{uri}");
    }
}

#[tokio::test]
async fn errors_are_replayed_unless_nothing_happened() {
    let fleet = Fleet::start(LONG_LEASE).await;
    for script in ["400", "500"] {
        let first = fleet.a.send(order().key(script).set("x-script", script)).await;
        assert_replays(&fleet.b.send(order().key(script)).await, &first);
    }
    for script in ["401", "403", "429", "nothing"] {
        fleet.a.send(order().key(script).set("x-script", script)).await;
        assert_eq!(fleet.b.verdict(order().key(script)).await, "201");
    }
}

#[tokio::test]
async fn keyless_requests_and_other_callers_share_no_record() {
    let fleet = Fleet::start(LONG_LEASE).await;
    for server in [&fleet.a, &fleet.b] {
        assert_eq!(server.verdict(order().without("idempotency-key")).await, "400 missing-key");
        assert_eq!(server.verdict(post("/optional").without("idempotency-key")).await, "201");
    }
    for (scope, key) in [("a:b", "c"), ("a", "b:c"), ("a", ":bc"), ("a:", "bc"), ("a%3Ab", "c"), ("c", "a:b")]
    {
        let call = order().set("x-user", scope).key(key);
        let first = fleet.a.send(call.clone()).await;
        assert_eq!(first.verdict(), "201");
        assert_replays(&fleet.b.send(call).await, &first);
    }
    assert_eq!(fleet.redis.keys().await.iter().filter(|key| key.contains("record:")).count(), 6);
}

#[tokio::test]
async fn headers_and_trailers_come_back_byte_for_byte_but_cookies_do_not() {
    let fleet = Fleet::start(LONG_LEASE).await;
    let first = fleet.a.send(order().set("x-script", "headers")).await;
    let retry = fleet.b.send(order()).await;
    assert_replays(&retry, &first);
    let notes: Vec<_> = retry.headers.get_all("x-note").iter().map(|value| value.as_bytes()).collect();
    assert_eq!(notes, [&b"a, b"[..], b"a, b", b"caf\xe9", b""]);
    assert!(first.headers.contains_key("set-cookie") && !retry.headers.contains_key("set-cookie"));

    let first = fleet.a.send(order().key("t").set("x-script", "trailers")).await;
    let retry = fleet.b.send(order().key("t")).await;
    assert_replays(&retry, &first);
    assert!(first.trailers.as_ref().unwrap().contains_key("x-note"));
    assert_eq!(retry.trailers, first.trailers);
}

#[tokio::test]
async fn a_reply_of_100_mb_arrives_whole_in_bounded_memory_and_does_not_run_again() {
    let fleet = Fleet::start(LONG_LEASE).await;
    fleet.a.send(order().key("warm-up")).await;
    let before = fleet.a.peak_memory_kb();
    let mut body = fleet.a.call(order().set("x-script", "100 MB")).await.unwrap().into_body();
    let mut length = 0;
    while let Some(frame) = body.frame().await {
        let data = frame.unwrap().into_data().unwrap();
        assert_eq!(data[0], (length / 50_000) as u8);
        length += data.len();
    }
    assert_eq!(length, 100_000_000);
    let growth = fleet.a.peak_memory_kb() - before;
    assert!(growth < 10_000, "the server grew by {growth} kB");
    assert_eq!((&*fleet.b.verdict(order()).await, fleet.runs()), ("410 not-replayable", 2));
}
