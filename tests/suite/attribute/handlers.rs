//! axum handlers, with each kind of return type and beside other attributes.

use axum::{
    Json, Router,
    body::Body,
    extract::{Path, State},
    http::{Request, StatusCode},
    response::{IntoResponse, Response},
    routing::{MethodRouter, post},
};
use dlock_core::{LockError, Locker, distributed_lock};
use serde::Deserialize;
use tower::ServiceExt;

#[derive(Debug, Deserialize)]
struct Order {
    user: u32,
}

struct NotDebug;

impl<S: Sync> axum::extract::FromRequestParts<S> for NotDebug {
    type Rejection = ();

    async fn from_request_parts(_: &mut http::request::Parts, _: &S) -> Result<Self, ()> {
        Ok(Self)
    }
}

#[distributed_lock(key = "order:{order.user}", locker = locker)]
#[axum::debug_handler]
#[tracing::instrument]
async fn opaque(State(locker): State<Locker>, _: NotDebug, Json(order): Json<Order>) -> impl IntoResponse {
    (StatusCode::CREATED, order.user.to_string())
}

#[tracing::instrument]
#[axum::debug_handler]
#[distributed_lock(key = "order:{user}", locker = locker)]
async fn opaque_inside(State(locker): State<Locker>, Json(Order { user }): Json<Order>) -> impl IntoResponse {
    StatusCode::CREATED
}

#[axum::debug_handler]
#[distributed_lock(key = "order:{id}", locker = locker)]
#[tracing::instrument(err)]
async fn fallible(State(locker): State<Locker>, Path(id): Path<u32>) -> Result<impl IntoResponse, LockError> {
    locker.health().await?;
    Ok(StatusCode::CREATED)
}

#[distributed_lock(key = "order:{id.0}", locker = locker.0)]
async fn aliased(locker: State<Locker>, id: Path<u32>) -> axum::response::Result<StatusCode> {
    Ok(StatusCode::CREATED)
}

#[distributed_lock(key = "order:7", locker = locker)]
async fn concrete(State(locker): State<Locker>) -> Response {
    StatusCode::CREATED.into_response()
}

async fn send(locker: &Locker, handler: MethodRouter<Locker>) -> Response {
    let request = Request::post("/7").header("content-type", "application/json");
    let app = Router::new().route("/{id}", handler).with_state(locker.clone());
    app.oneshot(request.body(Body::from(r#"{"user":7}"#)).unwrap()).await.unwrap()
}

#[tokio::test(start_paused = true)]
async fn a_busy_lock_is_a_409_problem() {
    let locker = Locker::memory();
    for handler in [post(opaque), post(opaque_inside), post(fallible), post(aliased), post(concrete)] {
        assert_eq!(send(&locker, handler.clone()).await.status(), 201);
        let _holder = locker.lock("order:7").await.unwrap();
        let refusal = send(&locker, handler).await;
        assert_eq!(refusal.status(), 409);
        assert_eq!(refusal.headers()["content-type"], "application/problem+json");
    }
}

#[tokio::test(start_paused = true)]
async fn a_skip_is_204_and_on_error_may_give_another_type() {
    #[distributed_lock(key = "job", locker = locker, hold_at_least = "1m")]
    async fn job(State(locker): State<Locker>) -> impl IntoResponse {
        "ran"
    }
    #[distributed_lock(key = "job", locker = locker, on_error = |_| StatusCode::LOCKED)]
    async fn custom(State(locker): State<Locker>) -> impl IntoResponse {
        "ran"
    }
    let locker = Locker::memory();
    assert_eq!(send(&locker, post(job)).await.status(), 200);
    assert_eq!(send(&locker, post(job)).await.status(), 204);
    assert_eq!(send(&locker, post(custom)).await.status(), 423);
}
