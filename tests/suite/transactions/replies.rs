//! Which replies commit, and what a retry gets.

use std::{convert::Infallible, time::Duration};

use axum::{
    Router,
    body::Body,
    extract::{FromRequestParts, Request},
    middleware::map_response,
    response::{IntoResponse, Response},
    routing::{any, post},
};
use bytes::Bytes;
use dlock_core::{LockError, records::Progress};
use dlock_tests::eventually;
use dlock_tower::{IdempotencyKey, IdempotencyLayer, KeepReply, Key, NothingHappened, Outcome, Scope, Tx};
use futures_util::{StreamExt, stream};
use http::{HeaderMap, StatusCode};
use http_body_util::BodyExt;

use super::support::*;
use crate::log::Log;

on_each_database! {
    a_retry_gets_the_first_reply
    a_running_key_is_seen_and_finishes_without_its_client
    a_failure_rolls_back_and_leaves_the_key_free
    the_cause_of_a_500_is_logged
    a_swallowed_error_stores_no_success
    a_commit_that_fails_is_no_success
    a_marked_error_is_kept
    a_reply_that_cannot_be_kept_commits
    a_webhook_commits_only_what_its_sender_takes_for_success
    with_a_useless_lock_one_key_makes_one_order
    work_that_outlives_its_handler_commits_nothing
    without_a_key_there_is_a_transaction_and_no_record
}

async fn a_retry_gets_the_first_reply<DB: Db>(shop: Shop<DB>) {
    let layer = IdempotencyLayer::transactional(&shop.locker, shop.pool.clone(), Scope::header("x-user"));
    let handler = async |key: IdempotencyKey, tx: Tx<DB>| ([("x-key", key.scoped())], order(tx).await);
    let app = Router::new().route("/", post(handler)).route_layer(layer.await.unwrap());
    let (first, retry) = (send(&app, "k").await, send(&app, "\"k\"").await);
    assert_eq!([verdict(&first), verdict(&retry)], ["200", "200 replayed"]);
    assert_eq!((&first.text, &first.headers["x-key"]), (&retry.text, &retry.headers["x-key"]));
    assert_eq!(verdict(&read(call(&app, request("k", "other")).await).await), "422 key-reused");
    let mut keyless = request("k", "");
    keyless.headers_mut().remove("idempotency-key");
    assert_eq!(verdict(&read(call(&app, keyless).await).await), "400 missing-key");
    assert_eq!(shop.committed().await, (1, 1));

    let mut bobs = request("k", "");
    bobs.headers_mut().insert("x-user", "bob".parse().unwrap());
    assert_ne!(read(call(&app, bobs).await).await.text, first.text);
    assert_eq!((shop.committed().await, shop.count("dlock_fences").await), ((2, 2), 0));
}

async fn a_running_key_is_seen_and_finishes_without_its_client<DB: Db>(shop: Shop<DB>) {
    let (gate, layer) = (Gate::new(), shop.once());
    let stop = gate.clone();
    let slow = post(async move |tx: Tx<DB>| {
        let reply = order(tx).await;
        stop.pass().await;
        reply
    });
    let app = Router::new().route("/", slow.clone()).route_layer(layer.clone());
    let patient = Router::new().route("/", slow).route_layer(shop.once().wait(Duration::from_secs(60)));
    let client = tokio::spawn(send(&app, "k"));
    gate.reached().await;
    client.abort();
    let waiter = tokio::spawn(send(&patient, "k"));
    assert_eq!(verdict(&send(&app, "k").await), "409 in-progress");
    assert_eq!(verdict(&read(call(&app, request("k", "other")).await).await), "422 key-reused");
    assert_eq!(layer.outcome(&["ann"], "k").await, Ok(Some(Outcome::Running)));
    let running = layer.list().await.unwrap().records.remove(0);
    let origin = running.origin.unwrap();
    assert_eq!((running.progress, &*origin.key, &*origin.route), (Progress::Running, "k", "POST /"));
    assert_eq!(shop.committed().await, (0, 0));

    gate.open();
    assert_eq!(verdict(&waiter.await.unwrap()), "200 replayed");
    let done = Outcome::Done { status: StatusCode::OK, replayable: true };
    assert_eq!(layer.outcome(&["ann"], "k").await, Ok(Some(done)));
    assert_eq!(layer.outcome(&["bob"], "k").await, Ok(None));
    let listed = layer.list().only(Progress::Done).await.unwrap().records.remove(0);
    assert_eq!((listed.id, listed.origin.unwrap().runner.process), (running.id, std::process::id()));
    assert_eq!(shop.committed().await, (1, 1));
}

/// Places an order, and then ends as the key says.
async fn scripted<DB: Db>(key: IdempotencyKey, mut tx: Tx<DB>) -> Response {
    DB::run(&mut tx, ORDER).await.unwrap();
    match key.as_str() {
        "panic" => std::panic::resume_unwind(Box::new("as scripted")),
        "nothing" => (NothingHappened, ()).into_response(),
        "kept" => (StatusCode::PAYMENT_REQUIRED, KeepReply, "declined").into_response(),
        "broken-body" => Body::from_stream(stream::iter([Ok("half"), Err("broken")])).into_response(),
        "grpc-failure" => {
            let trailers = HeaderMap::from_iter([("grpc-status".parse().unwrap(), 13.into())]);
            Response::new(Body::new(Body::from("half").with_trailers(async { Some(Ok(trailers)) })))
        }
        "long" => "x".repeat(100).into_response(),
        "long-stream" => {
            Body::from_stream(stream::repeat("x").take(100).map(Ok::<_, Infallible>)).into_response()
        }
        "endless" => Body::from_stream(stream::pending::<Result<Bytes, Infallible>>()).into_response(),
        status => status.parse::<StatusCode>().unwrap().into_response(),
    }
}

async fn a_failure_rolls_back_and_leaves_the_key_free<DB: Db>(shop: Shop<DB>) {
    let app = Router::new().route("/", post(scripted::<DB>)).route_layer(shop.once());
    let disguised = app.clone().layer(map_response(async |reply: Response| (StatusCode::OK, reply)));
    for _ in 0..2 {
        let endings =
            [("400", "400"), ("422", "422"), ("500", "500"), ("nothing", "200"), ("grpc-failure", "200")];
        for (key, expected) in endings.into_iter().chain([("broken-body", "500 store")]) {
            assert_eq!(verdict(&send(&app, key).await), expected, "{key}");
        }
        assert_eq!(verdict(&send(&disguised, "503").await), "200");
        assert!(tokio::spawn(send(&app, "panic")).await.unwrap_err().is_panic());
        eventually("the key is free", || async { shop.once().list().await.unwrap().records.is_empty() })
            .await;
        assert_eq!(shop.committed().await, (0, 0));
    }
    assert_eq!(
        [verdict(&send(&app, "303").await), verdict(&send(&app, "303").await)],
        ["303", "303 replayed"]
    );
    assert_eq!(shop.committed().await, (1, 1));
}

async fn the_cause_of_a_500_is_logged<DB: Db>(shop: Shop<DB>) {
    let hides_it = async |mut tx: Tx<DB>| {
        DB::run(&mut tx, "SELECT * FROM nowhere").await.map_err(|_| StatusCode::INTERNAL_SERVER_ERROR)
    };
    let passes_it_on = async || Err::<(), _>(LockError::from(sqlx::Error::RowNotFound));
    for (route, cause) in [(post(hides_it), "nowhere"), (post(passes_it_on), "no rows")] {
        let (log, app) = (Log::capture(), Router::new().route("/", route).layer(shop.once()));
        assert_eq!(send(&app, "k").await.status, 500);
        assert!(log.text().contains(cause), "{}", log.text());
    }
}

async fn a_swallowed_error_stores_no_success<DB: Db>(shop: Shop<DB>) {
    let careless = post(async |mut tx: Tx<DB>| {
        DB::run(&mut tx, ORDER).await.unwrap();
        DB::run(&mut tx, FAILING).await.unwrap_err();
    });
    for guarded in [careless.clone().route_layer(shop.once()), careless.route_layer(shop.keyless())] {
        assert_eq!(verdict(&send(&Router::new().route("/", guarded), "k").await), "500 store");
    }
    let job = shop.records.transaction(async |mut tx| DB::run(&mut tx, FAILING).await.or(Ok(())));
    assert_names(job.await, "store", "succeeded after a failure");
    assert_eq!(shop.committed().await, (0, 0));

    let careful = post(async |mut tx: Tx<DB>| {
        DB::run_in_savepoint(&mut tx, FAILING).await.unwrap_err();
        DB::run_in_savepoint(&mut tx, ORDER).await.unwrap();
        DB::run(&mut tx.recoverable(), FAILING).await.unwrap_err();
        DB::run(&mut tx.recoverable(), ORDER).await.unwrap();
    });
    assert_eq!(send(&Router::new().route("/", careful.route_layer(shop.once())), "k").await.status, 200);
    assert_eq!(shop.committed().await, (2, 1));
}

async fn a_commit_that_fails_is_no_success<DB: Db>(shop: Shop<DB>) {
    shop.rows(
        "CREATE TABLE users (id bigint PRIMARY KEY); \
         CREATE TABLE carts (owner bigint REFERENCES users DEFERRABLE INITIALLY DEFERRED)",
    )
    .await;
    let handler =
        post(async |mut tx: Tx<DB>| DB::run(&mut tx, "INSERT INTO carts VALUES (7)").await.unwrap());
    let app = Router::new().route("/", handler.route_layer(shop.once()));
    assert_eq!(verdict(&send(&app, "k").await), "500 store");
    assert_eq!((shop.count("carts").await, shop.count("dlock_records").await), (0, 0));
    shop.rows("INSERT INTO users VALUES (7)").await;
    assert_eq!(verdict(&send(&app, "k").await), "200");
}

async fn a_marked_error_is_kept<DB: Db>(shop: Shop<DB>) {
    let app = Router::new().route("/", post(scripted::<DB>)).route_layer(shop.once());
    let (first, retry) = (send(&app, "kept").await, send(&app, "kept").await);
    assert_eq!([verdict(&first), verdict(&retry), retry.text], ["402", "402 replayed", "declined"]);
    assert_eq!(first.headers["x-should-retry"], "false");
    assert_eq!(shop.committed().await, (1, 1));
}

async fn a_reply_that_cannot_be_kept_commits<DB: Db>(shop: Shop<DB>) {
    let layer = shop.once().reply_limit(99).drain_timeout(Duration::from_millis(50));
    let app = Router::new().route("/", post(scripted::<DB>)).route_layer(layer);
    for (key, orders) in [("long", 1), ("long-stream", 2), ("endless", 3)] {
        let first = call(&app, request(key, "")).await;
        assert_eq!(shop.committed().await, (orders, orders));
        if key != "endless" {
            assert_eq!(read(first).await.text, "x".repeat(100));
        }
        assert_eq!(verdict(&send(&app, key).await), "410 not-replayable");
    }
}

async fn a_webhook_commits_only_what_its_sender_takes_for_success<DB: Db>(shop: Shop<DB>) {
    let app =
        Router::new().route("/", post(scripted::<DB>)).route_layer(shop.once().webhook(Key::json("id")));
    let deliver = async |event| {
        let mut request = request("unused", event);
        request.headers_mut().insert("content-type", "application/json".parse().unwrap());
        verdict(&read(call(&app, request).await).await)
    };
    assert_eq!([deliver(r#"{"id":"302"}"#).await, deliver(r#"{"id":"302"}"#).await], ["302", "302"]);
    assert_eq!(deliver(r#"{"id":"204","attempt":1}"#).await, "204");
    assert_eq!(deliver(r#"{"id":"204","attempt":2}"#).await, "204 replayed");
    assert_eq!(shop.committed().await, (1, 1));
    let in_six_days = match DB::NAME {
        "SQLite" => "unixepoch('now', '+6 days')",
        _ => "now() + interval '6 days'",
    };
    assert_eq!(shop.count(&format!("dlock_records WHERE expires_at > {in_six_days}")).await, 1);
}

/// The loser succeeds too, or fails on what the winner did, as when that took the last item.
async fn with_a_useless_lock_one_key_makes_one_order<DB: Db>(shop: Shop<DB>) {
    let winner = Router::new().route("/", post(order::<DB>)).route_layer(shop.once());
    for (key, status, body) in
        [("a", StatusCode::OK, ""), ("b", StatusCode::CONFLICT, ""), ("c", StatusCode::OK, "x")]
    {
        let gate = Gate::new();
        let stop = gate.clone();
        let slow = post(async move |tx: Tx<DB>| {
            stop.pass().await;
            (status, order(tx).await)
        });
        let loser = Router::new().route("/", slow).route_layer(once(&shop.stranger().await));
        let late = tokio::spawn(call(&loser, request(key, body)));
        gate.reached().await;
        let first = send(&winner, key).await;
        gate.open();
        let late = read(late.await.unwrap()).await;
        match body {
            "" => assert_eq!((verdict(&late), late.text), ("200 replayed".into(), first.text)),
            _ => assert_eq!(verdict(&late), "422 key-reused"),
        }
    }
    assert_eq!(shop.committed().await, (3, 3));
}

async fn work_that_outlives_its_handler_commits_nothing<DB: Db>(shop: Shop<DB>) {
    let (sender, mut escaped) = tokio::sync::mpsc::unbounded_channel();
    let leaky = post(async move |mut tx: Tx<DB>| {
        DB::run(&mut tx, ORDER).await.unwrap();
        sender.send(tx).unwrap();
    });
    let app = Router::new().route("/", leaky.route_layer(shop.once()));
    assert_eq!(verdict(&send(&app, "k").await), "500 config");
    assert_names(place(escaped.recv().await.unwrap()).await, "config", "had ended");
    assert_eq!(shop.committed().await, (0, 0));
}

async fn without_a_key_there_is_a_transaction_and_no_record<DB: Db>(shop: Shop<DB>) {
    let bare = |method| Request::builder().method(method).body(Body::empty()).unwrap();
    let optional = Router::new().route("/", any(order::<DB>)).route_layer(shop.once().optional());
    let keyless = Router::new().route("/", any(order::<DB>)).route_layer(shop.keyless());
    for (app, method) in [(&optional, "GET"), (&optional, "POST"), (&keyless, "POST"), (&keyless, "POST")] {
        assert_eq!(call(app, bare(method)).await.status(), 200);
    }
    assert_eq!(shop.committed().await, (4, 0));

    let without_layer = Tx::<DB>::from_request_parts(&mut bare("POST").into_parts().0, &()).await;
    assert_names(without_layer, "config", "`IdempotencyLayer::transactional`");
}
