use std::time::Duration;

use axum::{Router, routing};
use dlock_core::Locker;
use dlock_tower::{HeldLock, Key, LockLayer};
use futures_util::future::join_all;
use tokio::time::{Instant, sleep};
use tower::{Layer, layer::layer_fn, limit::ConcurrencyLimitLayer};

use super::support::*;

fn locked(locker: &Locker) -> LockLayer {
    LockLayer::new(locker, Key::header("x-user"))
}

/// How many seconds `count` requests of one second each take together.
async fn seconds_for(app: &App, count: usize) -> u64 {
    let started = Instant::now();
    let verdicts = join_all((0..count).map(|_| app.verdict(post("/").set("x-seconds", "1")))).await;
    assert_eq!(verdicts, vec!["201"; count]);
    started.elapsed().as_secs()
}

#[tokio::test(start_paused = true)]
async fn as_many_run_at_once_as_the_shape_allows() {
    let locker = Locker::memory();
    assert_eq!(seconds_for(&App::new(locked(&locker), scripted), 4).await, 4);
    assert_eq!(seconds_for(&App::new(locked(&locker).permits(2), scripted), 4).await, 2);
    assert_eq!(seconds_for(&App::new(locked(&locker).shared(), scripted), 4).await, 1);
}

#[tokio::test(start_paused = true)]
async fn a_writer_keeps_out_readers_and_writers_but_not_other_keys() {
    let locker = Locker::memory();
    let _writer = locker.lock("alice").await.unwrap();
    for (layer, seconds) in [(locked(&locker), 5), (locked(&locker).shared().wait(Duration::ZERO), 0)] {
        let (app, started) = (App::new(layer, scripted), Instant::now());
        let busy = app.send(post("/")).await;
        assert_eq!((&*busy.verdict(), started.elapsed().as_secs(), app.runs()), ("409 busy", seconds, 0));
        assert_eq!(busy.headers["retry-after"], "1");
        assert_eq!(app.verdict(post("/").set("x-user", "bob")).await, "201");
    }
}

#[tokio::test(start_paused = true)]
async fn the_lock_is_free_before_a_whole_reply_is_returned() {
    let locker = Locker::memory();
    let app = App::new(locked(&locker), scripted);
    for body in ["", "text"] {
        let unread = app.call(post("/").body(body)).await.unwrap();
        assert!(!is_held(&locker, "alice").await);
        assert_eq!(Reply::read(unread).await.body, body);
    }
}

#[tokio::test(start_paused = true)]
async fn a_handler_outlives_its_client_and_its_lease_and_shutdown_waits_for_it() {
    let locker = Locker::memory();
    let (app, started) = (App::new(locked(&locker), scripted), Instant::now());
    app.hang_up(post("/").set("x-seconds", "30")).await;
    sleep(29 * SECOND).await;
    assert!(is_held(&locker, "alice").await);
    locker.shutdown().await;
    assert_eq!(started.elapsed().as_secs(), 30);
    assert!(!is_held(&locker, "alice").await);
}

#[tokio::test(start_paused = true)]
async fn a_client_that_leaves_the_queue_is_not_run() {
    let locker = Locker::memory();
    let app = App::new(locked(&locker), scripted);
    let holder = locker.lock("alice").await.unwrap();
    app.hang_up(post("/")).await;
    drop(holder);
    locker.shutdown().await;
    assert_eq!((app.runs(), is_held(&locker, "alice").await), (0, false));
}

#[tokio::test(start_paused = true)]
async fn a_lost_lock_stops_the_handler_and_is_left_to_run_out() {
    let locker = Locker::builder("memory://").max_hold(SECOND).connect().await.unwrap();
    let (app, started) = (App::new(locked(&locker), scripted), Instant::now());
    assert_eq!(app.verdict(post("/").set("x-seconds", "30")).await, "500 lost");
    assert_eq!(started.elapsed().as_secs(), 1);
    sleep(SECOND).await;
    assert!(is_held(&locker, "alice").await);
}

#[tokio::test(start_paused = true)]
async fn work_that_was_cut_short_keeps_the_lock_for_its_lease() {
    let locker = Locker::memory();
    let app = App::new(locked(&locker), scripted);
    for (script, kept) in [("error", true), ("408", true), ("504", true), ("500", false), ("422", false)] {
        let answer = app.call(post("/").set("x-script", script)).await;
        assert_eq!(
            answer.err().map(|error| error.to_string()),
            (script == "error").then(|| "as scripted".into())
        );
        sleep(SECOND).await;
        assert_eq!(is_held(&locker, "alice").await, kept, "{script}");
        sleep(10 * SECOND).await;
        assert!(!is_held(&locker, "alice").await, "{script}");
    }
    app.panics(post("/")).await;
    assert!(!is_held(&locker, "alice").await);
}

#[tokio::test]
async fn handlers_get_rising_tokens_and_none_without_the_layer() {
    let handler = routing::post(async |lock: HeldLock| lock.token().to_string());
    let app =
        Router::new().route("/bare", handler.clone()).route("/", handler.layer(locked(&Locker::memory())));
    let token =
        async || str::from_utf8(&ask(app.clone(), post("/")).await.body).unwrap().parse::<u64>().unwrap();
    assert!(token().await < token().await);
    assert_eq!(ask(app.clone(), post("/bare")).await.verdict(), "500 config");
}

#[tokio::test]
async fn a_handler_that_asks_for_its_own_lock_is_told_at_once() {
    let locker = Locker::memory();
    let app = App::new(locked(&locker), move |_| {
        let again = locker.lock("alice");
        async { again.await.map(drop) }
    });
    assert_eq!(app.verdict(post("/")).await, "500 reentrant");
}

/// `ConcurrencyLimit` panics if a clone is called in place of the service that was ready.
#[tokio::test]
async fn the_service_that_was_polled_is_the_one_called() {
    let locker = Locker::memory();
    let limit = ConcurrencyLimitLayer::new(1);
    let lock = App::new(layer_fn(|inner| locked(&locker).layer(limit.layer(inner))), scripted);
    let once = App::new(layer_fn(|inner| idempotent(&locker).layer(limit.layer(inner))), scripted);
    for app in [lock, once] {
        assert_eq!(app.verdict(post("/")).await, "201");
    }
}
