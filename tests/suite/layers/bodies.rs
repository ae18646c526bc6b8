//! Request bodies, through each of the three layers.

use std::{convert::Infallible, io};

use axum::body::Body;
use bytes::Bytes;
use dlock_core::Locker;
use dlock_tower::{Key, LockLayer};
use futures_util::{StreamExt, stream};
use http::{HeaderMap, Request, Response};
use http_body::Frame;
use http_body_util::{Full, StreamBody};
use tokio::time::{Instant, sleep};
use tower::{Layer, ServiceExt, service_fn};

use super::support::*;

fn apps(locker: &Locker) -> [App; 3] {
    [
        App::new(LockLayer::new(locker, Key::header("x-user")), scripted),
        App::new(LockLayer::duplicates(locker, user()), scripted),
        App::new(idempotent(locker), scripted),
    ]
}

fn stalled() -> Body {
    Body::from_stream(stream::iter([Ok::<_, Infallible>("part")]).chain(stream::pending()))
}

#[tokio::test]
async fn chunks_and_trailers_reach_the_handler() {
    let trailers = HeaderMap::from_iter([("x-sum".parse().unwrap(), 7.into())]);
    for app in apps(&Locker::memory()) {
        let data = ["", "a", "", "bc", "d"].map(|chunk| Frame::data(Bytes::from(chunk)));
        let frames = stream::iter(data).chain(stream::iter([Frame::trailers(trailers.clone())]));
        let body = Body::new(StreamBody::new(frames.map(Ok::<_, Infallible>)));
        let echo = app.send(post("/").streaming(body)).await;
        assert_eq!((echo.body, echo.trailers), ("abcd".into(), Some(trailers.clone())));
    }
}

#[tokio::test]
async fn a_body_past_the_limit_or_broken_runs_nothing_and_leaves_the_key_free() {
    for app in apps(&Locker::memory()) {
        let endless = Body::from_stream(stream::repeat(Ok::<_, Infallible>(&[0; 4096][..])));
        let broken = Body::from_stream(stream::iter([Ok("part"), Err(io::Error::other("reset"))]));
        assert_eq!(app.verdict(post("/").body(vec![0; (2 << 20) + 1])).await, "413 body-too-large");
        assert_eq!(app.verdict(post("/").streaming(endless)).await, "413 body-too-large");
        assert_eq!(app.verdict(post("/").streaming(broken)).await, "400 body-unreadable");
        assert_eq!(app.runs(), 0);
        assert_eq!(app.send(post("/").body(vec![0; 2 << 20])).await.body.len(), 2 << 20);
    }
}

#[tokio::test(start_paused = true)]
async fn a_stalled_body_holds_nothing_and_gets_408() {
    for app in apps(&Locker::memory()) {
        let started = Instant::now();
        let (slow, quick) = tokio::join!(app.verdict(post("/").streaming(stalled())), async {
            sleep(SECOND).await;
            app.verdict(post("/")).await
        });
        assert_eq!((&*slow, &*quick, app.runs()), ("408 body-timeout", "201", 1));
        assert_eq!(started.elapsed().as_secs(), 30);
    }
}

#[tokio::test(start_paused = true)]
async fn the_limits_can_be_set_or_the_body_left_unread() {
    let layer = LockLayer::new(Locker::memory(), Key::fixed("a")).body_limit(4).body_timeout(SECOND);
    let (app, started) = (App::new(layer.clone(), scripted), Instant::now());
    assert_eq!(app.verdict(post("/").body("12345")).await, "413 body-too-large");
    assert_eq!(app.verdict(post("/").streaming(stalled())).await, "408 body-timeout");
    assert_eq!(started.elapsed().as_secs(), 1);
    let streaming = App::new(layer.stream_requests(), async |_| ());
    assert_eq!(streaming.verdict(post("/").streaming(stalled())).await, "200");
}

#[tokio::test]
async fn other_body_and_error_types_fit() {
    let inner =
        service_fn(async |_: Request<Body>| Ok::<_, io::Error>(Response::new(Full::new(Bytes::from("hi")))));
    let request = post("/").0.map(|_| String::from("text"));
    let answer: io::Result<_> = idempotent(&Locker::memory()).layer(inner).oneshot(request).await;
    assert_eq!(Reply::read(answer.unwrap()).await.body, "hi");
}
