//! The `X-Demo` header, with which the page times a request or makes it fail. Other requests are untouched.

use std::{cell::Cell, sync::LazyLock, time::Instant};

use axum::{extract::Request, middleware::Next, response::Response};
use serde_json::json;

use crate::error::AppError;

struct Demo {
    fails: bool,
    upstream: Cell<Option<(f64, f64)>>,
}

tokio::task_local! {
    static DEMO: Demo;
}

/// In milliseconds, on one clock for all requests.
fn now() -> f64 {
    static START: LazyLock<Instant> = LazyLock::new(Instant::now);
    START.elapsed().as_micros() as f64 / 1000.0
}

/// It goes outside the guards, so that it sees their waiting, and its header is never stored with a reply.
pub(crate) async fn observe(request: Request, next: Next) -> Response {
    let Some(wish) = request.headers().get("x-demo") else { return next.run(request).await };
    let demo = Demo { fails: wish == "fail", upstream: Cell::default() };
    let timed = async {
        let arrived = now();
        let mut response = next.run(request).await;
        let (began, ended) = DEMO.with(|demo| demo.upstream.get()).unzip();
        let times = json!({ "arrived": arrived, "began": began, "ended": ended, "answered": now() });
        response.headers_mut().insert("x-demo-timeline", times.to_string().parse().expect("it is ASCII"));
        response
    };
    DEMO.scope(demo, timed).await
}

pub(crate) async fn time_upstream(call: impl Future<Output = ()>) {
    let began = now();
    call.await;
    _ = DEMO.try_with(|demo| demo.upstream.set(Some((began, now()))));
}

pub(crate) fn fail_if_asked() -> Result<(), AppError> {
    if DEMO.try_with(|demo| demo.fails).unwrap_or(false) { Err(AppError::FailedOnRequest) } else { Ok(()) }
}
