use axum::{Router, routing};
use dlock_core::Locker;
use dlock_tower::{LockLayer, Scope};
use futures_util::future::join_all;
use tokio::time::sleep;

use super::support::*;

const REFUSED: &str = "409 duplicate";

fn app() -> App {
    App::new(LockLayer::duplicates(Locker::memory(), user()), scripted)
}

async fn assert_window_starts_now(app: &App) {
    sleep(5 * SECOND - 10 * MOMENT).await;
    assert_eq!(app.verdict(post("/")).await, REFUSED);
    sleep(20 * MOMENT).await;
    assert_eq!(app.verdict(post("/")).await, "201");
}

#[tokio::test(start_paused = true)]
async fn one_of_a_hundred_runs_and_the_window_follows_its_end() {
    let app = app();
    let verdicts = join_all((0..100).map(|_| app.verdict(post("/").set("x-seconds", "30")))).await;
    assert_eq!((verdicts.iter().filter(|verdict| *verdict == REFUSED).count(), app.runs()), (99, 1));
    assert_window_starts_now(&app).await;
}

#[tokio::test(start_paused = true)]
async fn the_window_follows_a_5xx_a_panic_and_a_hang_up() {
    let failed = app();
    assert_eq!(failed.verdict(post("/").set("x-seconds", "7").set("x-script", "500")).await, "500");
    assert_window_starts_now(&failed).await;

    let panicked = app();
    panicked.panics(post("/").set("x-seconds", "7")).await;
    assert_window_starts_now(&panicked).await;

    let left = app();
    left.hang_up(post("/").set("x-seconds", "7")).await;
    sleep(7 * SECOND).await;
    assert_window_starts_now(&left).await;
}

#[tokio::test(start_paused = true)]
async fn only_a_request_without_effect_may_be_repeated_at_once() {
    for (script, next) in
        [("422", "201"), ("nothing", "201"), ("408", REFUSED), ("error", REFUSED), ("303", REFUSED)]
    {
        let app = app();
        _ = app.call(post("/").set("x-script", script)).await;
        assert_eq!(app.verdict(post("/")).await, next, "{script}");
    }
}

#[tokio::test(start_paused = true)]
async fn any_difference_makes_another_request_and_safe_methods_pass() {
    let (app, first) = (app(), post("/a?x=1"));
    let others = [
        first.clone(),
        first.clone().set("x-user", "bob"),
        first.clone().method("PUT"),
        first.clone().body("more"),
        post("/a?x=2"),
        post("/b?x=1"),
        post("/a").body("x=1"),
    ];
    for expected in ["201", REFUSED] {
        for call in &others {
            assert_eq!(app.verdict(call.clone()).await, expected, "{:?}", call.0);
        }
        for method in ["GET", "HEAD", "OPTIONS"] {
            assert_eq!(app.verdict(first.clone().method(method).without("x-user")).await, "201");
        }
    }
}

#[tokio::test(start_paused = true)]
async fn nested_routers_and_ids_are_told_apart() {
    let layer = LockLayer::duplicates(Locker::memory(), Scope::everyone());
    let pay = Router::new().route("/pay/{id}", routing::post(async || ())).layer(layer);
    let app = Router::new().nest("/a", pay.clone()).nest("/b", pay);
    for (uri, verdict) in
        [("/a/pay/1", "200"), ("/b/pay/1", "200"), ("/a/pay/2", "200"), ("/a/pay/1", REFUSED)]
    {
        assert_eq!(ask(app.clone(), post(uri).without("x-user")).await.verdict(), verdict, "{uri}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_multipart_boundary_does_not_count() {
    let form = |kind: &str, boundary: &str, value: &str| {
        let part = format!("--{boundary}\r\nContent-Disposition: form-data; name=\"a\"\r\n\r\n{value}\r\n");
        post("/").set("content-type", kind).body(format!("{part}{part}--{boundary}--\r\n"))
    };
    let app = app();
    assert_eq!(app.verdict(form("multipart/form-data; boundary=one", "one", "1--one")).await, "201");
    for (kind, boundary) in [
        ("multipart/form-data; boundary=\"a b=/c\"", "a b=/c"),
        ("Multipart/Form-Data ;charset=utf-8;BOUNDARY=1 ", "1"),
    ] {
        assert_eq!(app.verdict(form(kind, boundary, "1--one")).await, REFUSED, "{kind}");
    }
    assert_eq!(app.verdict(form("multipart/form-data; boundary=two", "two", "1--two")).await, "201");
}

#[tokio::test(start_paused = true)]
async fn the_scope_is_required_and_never_stored() {
    let locker = Locker::memory();
    let app = App::new(LockLayer::duplicates(&locker, user()), scripted);
    assert_eq!(app.verdict(post("/").without("x-user")).await, "400 missing-scope");
    assert_eq!(app.verdict(post("/").set("x-user", " ")).await, "400 invalid-scope");
    assert_eq!(app.verdict(post("/").also("x-user", "bob")).await, "400 invalid-scope");
    assert_eq!(app.runs(), 0);
    app.send(post("/")).await;
    let locks = locker.list("").await.unwrap().locks;
    let digest = locks[0].key.strip_prefix("duplicate:").unwrap();
    assert!(digest.len() == 64 && digest.bytes().all(|byte| byte.is_ascii_hexdigit()), "{digest}");
}
