//! Answers say whether to retry, and webhooks run until they succeed.

use dlock_core::{Locker, records::Records};
use dlock_tower::{IdempotencyLayer, Key, LockLayer, Problem};
use http::StatusCode;
use tokio::time::sleep;

use super::{keys::idempotency_key, support::*};

const DAY: u32 = 24 * 3600;

#[tokio::test(start_paused = true)]
async fn a_duplicate_is_final() {
    let layer = LockLayer::duplicates(Locker::memory(), user());
    let (app, own) =
        (App::new(layer.clone(), scripted), App::new(layer.on_reject(|_| StatusCode::LOCKED), scripted));
    assert_eq!(app.send(post("/")).await.advice(), "201");
    assert_eq!(app.send(post("/")).await.advice(), "409 duplicate, final");
    assert_eq!(own.send(post("/")).await.advice(), "423, final");
    let grpc = app.send(post("/").set("content-type", "application/grpc+proto")).await;
    assert_eq!(grpc.headers["grpc-retry-pushback-ms"], "-1");
}

#[tokio::test]
async fn a_stored_reply_never_asks_for_a_retry() {
    for (status, first, retry) in [
        (503, "503, final", "503 replayed, final"),
        (409, "409, final", "409 replayed, final"),
        (202, "202, retry after 7", "202 replayed, final"),
        (429, "429, retry after 7", "429, retry after 7"),
    ] {
        let reply = (StatusCode::from_u16(status).unwrap(), [("retry-after", "7")]);
        let app = App::new(idempotent(&Locker::memory()), move |_| async move { reply });
        assert_eq!(app.send(post("/")).await.advice(), first);
        assert_eq!(app.send(post("/")).await.advice(), retry);
    }
}

#[tokio::test(start_paused = true)]
async fn each_rejection_says_whether_a_retry_can_help() {
    let app = App::new(idempotent(&Locker::memory()).reply_limit(1).body_limit(9), scripted);
    app.hang_up(post("/").key("running").set("x-seconds", "60")).await;
    app.panics(post("/").key("crashed")).await;
    app.send(post("/").key("long").body("long")).await;
    sleep(MOMENT).await;
    for (call, advice) in [
        (post("/").key("running"), "409 in-progress, retry after 1"),
        (post("/").key("crashed"), "500 outcome-unknown, final"),
        (post("/").key("long").body("long"), "410 not-replayable, final"),
        (post("/").key("long"), "422 key-reused, final"),
        (post("/").key(""), "400 invalid-key, final"),
        (post("/").without("x-user"), "400 missing-scope, final"),
        (post("/").body("past the limit"), "413 body-too-large, final"),
    ] {
        assert_eq!(app.send(call).await.advice(), advice);
    }
    let stalled = axum::body::Body::from_stream(futures_util::stream::pending::<std::io::Result<String>>());
    assert_eq!(app.send(post("/").streaming(stalled)).await.advice(), "408 body-timeout");
}

#[tokio::test]
async fn an_applications_problem_codes_are_its_own() {
    let app = App::new(idempotent(&Locker::memory()), async |_| {
        Problem::new(StatusCode::GONE, "lost", "Parcel lost", "The carrier cannot find it.")
    });
    app.send(post("/")).await;
    let retry = app.send(post("/")).await;
    assert_eq!((retry.status, retry.headers.contains_key("idempotent-replayed")), (410, true));
}

#[tokio::test(start_paused = true)]
async fn any_failure_frees_a_webhook() {
    let app = App::new(idempotent(&Locker::memory()).webhook(Key::fixed("event")), scripted);
    for status in ["404", "409", "400", "422", "302", "500", "204"] {
        assert_eq!(app.send(post("/").set("x-script", status)).await.advice(), status);
    }
    assert_eq!(app.verdict(post("/")).await, "204 replayed");
}

#[tokio::test(start_paused = true)]
async fn a_webhook_is_remembered_for_a_week_unless_a_retention_is_set() {
    let (layer, event, month) = (|| idempotent(&Locker::memory()), || Key::fixed("event"), 30 * DAY * SECOND);
    let records = Records::new(&Locker::memory()).unwrap().retention(month).unwrap();
    for (layer, days) in [
        (layer().webhook(event()), 7),
        (layer().retention(DAY * SECOND).unwrap().webhook(event()), 1),
        (layer().webhook(event()).retention(month).unwrap(), 30),
        (IdempotencyLayer::from_records(records, user()).webhook(event()), 30),
    ] {
        let app = App::new(layer, scripted);
        app.send(post("/")).await;
        sleep((days * DAY - 1) * SECOND).await;
        assert_eq!(app.verdict(post("/")).await, "201 replayed", "{days}");
        sleep(2 * SECOND).await;
        assert_eq!(app.verdict(post("/")).await, "201", "{days}");
    }
}

#[tokio::test]
async fn a_quoted_key_may_have_parameters() {
    let read = async |header| idempotency_key(post("/").key(header)).await;
    for header in [
        r#""k";a=1"#,
        r#""k"; a;b=?0;c=-1.5;d=t/x;e=:aGk=:;f=@1;g=%"caf%c3%a9""#,
        r#""k";a="x,\";y";b, "k";a=2"#,
    ] {
        assert_eq!(read(header).await, "k", "{header}");
    }
    assert_eq!(read("k;a=1").await, "k;a=1");
    for header in [r#""k";"#, r#""k";a="#, r#""k";=1"#, r#""k";a="x"#, r#""k";a=1 b"#, r#""k";a=1, "j""#] {
        assert!(read(header).await.starts_with("400 invalid-key"), "{header}");
    }
}
