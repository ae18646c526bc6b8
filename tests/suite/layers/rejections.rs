use axum::body::Body;
use dlock_core::Locker;
use dlock_tower::{Key, LockLayer, Problem};
use http::{Request, StatusCode};
use metrics_exporter_prometheus::PrometheusBuilder;

use super::support::*;

#[tokio::test]
async fn rejections_can_be_replaced() {
    let own = |problem: Problem| (StatusCode::IM_A_TEAPOT, problem.code);
    let locker = Locker::memory();
    let lock = App::new(LockLayer::new(&locker, Key::query("id")).on_reject(own), scripted);
    let once = App::new(idempotent(&locker).on_reject(own), scripted);
    for app in [lock, once] {
        let reply = app.send(post("/").without("idempotency-key")).await;
        assert_eq!((reply.status, reply.body), (418, "missing-key".into()));
    }
}

#[tokio::test]
async fn grpc_is_refused_and_judged_by_its_own_status() {
    let app = App::new(idempotent(&Locker::memory()), async |request: Request<Body>| {
        [("grpc-status", request.headers()["x-status"].clone())]
    });
    let call = |status: &str| {
        post("/shop.Orders/Place").set("content-type", "application/grpc").set("x-status", status)
    };
    let refusal = app.send(call("0").key("")).await;
    assert_eq!(refusal.status, 200);
    assert_eq!(refusal.headers["content-type"], "application/grpc");
    assert_eq!(refusal.headers["grpc-status"], "3");
    assert_eq!(refusal.headers["grpc-message"], "invalid-key%3A%20The%20idempotency%20key%20is%20empty.");
    for (status, answered) in [("16", "16"), ("7", "7"), ("13", "13"), ("0", "13")] {
        assert_eq!(app.send(call(status)).await.headers["grpc-status"], answered);
    }
}

#[tokio::test(start_paused = true)]
async fn metrics_count_refusals_and_replays_and_name_no_key() {
    let recorder = PrometheusBuilder::new().build_recorder();
    let _recording = metrics::set_default_local_recorder(&recorder);
    let locker = Locker::memory();
    let duplicates = App::new(LockLayer::duplicates(&locker, user()), scripted);
    let once = App::new(idempotent(&locker), scripted);
    for _ in 0..4 {
        duplicates.send(post("/")).await;
    }
    for body in ["a", "a", "a", "b"] {
        once.send(post("/").body(body)).await;
    }
    let page = recorder.handle().render();
    for line in [
        "dlock_duplicates_refused_total 3",
        "dlock_replays_total 2",
        "dlock_rejections_total{code=\"duplicate\"} 3",
        "dlock_rejections_total{code=\"key-reused\"} 1",
    ] {
        assert!(page.lines().any(|found| found == line), "{line} in {page}");
    }
    assert!(!page.contains("alice") && !page.contains("duplicate:"), "{page}");
}
