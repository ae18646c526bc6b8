use dlock_core::{
    LockError, Locker,
    backend::{Backend, MemoryBackend},
    records::Records,
};
use dlock_tower::{IdempotencyLayer, Key, Outcome, Scope};
use http::{Response, StatusCode};
use tokio::time::sleep;

use super::support::*;

#[tokio::test(start_paused = true)]
async fn a_panic_or_an_error_leaves_the_outcome_unknown_until_it_is_settled() {
    let layer = idempotent(&Locker::memory()).reply_limit(8);
    let app = App::new(layer.clone(), scripted);
    app.panics(post("/").key("a")).await;
    app.call(post("/").key("b").set("x-script", "error")).await.unwrap_err();
    sleep(MOMENT).await;
    for key in ["a", "b"] {
        assert_eq!(app.verdict(post("/").key(key)).await, "500 outcome-unknown");
        assert_eq!(app.verdict(post("/").key(key).body("other")).await, "422 key-reused");
        assert_eq!(layer.outcome(&["alice"], key).await, Ok(Some(Outcome::Unknown)));
        assert_eq!(layer.free(&["bob"], key).await, Ok(false));
    }
    assert_eq!(app.runs(), 2);

    assert_eq!(layer.free(&["alice"], "a").await, Ok(true));
    assert_eq!(app.verdict(post("/").key("a")).await, "201");

    let too_long = layer.complete(&["alice"], "b", Response::new("past the limit")).await;
    assert!(matches!(too_long, Err(LockError::Config(_))));
    assert_eq!(layer.complete(&["alice"], "b", Response::new("by hand")).await, Ok(true));
    let replay = app.send(post("/").key("b")).await;
    assert_eq!((&*replay.verdict(), &replay.body[..]), ("200 replayed", &b"by hand"[..]));
}

#[tokio::test(start_paused = true)]
async fn a_running_or_finished_key_cannot_be_settled() {
    let scope = Scope::from(Key::fixed("shop").and(Key::header("x-user")));
    let layer = IdempotencyLayer::new(Locker::memory(), scope).unwrap();
    let (app, scope) = (App::new(layer.clone(), scripted), &["shop", "alice"]);
    assert_eq!(layer.outcome(scope, "k").await, Ok(None));
    app.hang_up(post("/").set("x-seconds", "1")).await;
    for outcome in [Outcome::Running, Outcome::Done { status: StatusCode::CREATED, replayable: true }] {
        assert_eq!(layer.free(scope, "k").await, Ok(false));
        assert_eq!(layer.complete(scope, "k", Response::new("")).await, Ok(false));
        assert_eq!(layer.outcome(scope, "k").await, Ok(Some(outcome)));
        sleep(2 * SECOND).await;
    }
}

#[tokio::test]
async fn records_can_live_in_a_store_of_ones_own() {
    let store = MemoryBackend::default().records().unwrap();
    for verdict in ["201", "201 replayed"] {
        let records = Records::with_store(&Locker::memory(), store.clone());
        let app = App::new(IdempotencyLayer::from_records(records, user()), scripted);
        assert_eq!(app.verdict(post("/")).await, verdict);
    }
}

#[tokio::test(start_paused = true)]
async fn an_event_is_kept_and_settled_apart_from_a_callers_key() {
    let locker = Locker::memory();
    let events = IdempotencyLayer::new(&locker, Key::fixed("alice")).unwrap().webhook(Key::fixed("k"));
    let (orders, webhook) = (App::new(idempotent(&locker), scripted), App::new(events.clone(), scripted));
    assert_eq!(orders.verdict(post("/")).await, "201");
    assert_eq!(events.outcome(&["alice"], "k").await, Ok(None));
    webhook.panics(post("/")).await;
    sleep(MOMENT).await;
    assert_eq!(events.free(&["alice"], "k").await, Ok(true));
    webhook.panics(post("/")).await;
    sleep(MOMENT).await;
    assert_eq!(events.complete(&["alice"], "k", Response::new("")).await, Ok(true));
    assert_eq!(webhook.verdict(post("/")).await, "200 replayed");
    assert_eq!(orders.verdict(post("/")).await, "201 replayed");
}
