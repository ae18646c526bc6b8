//! Clients that leave, runners that die, and a store that fails.

use dlock_tests::proxy::{Network, Trap};

use super::*;

const RUNNING: &str = "409 in-progress";
const UNKNOWN: &str = "500 outcome-unknown";

#[tokio::test]
async fn a_hang_up_after_the_commit_is_replayed() {
    let fleet = Fleet::start(LONG_LEASE).await;
    let first = fleet.begin(order()).await;
    first.abort();
    first.await.unwrap_err();
    assert_eq!(fleet.a.verdict(order()).await, RUNNING);
    fleet.let_handlers_finish();
    assert_eq!(fleet.b.retry_past(RUNNING, order()).await.verdict(), "201 replayed");
    assert_eq!(fleet.runs(), 1);
}

#[tokio::test]
async fn after_a_crash_an_order_does_not_run_again_but_a_webhook_does() {
    let mut fleet = Fleet::start(SHORT_LEASE).await;
    let event = post("/webhook").body(r#"{"id":"evt_1"}"#);
    let _running = (fleet.begin(order()).await, fleet.begin(event.clone()).await);
    fleet.a.process.kill();
    assert_eq!((&*fleet.b.retry_past(RUNNING, order()).await.verdict(), fleet.runs()), (UNKNOWN, 2));
    assert_eq!((&*fleet.b.retry_past(RUNNING, event).await.verdict(), fleet.runs()), ("201", 3));

    let layer = idempotent(&dlock_core::Locker::connect(fleet.redis.url()).await.unwrap());
    assert_eq!(layer.complete(&["alice"], "k", http::Response::new("found")).await, Ok(true));
    assert_eq!(fleet.b.send(order()).await.body, "found");
}

#[tokio::test]
async fn a_panic_gets_a_definite_answer_without_waiting_for_the_lease() {
    let fleet = Fleet::start("1h").await;
    assert!(fleet.a.call(order().set("x-script", "panic")).await.is_none());
    assert_eq!((&*fleet.b.retry_past(RUNNING, order()).await.verdict(), fleet.runs()), (UNKNOWN, 1));
}

#[tokio::test]
async fn a_runner_frozen_past_its_lease_still_gives_the_retry_its_reply() {
    let fleet = Fleet::start(SHORT_LEASE).await;
    let first = fleet.begin(order()).await;
    fleet.a.process.freeze();
    assert_eq!(fleet.b.retry_past(RUNNING, order()).await.verdict(), UNKNOWN);
    fleet.let_handlers_finish();
    fleet.a.process.thaw();
    let first = finished(first).await;
    assert_replays(&fleet.b.send(order()).await, &first);
    assert_eq!((first.status, fleet.runs()), (201, 1));
}

/// A webhook, since its claim would be taken over if it lapsed.
#[tokio::test]
async fn a_handler_slower_than_the_lease_keeps_its_key() {
    let fleet = Fleet::start(SHORT_LEASE).await;
    let event = post("/webhook").body(r#"{"id":1}"#);
    let first = fleet.begin(event.clone()).await;
    for _ in 0..12 {
        sleep(SECOND / 2).await;
        assert_eq!(fleet.b.verdict(event.clone()).await, RUNNING);
    }
    fleet.let_handlers_finish();
    let first = finished(first).await;
    assert_replays(&fleet.b.send(event).await, &first);
}

#[tokio::test]
async fn a_late_runner_does_not_overwrite_the_result_of_a_takeover() {
    let fleet = Fleet::start(SHORT_LEASE).await;
    let event = post("/webhook").body(r#"{"id":1}"#);
    let late = fleet.begin(event.clone()).await;
    fleet.a.process.freeze();
    let takeover = fleet.b.retry_past(RUNNING, event.clone()).await;
    fleet.let_handlers_finish();
    fleet.a.process.thaw();
    assert_ne!(finished(late).await.body, takeover.body);
    assert_replays(&fleet.b.send(event).await, &takeover);
}

#[tokio::test]
async fn a_result_that_lands_before_a_delayed_takeover_stands() {
    let fleet = Fleet::start(SHORT_LEASE).await;
    let event = post("/webhook").body(r#"{"id":1}"#);
    let first = tokio::spawn(fleet.b.call(event.clone().set("x-script", "wait")));
    eventually("the handler starts", || async { fleet.runs() == 1 }).await;
    fleet.b.process.freeze();
    let layer = idempotent(&dlock_core::Locker::connect(fleet.redis.url()).await.unwrap());
    let layer = layer.webhook(dlock_tower::Key::json("id"));
    let lapsed = || async { layer.outcome(&["alice"], "1").await == Ok(Some(dlock_tower::Outcome::Unknown)) };
    eventually("the claim lapses", lapsed).await;

    fleet.proxy.set(Network::RequestsHeld);
    let (takeover, first) = tokio::join!(fleet.a.retry_past("503 unavailable", event), async {
        fleet.let_handlers_finish();
        fleet.b.process.thaw();
        let first = finished(first).await;
        fleet.proxy.set(Network::Healthy);
        first
    });
    assert_replays(&takeover, &first);
    assert_eq!(fleet.runs(), 1);
}

#[tokio::test]
async fn lost_replies_from_the_store_change_nothing() {
    let fleet = Fleet::start(LONG_LEASE).await;
    fleet.a.send(order().key("warm-up")).await;
    for (key, operation) in [("claim", "\r\nc\r\n"), ("done", "\r\nd\r\n")] {
        let (call, before) = (order().key(key), fleet.runs());
        fleet.proxy.trap(operation, Trap::LoseReply);
        let first = fleet.a.send(call.clone()).await;
        assert!(fleet.proxy.trap_has_sprung());
        assert_replays(&fleet.b.send(call).await, &first);
        assert_eq!((first.status, fleet.runs()), (201, before + 1));
    }
}

#[tokio::test]
async fn an_outage_runs_nothing_but_does_not_lose_a_finished_reply() {
    let fleet = Fleet::start(LONG_LEASE).await;
    let first = fleet.begin(order()).await;
    fleet.proxy.cut();
    fleet.let_handlers_finish();
    let refused = [order().key("new"), post("/checkout"), post("/lock").body(r#"{"order":{"id":1}}"#)];
    for reply in futures_util::future::join_all(refused.map(|call| fleet.a.send(call))).await {
        assert_eq!(reply.verdict(), "503 unavailable");
        assert!(reply.headers.contains_key("retry-after"));
    }
    let first = finished(first).await;
    assert_eq!((first.status, fleet.runs()), (201, 1));
    assert_eq!(fleet.b.verdict(order()).await, RUNNING);

    fleet.proxy.set(Network::Healthy);
    assert_replays(&fleet.b.retry_past(RUNNING, order()).await, &first);
    assert_eq!(fleet.a.retry_past("503 unavailable", order().key("new")).await.verdict(), "201");
}

#[tokio::test]
async fn an_endless_stream_does_not_hold_up_shutdown() {
    let mut fleet = Fleet::start(LONG_LEASE).await;
    drop(fleet.a.call(order().set("x-script", "endless")).await.unwrap());
    fleet.a.process.terminate();
    let child = &mut fleet.a.process.0;
    eventually("the server exits", || std::future::ready(child.try_wait().unwrap().is_some())).await;
    assert_eq!((&*fleet.b.verdict(order()).await, fleet.runs()), ("410 not-replayable", 1));
}
