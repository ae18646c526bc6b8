//! Locks that are refused or lost in a handler whose error type says nothing of them.

use axum::response::{IntoResponse, Response};
use dlock_core::{LockError, Locker, Problem, distributed_lock};
use dlock_tower::{Key, LockLayer};
use futures_util::{FutureExt, future::BoxFuture};
use http::StatusCode;
use tokio::time::sleep;

use super::support::*;
use crate::log::Log;

/// The usual way to use `anyhow` with axum.
struct AppError(anyhow::Error);

impl<E: Into<anyhow::Error>> From<E> for AppError {
    fn from(error: E) -> Self {
        Self(error.into())
    }
}

impl IntoResponse for AppError {
    fn into_response(self) -> Response {
        (StatusCode::INTERNAL_SERVER_ERROR, self.0.to_string()).into_response()
    }
}

type Answer = Result<StatusCode, AppError>;
type Route = fn(Locker) -> BoxFuture<'static, Response>;

macro_rules! route {
    (|$locker:ident| $body:expr) => {
        (|$locker| Box::pin(async move { $body.into_response() })) as Route
    };
}

#[distributed_lock(key = "stock", locker = locker, handler)]
async fn own_handler(locker: Locker) -> Answer {
    Ok(StatusCode::CREATED)
}

#[distributed_lock(key = "stock", locker = locker, handler)]
async fn own_handler_with_problems(locker: Locker) -> impl IntoResponse {
    StatusCode::CREATED
}

#[distributed_lock(key = "stock", locker = locker)]
async fn helper(locker: Locker) -> Result<StatusCode, LockError> {
    Ok(StatusCode::CREATED)
}

#[distributed_lock(key = "slow", locker = locker, max_hold = "1s", handler)]
async fn outlasts_its_lock(locker: Locker) -> Answer {
    sleep(2 * SECOND).await;
    Ok(StatusCode::CREATED)
}

/// The route under an `IdempotencyLayer`, under `LockLayer::duplicates`, and under every layer at once.
fn guarded(locker: &Locker, route: Route) -> [App; 3] {
    let (once, duplicates) =
        (|| idempotent(&Locker::memory()), || LockLayer::duplicates(Locker::memory(), user()));
    let all = (duplicates(), once(), LockLayer::new(Locker::memory(), Key::fixed("account")));
    let locker = locker.clone();
    let handler = move |_| route(locker.clone());
    [App::new(once(), handler.clone()), App::new(duplicates(), handler.clone()), App::new(all, handler)]
}

/// Under each set of guards: whether a request that found `stock` taken was final, and its retry ran.
async fn after_a_refusal(route: Route) -> Vec<(bool, bool)> {
    let (locker, mut seen) = (Locker::memory(), Vec::new());
    for app in guarded(&locker, route) {
        let holder = locker.lock("stock").await.unwrap();
        let first = app.send(post("/")).await;
        assert!(first.status >= 400, "{first:?}");
        holder.release().await.unwrap();
        app.send(post("/")).await;
        seen.push((first.advice().ends_with("final"), app.runs() == 2));
    }
    seen
}

#[tokio::test(start_paused = true)]
async fn the_retry_of_a_refused_handler_runs() {
    for route in
        [route!(|locker| own_handler(locker).await), route!(|locker| own_handler_with_problems(locker).await)]
    {
        assert_eq!(after_a_refusal(route).await, [(false, true); 3]);
    }
}

#[tokio::test(start_paused = true)]
async fn a_handler_refused_before_it_could_ask_leaves_its_key_free() {
    #[distributed_lock(key = "stock:{sku}", locker = locker, handler)]
    async fn reserve(locker: Locker, sku: &'static str) -> Answer {
        Ok(StatusCode::CREATED)
    }
    let [app, ..] = guarded(&Locker::memory(), route!(|locker| reserve(locker, "").await));
    for _ in 0..2 {
        assert_eq!(app.send(post("/")).await.advice(), "500");
    }
}

#[tokio::test(start_paused = true)]
async fn a_refusal_that_may_follow_other_work_never_causes_a_second_run() {
    for (case, route) in [
        ("unmarked", route!(|locker| helper(locker).await)),
        ("as a 429", route!(|locker| helper(locker).await.map_err(|_| StatusCode::TOO_MANY_REQUESTS))),
        ("by hand", route!(|locker| locker.lock("stock").await.map(drop).map_err(|_| StatusCode::CONFLICT))),
        ("in another task", route!(|locker| tokio::spawn(own_handler_with_problems(locker)).await.unwrap())),
        (
            "marked, after another lock",
            route!(|locker| {
                drop(locker.lock("payment").await);
                own_handler_with_problems(locker).await
            }),
        ),
        (
            "marked, before another lock",
            route!(|locker| (own_handler_with_problems(locker.clone()).await, locker.lock("payment").await).0),
        ),
    ] {
        assert_eq!(after_a_refusal(route).await, [(true, false); 3], "{case}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_handler_that_gets_over_a_lock_failure_is_stored() {
    let locker = Locker::memory();
    let _holder = locker.lock("stock").await.unwrap();
    for route in [
        route!(|locker| own_handler(locker).await.unwrap_or(StatusCode::ACCEPTED)),
        route!(|locker| outlasts_its_lock(locker).await.unwrap_or(StatusCode::ACCEPTED)),
    ] {
        let [app, ..] = guarded(&locker, route);
        app.send(post("/")).await;
        assert_eq!(app.verdict(post("/")).await, "202 replayed");
    }
}

#[tokio::test(start_paused = true)]
async fn a_lost_lock_leaves_the_outcome_unknown_whatever_the_error_type() {
    async fn expired(locker: Locker) -> dlock_core::Guard {
        let guard = locker.lock("slow").max_hold(SECOND).await.unwrap();
        sleep(2 * SECOND).await;
        guard
    }
    for (case, route) in [
        ("attribute", route!(|locker| outlasts_its_lock(locker).await)),
        ("as a 409", route!(|locker| outlasts_its_lock(locker).await.map_err(|_| StatusCode::CONFLICT))),
        ("check", route!(|locker| expired(locker).await.check().map_err(AppError::from))),
        ("release", route!(|locker| expired(locker).await.release().await.map_err(AppError::from))),
        (
            "detached",
            route!(|locker| tokio::spawn(locker.detach(outlasts_its_lock(locker.clone()))).await.unwrap()),
        ),
        (
            "spawned, as a problem",
            route!(|locker| {
                let checked = tokio::spawn(async { expired(locker).await.check() }).await.unwrap();
                checked.map_err(|error| Problem::from(&error))
            }),
        ),
    ] {
        for (position, retry) in [(0, "500 outcome-unknown, final"), (1, "409 duplicate, final")] {
            let app = &guarded(&Locker::memory(), route)[position];
            assert!(app.send(post("/")).await.advice().ends_with("final"), "{case}");
            sleep(MOMENT).await;
            assert_eq!(app.send(post("/")).await.advice(), retry, "{case}");
        }
    }
}

#[tokio::test(start_paused = true)]
async fn locks_are_still_observed_after_the_client_has_left() {
    let locker = Locker::memory();
    let _holder = locker.lock("stock").await.unwrap();
    for (route, retry, runs) in [
        (route!(|locker| outlasts_its_lock(locker).await), "500 outcome-unknown", 1),
        (route!(|locker| own_handler(locker).await), "500", 2),
    ] {
        let [.., app] = guarded(&locker, route);
        app.hang_up(post("/")).await;
        sleep(60 * SECOND).await;
        assert_eq!((&*app.verdict(post("/")).await, app.runs()), (retry, runs));
    }
}

#[tokio::test(start_paused = true)]
async fn a_body_that_ended_keeps_its_own_error_though_its_lock_lapsed() {
    #[distributed_lock(key = "slow", locker = locker, max_hold = "20ms")]
    async fn sold_out(locker: Locker) -> Answer {
        // Moves the clock within one poll, as a freeze does.
        tokio::time::advance(SECOND).now_or_never();
        Ok(StatusCode::UNPROCESSABLE_ENTITY)
    }
    let [app, ..] = guarded(&Locker::memory(), route!(|locker| sold_out(locker).await));
    assert_eq!(app.verdict(post("/")).await, "422");
    assert_eq!(app.verdict(post("/")).await, "422 replayed");
}

#[tokio::test(start_paused = true)]
async fn a_refusal_that_is_kept_is_logged_with_the_word_that_would_free_it() {
    let log = Log::capture();
    let warned = || log.text().contains("add `handler`");
    after_a_refusal(route!(|locker| own_handler(locker).await)).await;
    assert!(!warned());
    after_a_refusal(route!(|locker| helper(locker).await)).await;
    assert!(warned());
}

#[tokio::test(start_paused = true)]
async fn a_handler_that_watches_for_the_loss_itself_leaves_the_outcome_unknown() {
    let awaits = route!(|locker| {
        locker.lock("a").max_hold(SECOND).await.unwrap().lost().await;
        StatusCode::INTERNAL_SERVER_ERROR
    });
    let asks = route!(|locker| {
        let guard = locker.lock("a").max_hold(SECOND).await.unwrap();
        sleep(2 * SECOND).await;
        if guard.is_lost() { StatusCode::INTERNAL_SERVER_ERROR } else { StatusCode::OK }
    });
    for route in [awaits, asks] {
        let [app, ..] = guarded(&Locker::memory(), route);
        app.send(post("/")).await;
        sleep(MOMENT).await;
        assert_eq!(app.verdict(post("/")).await, "500 outcome-unknown");
    }
}

#[tokio::test(start_paused = true)]
async fn a_status_about_the_request_is_kept_once_a_lock_shows_that_code_ran() {
    let passes_on = route!(|locker| locker.lock("a").await.map(|_| StatusCode::PAYLOAD_TOO_LARGE));
    let [app, ..] = guarded(&Locker::memory(), passes_on);
    assert_eq!([app.verdict(post("/")).await, app.verdict(post("/")).await], ["413", "413 replayed"]);
}
