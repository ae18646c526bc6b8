//! Finding a key whose outcome is unknown, and settling it without its scope.

use std::{
    future::pending,
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering::SeqCst},
    },
    time::SystemTime,
};

use axum::{Json, Router, response::IntoResponse, routing};
use dlock_core::{
    LockError, Locker, distributed_lock,
    records::{Progress, RecordId},
};
use dlock_tower::{IdempotencyLayer, Key, Outcome};
use http::StatusCode;
use metrics_exporter_prometheus::PrometheusBuilder;
use tokio::time::sleep;

use super::support::*;
use crate::log::Log;

#[tokio::test(start_paused = true)]
async fn a_stuck_key_is_logged_counted_listed_and_settled_by_its_id() {
    let (log, recorder) = (Log::capture(), PrometheusBuilder::new().build_recorder());
    let _recording = metrics::set_default_local_recorder(&recorder);
    let (locker, before) = (Locker::memory(), SystemTime::now());
    let layer = IdempotencyLayer::new(&locker, Key::path("user")).unwrap();
    let shop = Router::new().route("/users/{user}/pay", routing::post(scripted).route_layer(layer.clone()));
    let pay = |key| post("/users/alice/pay").key(key);
    assert_eq!(ask(shop.clone(), pay("fine")).await.verdict(), "201");
    for key in ["a", "b"] {
        tokio::spawn(ask(shop.clone(), pay(key).set("x-script", "panic"))).await.unwrap_err();
    }
    sleep(MOMENT).await;
    assert_eq!(ask(shop.clone(), pay("a")).await.verdict(), "500 outcome-unknown");

    let mut stuck = layer.list().only(Progress::Unknown).await.unwrap().records;
    stuck.sort_by_key(|record| record.origin.clone().unwrap().key);
    let [a, b] = &stuck[..] else { panic!("{stuck:?}") };
    let origin = a.origin.clone().unwrap();
    assert_eq!((&*origin.key, &*origin.route), ("a", "POST /users/{user}/pay"));
    assert!(origin.started >= before && origin.runner.process == std::process::id());
    assert!(log.text().contains(&format!("is unknown id={} key=\"a\"", a.id)), "{}", log.text());
    let page = recorder.handle().render();
    for line in [r#"{seen_by="runner"} 2"#, r#"{seen_by="retry"} 1"#] {
        assert!(page.contains(&format!("dlock_unknown_outcomes_total{line}")), "{page}");
    }

    let pasted: RecordId = format!(" {}\n", a.id).to_uppercase().parse().unwrap();
    assert_eq!(layer.free_by_id(pasted).await, Ok(true));
    assert_eq!(ask(shop.clone(), pay("a")).await.verdict(), "201");
    let reply = (StatusCode::CREATED, Json([7])).into_response();
    assert_eq!(layer.complete_by_id(b.id, reply).await, Ok(true));
    let replay = ask(shop.clone(), pay("b")).await;
    assert_eq!((&*replay.verdict(), &replay.body[..]), ("201 replayed", &b"[7]"[..]));
    assert_eq!(replay.headers["content-type"], "application/json");

    assert_eq!(layer.list().only(Progress::Unknown).await.unwrap().records, []);
    assert_eq!(log.text().matches("was settled").count(), 2);
    assert!(!format!("{stuck:?} {}", log.text()).contains("alice"));
}

#[tokio::test(start_paused = true)]
async fn outside_a_router_a_record_names_no_path_but_a_grpc_method() {
    let layer = idempotent(&Locker::memory());
    let app = App::new(layer.clone(), scripted);
    app.send(post("/users/alice").key("a")).await;
    app.send(post("/shop.Orders/Place").key("b").set("content-type", "application/grpc")).await;
    let records = layer.list().await.unwrap().records;
    let mut routes = Vec::from_iter(records.into_iter().map(|record| record.origin.unwrap().route));
    routes.sort();
    assert_eq!(routes, ["POST", "POST /shop.Orders/Place"]);
}

#[tokio::test(start_paused = true)]
async fn max_hold_stops_a_hung_handler_and_leaves_its_outcome_unknown() {
    let locker = Locker::builder("memory://").max_hold(30 * SECOND).connect().await.unwrap();
    let (layer, at_work) = (idempotent(&locker), Arc::new(()));
    let counted = Arc::downgrade(&at_work);
    let app = App::new(layer.clone(), move |_| {
        let at_work = counted.upgrade();
        async move {
            pending::<()>().await;
            drop(at_work);
        }
    });
    app.hang_up(post("/").key("left")).await;
    sleep(29 * SECOND).await;
    assert_eq!(layer.outcome(&["alice"], "left").await, Ok(Some(Outcome::Running)));
    let waited = dlock_tests::soon("the handler is stopped", app.send(post("/").key("waited"))).await;
    assert_eq!(waited.advice(), "500 outcome-unknown, final");
    sleep(MOMENT).await;
    assert_eq!(Arc::strong_count(&at_work), 1, "a handler could still wake after its key is freed");
    for key in ["left", "waited"] {
        assert_eq!(app.verdict(post("/").key(key)).await, "500 outcome-unknown");
        assert_eq!(layer.free(&["alice"], key).await, Ok(true));
    }
    assert_eq!(app.runs(), 2);
}

#[distributed_lock(key = "stock", locker = locker, wait = "30s", handler)]
async fn slow_order(locker: Locker, orders: Arc<AtomicUsize>) -> Result<StatusCode, LockError> {
    sleep(5 * SECOND).await;
    orders.fetch_add(1, SeqCst);
    Ok(StatusCode::CREATED)
}

#[tokio::test(start_paused = true)]
async fn max_hold_frees_a_handler_that_still_waits_for_its_lock_and_stops_one_that_has_it() {
    let locker = Locker::builder("memory://").max_hold(10 * SECOND).connect().await.unwrap();
    let orders = Arc::new(AtomicUsize::new(0));
    let state = (locker.clone(), orders.clone());
    let app = App::new(idempotent(&locker), move |_| slow_order(state.0.clone(), state.1.clone()));
    let holder = locker.lock("stock").max_hold(600 * SECOND).await.unwrap();
    assert_eq!(app.send(post("/")).await.advice(), "409 busy, retry after 1");

    let (stopped, ()) = tokio::join!(app.send(post("/")), async {
        sleep(8 * SECOND).await;
        drop(holder);
    });
    sleep(60 * SECOND).await;
    assert_eq!((stopped.status, orders.load(SeqCst)), (500, 0));
    assert_eq!(app.verdict(post("/")).await, "500 outcome-unknown");
}
