//! Locks that are refused or lost under or around an `IdempotencyLayer`.

use axum::{body::Body, response::Response};
use dlock_core::{Locker, distributed_lock};
use dlock_tower::{IdempotencyLayer, Key, LockLayer, Outcome};
use http::{Request, StatusCode};
use tokio::time::sleep;

use super::support::*;

#[distributed_lock(key = "a", locker = locker)]
async fn locked(locker: Locker, request: Request<Body>) -> Response {
    scripted(request).await
}

fn by_attribute(layer: &IdempotencyLayer, locker: &Locker) -> App {
    let locker = locker.clone();
    App::new(layer.clone(), move |request| locked(locker.clone(), request))
}

fn webhook(locker: &Locker) -> IdempotencyLayer {
    idempotent(locker).webhook(Key::header("idempotency-key"))
}

#[tokio::test(start_paused = true)]
async fn a_lost_lock_leaves_the_outcome_unknown_or_frees_a_webhook() {
    let locker = Locker::builder("memory://").max_hold(2 * SECOND).connect().await.unwrap();
    let lock = LockLayer::new(&locker, Key::fixed("a"));
    for (layer, outcome) in [(idempotent(&locker), Some(Outcome::Unknown)), (webhook(&locker), None)] {
        let under = |lock: LockLayer| App::new((layer.clone(), lock), scripted);
        for (key, app) in [
            ("attribute", by_attribute(&layer, &locker)),
            ("layer", under(lock.clone())),
            ("own 409", under(lock.clone().on_reject(|_| StatusCode::CONFLICT))),
            ("own 429", under(lock.clone().on_reject(|_| StatusCode::TOO_MANY_REQUESTS))),
        ] {
            app.send(post("/").key(key).set("x-seconds", "5")).await;
            sleep(20 * SECOND).await;
            assert_eq!(layer.outcome(&["alice"], key).await, Ok(outcome), "{key}");
            assert_eq!(layer.free(&["alice"], key).await, Ok(outcome.is_some()));
            assert_eq!(app.verdict(post("/").key(key)).await, "201");
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_refusal_by_an_unmarked_attribute_is_stored_except_for_a_webhook() {
    for (layer, retry) in [(idempotent(&Locker::memory()), 409), (webhook(&Locker::memory()), 201)] {
        let locker = Locker::memory();
        let (app, holder) = (by_attribute(&layer, &locker), locker.lock("a").await.unwrap());
        assert_eq!(app.verdict(post("/")).await, "409 busy");
        holder.release().await.unwrap();
        assert_eq!(app.send(post("/")).await.status, retry);
    }
}

#[tokio::test(start_paused = true)]
async fn a_lock_around_the_layer_stops_the_handler_when_it_is_lost() {
    let locker = Locker::builder("memory://").max_hold(2 * SECOND).connect().await.unwrap();
    let layer = idempotent(&locker);
    let app = App::new((LockLayer::new(&locker, Key::fixed("a")), layer.clone()), scripted);
    assert_eq!(app.verdict(post("/").set("x-seconds", "5")).await, "500 lost");
    sleep(20 * SECOND).await;
    assert_eq!(layer.outcome(&["alice"], "k").await, Ok(Some(Outcome::Unknown)));
    // A client that hangs up does not stop it.
    app.hang_up(post("/").key("other").set("x-seconds", "1")).await;
    assert_eq!(app.verdict(post("/").key("other")).await, "201 replayed");
}
