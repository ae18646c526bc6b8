use axum::{Router, routing};
use dlock_core::Locker;
use dlock_tower::{IdempotencyKey, IdempotencyLayer, Key, LockLayer};
use tokio::time::sleep;
use tower::{Layer, layer::layer_fn, timeout::TimeoutLayer};

use super::support::*;

fn app() -> App {
    App::new(idempotent(&Locker::memory()), scripted)
}

#[tokio::test(start_paused = true)]
async fn a_key_runs_once_until_its_record_expires() {
    let app = app();
    let call = post("/").body("order");
    app.hang_up(call.clone().set("x-seconds", "60")).await;
    sleep(59 * SECOND).await;
    assert_eq!(app.verdict(call.clone()).await, "409 in-progress");
    sleep(24 * 3600 * SECOND).await;
    let retry = app.send(call.clone().key("\"k\"")).await;
    assert_eq!((&*retry.verdict(), &retry.body[..], app.runs()), ("201 replayed", &b"order"[..], 1));
    sleep(2 * SECOND).await;
    assert_eq!(app.verdict(call).await, "201");
}

#[tokio::test(start_paused = true)]
async fn which_replies_are_kept() {
    for (script, retry) in [
        ("303", "303 replayed"),
        ("400", "400 replayed"),
        ("408", "408 replayed"),
        ("500", "500 replayed"),
        ("503", "503 replayed"),
        ("401", "201"),
        ("403", "201"),
        ("429", "201"),
        ("nothing", "201"),
    ] {
        let app = app();
        let _unread = app.call(post("/").set("x-script", script).body("text")).await;
        assert_eq!(app.verdict(post("/").body("text")).await, retry, "{script}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_waiting_retry_is_replayed_runs_in_place_of_a_refusal_or_gives_up() {
    for (seconds, script, retry) in
        [("3", "201", "201 replayed"), ("3", "401", "201"), ("9", "201", "409 in-progress")]
    {
        let app = App::new(idempotent(&Locker::memory()).wait(5 * SECOND), scripted);
        app.hang_up(post("/").set("x-seconds", seconds).set("x-script", script)).await;
        assert_eq!(app.verdict(post("/")).await, retry);
    }
}

#[tokio::test]
async fn hop_by_hop_headers_and_cookies_reach_only_the_first_caller() {
    let headers = [
        ("connection", "close, X-Hop"),
        ("x-hop", "1"),
        ("keep-alive", "timeout=5"),
        ("set-cookie", "a=b"),
        ("location", "/orders/1"),
    ];
    let app = App::new(idempotent(&Locker::memory()), move |_| async move { headers });
    assert_eq!(app.send(post("/")).await.headers.len(), 5);
    let replay = app.send(post("/")).await;
    assert_eq!(
        replay.headers.keys().collect::<Vec<_>>(),
        ["location", "idempotent-replayed", "x-should-retry"]
    );
}

#[tokio::test]
async fn a_fingerprint_of_ones_own_replaces_the_query_and_the_body() {
    let layer = idempotent(&Locker::memory()).fingerprint(|_, body| body.to_ascii_lowercase());
    let app = App::new(layer, scripted);
    assert_eq!(app.verdict(post("/?try=1").body("pay")).await, "201");
    assert_eq!(app.verdict(post("/?try=2").body("PAY")).await, "201 replayed");
    assert_eq!(app.verdict(post("/").body("refund")).await, "422 key-reused");
    assert_eq!(app.verdict(post("/other").body("pay")).await, "422 key-reused");
}

#[tokio::test]
async fn only_a_missing_key_is_optional_and_safe_methods_need_none() {
    let layer = idempotent(&Locker::memory());
    let (required, optional) = (App::new(layer.clone(), scripted), App::new(layer.optional(), scripted));
    let keyless = post("/").without("idempotency-key").without("x-user");
    assert_eq!(required.verdict(keyless.clone().method("GET")).await, "201");
    assert_eq!(optional.verdict(keyless).await, "201");
    assert_eq!(optional.verdict(post("/").key("")).await, "400 invalid-key");
    assert_eq!(optional.verdict(post("/").without("x-user")).await, "400 missing-scope");
}

#[tokio::test]
async fn the_key_for_a_provider_differs_between_callers() {
    let handler = routing::post(async |key: IdempotencyKey| format!("{key} {}", key.scoped()));
    let app = Router::new().route("/", handler).route_layer(idempotent(&Locker::memory()));
    let alice = ask(app.clone(), post("/")).await.body;
    let bob = ask(app, post("/").set("x-user", "bob")).await.body;
    assert!(alice.starts_with(b"k ") && bob.starts_with(b"k ") && alice.len() == 66);
    assert_ne!(alice, bob);
}

#[tokio::test(start_paused = true)]
async fn a_busy_lock_inside_is_not_remembered() {
    let locker = Locker::memory();
    let lock = LockLayer::new(&locker, Key::fixed("stock"));
    let app = App::new(layer_fn(|inner| idempotent(&locker).layer(lock.layer(inner))), scripted);
    let holder = locker.lock("stock").await.unwrap();
    assert_eq!(app.verdict(post("/")).await, "409 busy");
    drop(holder);
    assert_eq!(app.verdict(post("/")).await, "201");
}

#[tokio::test(start_paused = true)]
async fn a_webhook_runs_again_only_after_a_failure() {
    let layer = IdempotencyLayer::new(Locker::memory(), Key::fixed("bank")).unwrap().webhook(Key::json("id"));
    let app = App::new(layer, scripted);
    let delivery = |attempt: u8| {
        post("/").without("idempotency-key").body(format!(r#"{{"id": "evt_1", "attempt": {attempt}}}"#))
    };
    assert_eq!(app.verdict(delivery(1).set("x-script", "500")).await, "500");
    app.panics(delivery(2)).await;
    sleep(MOMENT).await;
    assert_eq!(app.verdict(delivery(3)).await, "201");
    assert_eq!((&*app.verdict(delivery(4)).await, app.runs()), ("201 replayed", 3));
}

#[tokio::test(start_paused = true)]
async fn a_full_store_refuses_new_keys_and_expired_records_make_room() {
    let locker = Locker::connect("memory://?record_bytes=100000").await.unwrap();
    let app = App::new(idempotent(&locker).retention(60 * SECOND).unwrap(), scripted);
    let mut admitted = Vec::new();
    for round in 0..20 {
        let before = app.runs();
        for index in 0..500 {
            let verdict = app.verdict(post("/").key(format!("{round}-{index}"))).await;
            assert!(verdict == "201" || verdict == "503 overloaded", "{verdict}");
        }
        admitted.push(app.runs() - before);
        assert_eq!(app.verdict(post("/").key(format!("{round}-0"))).await, "201 replayed");
        sleep(61 * SECOND).await;
    }
    assert!((100..500).contains(&admitted[0]) && admitted == [admitted[0]; 20], "{admitted:?}");
}

#[tokio::test(start_paused = true)]
async fn a_timeout_outside_lets_the_reply_be_stored_and_one_inside_never_allows_a_second_run() {
    let (timeout, locker) = (TimeoutLayer::new(SECOND), Locker::memory());
    let outside = App::new(layer_fn(|inner| timeout.layer(idempotent(&locker).layer(inner))), scripted);
    let inside = App::new(layer_fn(|inner| idempotent(&locker).layer(timeout.layer(inner))), scripted);
    for (app, retry) in [(outside, "201 replayed"), (inside, "500 outcome-unknown")] {
        app.call(post("/").key(retry).set("x-seconds", "2")).await.unwrap_err();
        sleep(2 * SECOND).await;
        assert_eq!((&*app.verdict(post("/").key(retry)).await, app.runs()), (retry, 1));
    }
}
