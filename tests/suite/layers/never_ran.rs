//! A request that HTTP or the router turned away leaves its key free.

use axum::{Json, Router, extract::DefaultBodyLimit, routing};
use dlock_core::Locker;
use http::StatusCode;
use serde_json::Value;
use tower::Layer;

use super::support::*;

fn shop() -> Router {
    Router::new()
        .route("/orders", routing::post(async |_: Json<Value>| StatusCode::CREATED))
        .route("/missing", routing::post(async || StatusCode::NOT_FOUND))
        .layer(DefaultBodyLimit::max(10))
}

fn order(uri: &str) -> Call {
    post(uri).set("content-type", "application/json").body("{}")
}

#[tokio::test]
async fn a_corrected_retry_runs() {
    for (mistake, verdict) in [
        (order("/orders").set("content-type", "text/plain"), "415"),
        (order("/orders").method("PUT"), "405"),
        (order("/order"), "404"),
        (order("/orders").body("\"more than ten bytes\""), "413"),
    ] {
        let app = shop().layer(idempotent(&Locker::memory()));
        assert_eq!(ask(app.clone(), mistake).await.verdict(), verdict);
        assert_eq!(ask(app, order("/orders")).await.verdict(), "201", "after {verdict}");
    }
}

#[tokio::test]
async fn a_404_that_a_handler_may_have_made_is_kept() {
    let once = || idempotent(&Locker::memory());
    let plain =
        tower::service_fn(async |_| Ok(axum::response::IntoResponse::into_response(StatusCode::NOT_FOUND)));
    let working = routing::post(async || {
        tokio::task::yield_now().await;
        StatusCode::NOT_FOUND
    });
    for (index, (app, uri)) in [
        (shop().layer(once()), "/missing"),
        (Router::new().nest("/a", shop()).layer(once()), "/a/missing"),
        (Router::new().nest_service("/a", once().layer(plain)), "/a/missing"),
        (Router::new().nest_service("/a", working.clone()).layer(once()), "/a/missing"),
        (Router::new().fallback(working).layer(once()), "/missing"),
        (Router::new().fallback_service(shop()).layer(once()), "/missing"),
        (Router::new().fallback(async || (StatusCode::NOT_FOUND, "from upstream")).layer(once()), "/missing"),
    ]
    .into_iter()
    .enumerate()
    {
        assert_eq!(ask(app.clone(), order(uri)).await.verdict(), "404");
        assert_eq!(ask(app, order(uri)).await.verdict(), "404 replayed", "router {index}");
    }
    let outside = once().layer(plain);
    ask(outside.clone(), order("/")).await;
    assert_eq!(ask(outside, order("/")).await.verdict(), "404 replayed");
}

#[tokio::test]
async fn only_a_status_that_means_unprocessed_frees_the_key() {
    let freeing = [401, 403, 405, 407, 411, 413, 414, 415, 417, 421, 425, 426, 428, 429, 431];
    for status in 400..512 {
        let app = App::new(idempotent(&Locker::memory()), scripted);
        app.send(post("/").set("x-script", status.to_string())).await;
        assert_eq!(app.verdict(post("/")).await == "201", freeing.contains(&status), "{status}");
    }
}

#[tokio::test]
async fn an_upload_that_met_its_limit_part_way_is_kept() {
    let app = App::new(idempotent(&Locker::memory()), scripted);
    let upload = post("/").set("content-type", "multipart/form-data; boundary=b");
    app.send(upload.clone().set("x-script", "413")).await;
    assert_eq!(app.verdict(upload).await, "413 replayed");
}
