//! Replies that are still being made after the handler has returned.

use std::{convert::Infallible, io};

use axum::{
    body::Body,
    response::{IntoResponse, Response},
};
use bytes::Bytes;
use dlock_core::Locker;
use dlock_tower::{Key, LockLayer};
use futures_util::{StreamExt, stream};
use http::{HeaderMap, Request};
use http_body_util::BodyExt;
use tokio::time::{Instant, sleep};

use super::support::*;

/// Three chunks a second apart, and then what the path says.
async fn streamed(request: Request<Body>) -> Response {
    let slowly = |chunk| async move {
        sleep(SECOND).await;
        Ok::<_, io::Error>(chunk)
    };
    let chunks = stream::iter(["a", "b", "c"]).then(slowly);
    let body = match request.uri().path() {
        "/silent" => Body::from_stream(chunks.chain(stream::pending())),
        "/endless" => Body::from_stream(stream::repeat("a").then(slowly)),
        "/broken" => Body::from_stream(chunks.chain(stream::iter([Err(io::Error::other("broke"))]))),
        "/sized" => return ([("content-length", "3")], Body::from_stream(chunks)).into_response(),
        "/trailers" => {
            let trailers = HeaderMap::from_iter([("grpc-status".parse().unwrap(), 0.into())]);
            Body::new(Body::from_stream(chunks).with_trailers(async { Some(Ok(trailers)) }))
        }
        _ => Body::from_stream(chunks),
    };
    body.into_response()
}

fn locked(locker: &Locker) -> App {
    App::new(LockLayer::new(locker, Key::fixed("a")), streamed)
}

async fn chunk(body: &mut Body) -> Bytes {
    body.frame().await.unwrap().unwrap().into_data().unwrap()
}

async fn start(app: &App, uri: &str) -> Body {
    let mut body = app.call(post(uri)).await.unwrap().into_body();
    assert_eq!(chunk(&mut body).await, "a");
    body
}

#[tokio::test(start_paused = true)]
async fn a_lock_covers_a_stream_and_is_free_before_its_end_shows() {
    let locker = Locker::memory();
    for (uri, frames_before_last) in [("/", 2), ("/sized", 1), ("/trailers", 2), ("/broken", 2)] {
        let mut body = start(&locked(&locker), uri).await;
        for _ in 0..frames_before_last {
            chunk(&mut body).await;
        }
        assert!(is_held(&locker, "a").await, "{uri}");
        body.frame().await;
        assert!(!is_held(&locker, "a").await, "{uri}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_stream_is_cut_when_its_lock_is_lost() {
    let locker = Locker::builder("memory://").max_hold(5 * SECOND).connect().await.unwrap();
    let started = Instant::now();
    let body = start(&locked(&locker), "/silent").await;
    let error = dlock_tests::soon("the stream is cut", body.collect()).await.unwrap_err();
    assert!(error.to_string().contains("was lost"), "{error}");
    assert_eq!(started.elapsed().as_secs(), 5);
}

#[tokio::test(start_paused = true)]
async fn a_stream_whose_client_left_ends_under_the_lock_or_is_cut() {
    for (uri, seconds, left_to_run_out) in [("/", 3, false), ("/silent", 11, true)] {
        let (locker, started) = (Locker::memory(), Instant::now());
        drop(start(&locked(&locker), uri).await);
        sleep(SECOND).await;
        assert!(is_held(&locker, "a").await);
        locker.shutdown().await;
        assert_eq!((started.elapsed().as_secs(), is_held(&locker, "a").await), (seconds, left_to_run_out));
        sleep(10 * SECOND).await;
        assert!(!is_held(&locker, "a").await);
    }
}

#[tokio::test]
async fn shutdown_ends_a_stream_that_is_always_ready() {
    let locker = Locker::memory();
    let layer = LockLayer::new(&locker, Key::fixed("a")).drain_timeout(MOMENT);
    let app = App::new(layer, async |_| Body::from_stream(stream::repeat(Ok::<_, Infallible>(""))));
    drop(app.call(post("/")).await);
    dlock_tests::soon("shutdown returns", locker.shutdown()).await;
}

#[tokio::test(start_paused = true)]
async fn the_duplicates_window_starts_when_the_stream_ends() {
    let app = App::new(LockLayer::duplicates(Locker::memory(), user()), streamed);
    app.send(post("/")).await;
    sleep(4 * SECOND).await;
    assert_eq!(app.verdict(post("/")).await, "409 duplicate");
}

#[tokio::test(start_paused = true)]
async fn a_stream_is_passed_on_as_it_is_made_and_then_replayed() {
    let (app, started) = (App::new(idempotent(&Locker::memory()), streamed), Instant::now());
    let body = start(&app, "/trailers").await;
    assert_eq!(started.elapsed().as_secs(), 1);
    assert_eq!(app.verdict(post("/trailers")).await, "409 in-progress");
    let trailers = body.collect().await.unwrap().trailers().cloned();
    let replay = app.send(post("/trailers")).await;
    assert_eq!(trailers.as_ref().unwrap()["grpc-status"], "0");
    assert_eq!(
        (&*replay.verdict(), &replay.body[..], replay.trailers),
        ("200 replayed", &b"abc"[..], trailers)
    );
}

#[tokio::test(start_paused = true)]
async fn what_a_retry_gets_after_a_hang_up_in_mid_stream() {
    for (uri, retry) in [
        ("/", "200 replayed"),
        ("/sized", "200 replayed"),
        ("/silent", "410 not-replayable"),
        ("/endless", "410 not-replayable"),
        ("/broken", "500 outcome-unknown"),
    ] {
        let locker = Locker::memory();
        let app = App::new(idempotent(&locker), streamed);
        drop(start(&app, uri).await);
        locker.shutdown().await;
        let reply = app.send(post(uri)).await;
        assert_eq!((&*reply.verdict(), app.runs()), (retry, 1), "{uri}");
        assert!(reply.status != 200 || reply.body == "abc");
    }
}

#[tokio::test]
async fn a_reply_one_byte_past_the_limit_arrives_whole_and_is_not_kept() {
    for (length, retry) in [(1 << 20, "201 replayed"), ((1 << 20) + 1, "410 not-replayable")] {
        let (app, call) =
            (App::new(idempotent(&Locker::memory()), scripted), post("/").body(vec![7; length]));
        assert_eq!(app.send(call.clone()).await.body, vec![7; length]);
        assert_eq!((&*app.verdict(call).await, app.runs()), (retry, 1));
    }
}

#[tokio::test(start_paused = true)]
async fn a_stream_past_the_limit_is_still_drained_and_judged_by_its_end() {
    for (uri, retry) in [("/", "410 not-replayable"), ("/broken", "500 outcome-unknown")] {
        let (locker, started) = (Locker::memory(), Instant::now());
        let app = App::new(idempotent(&locker).reply_limit(0), streamed);
        drop(start(&app, uri).await);
        locker.shutdown().await;
        assert_eq!((&*app.verdict(post(uri)).await, started.elapsed().as_secs()), (retry, 3));
    }
}

#[tokio::test(start_paused = true)]
async fn a_client_that_stops_reading_counts_as_gone() {
    for stops_while_waiting in [false, true] {
        let locker = Locker::memory();
        let app = App::new((idempotent(&locker), LockLayer::new(&locker, Key::fixed("a"))), streamed);
        let mut body = start(&app, "/").await;
        if stops_while_waiting {
            assert!(futures_util::poll!(body.frame()).is_pending());
        }
        sleep(29 * SECOND).await;
        assert!(is_held(&locker, "a").await);
        sleep(40 * SECOND).await;
        assert!(!is_held(&locker, "a").await);
        assert_eq!(app.send(post("/")).await.body, "abc");
        let error = body.collect().await.unwrap_err();
        assert!(error.to_string().contains("left unread"), "{error}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_client_that_waits_for_a_slow_stream_is_not_gone() {
    let app = App::new(idempotent(&Locker::memory()).body_timeout(MOMENT), streamed);
    assert_eq!(app.send(post("/")).await.body, "abc");
}
