//! `POST /purchases`, and the service on each database. The checker has the runs under faults.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use dlock_tests::{
    database::{Database, Engine},
    redis::Redis,
};

use super::shop::{ANN, Shop, checkout, instance, order, purchase, reserve};

async fn purchases_sell_exactly_the_stock(db: Database, backend: String) {
    let shop = Shop::on(db, &format!("--backend {backend} --work-ms 20")).await;
    assert_eq!(purchase(&shop.one, "first").await.status, 404);
    shop.stock_up(12).await;
    let (first, retry) = (purchase(&shop.one, "first").await, purchase(&shop.other, "first").await);
    assert_eq!((first.status, &*first.text), (201, r#"{"id":1,"sku":"apple","quantity":1,"paid":true}"#));
    assert_eq!((retry.status, &retry.text), (201, &first.text));
    assert_eq!(retry.headers["idempotent-replayed"], "true");
    assert_eq!(shop.other.send("GET /orders", &[ANN], "").await.text, format!("[{}]", first.text));

    assert_eq!(reserve(&shop.other).await.status, 200);
    let keys = AtomicUsize::new(0);
    let statuses = shop.burst(30, |service| purchase(service, &keys.fetch_add(1, Relaxed).to_string())).await;
    assert_eq!(statuses, [(201, 10), (422, 20)]);
    assert_eq!((shop.stock().await, shop.paid_orders().await), (0, 11));

    assert_eq!(purchase(&shop.one, "late").await.json()["type"], "urn:dlock:problem:sold-out");
    shop.stock_up(1).await;
    assert_eq!(purchase(&shop.other, "late").await.status, 201);
    assert_eq!((checkout(&shop.one).await.status, order(&shop.other).await.status), (201, 201));
    assert_eq!(
        (shop.one.get("/stock/apple").await.json()["quantity"].as_i64(), shop.paid_orders().await),
        (Some(0), 14)
    );
}

#[tokio::test]
async fn on_sqlite() {
    let redis = Redis::start().await;
    purchases_sell_exactly_the_stock(Database::start(Engine::Sqlite).await, redis.url()).await;
}

#[tokio::test]
async fn on_postgres() {
    let redis = Redis::start().await;
    purchases_sell_exactly_the_stock(Database::start(Engine::Postgres).await, redis.url()).await;
}

#[tokio::test]
async fn on_nothing_but_postgres() {
    let db = Database::start(Engine::Postgres).await;
    let backend = db.location();
    purchases_sell_exactly_the_stock(db, backend).await;
}

#[tokio::test]
async fn with_no_server_at_all() {
    let service = instance("--work-ms 0").await;
    service.send("PUT /stock/apple", &[], r#"{"quantity":5}"#).await;
    assert_eq!(purchase(&service, "k").await.text, purchase(&service, "k").await.text);
    assert_eq!(service.get("/stock/apple").await.json()["quantity"], 4);
}

#[tokio::test]
async fn unprotected_a_retry_buys_again() {
    let shop = Shop::open("--unprotected --work-ms 0").await;
    shop.stock_up(5).await;
    assert_eq!(shop.burst(2, |service| purchase(service, "k")).await, [(201, 2)]);
    assert_eq!((shop.stock().await, shop.orders().await), (3, 2));
}

/// The sample has two orders of Ann's, the second unpaid, and 7 apples.
#[tokio::test]
async fn a_database_of_0_1_0_opens_whole() {
    let db = Database::start(Engine::Sqlite).await;
    std::fs::write(db.location(), include_bytes!("sample-0.1.0.sqlite")).unwrap();
    let shop = Shop::on(db, "--work-ms 0").await;
    assert_eq!(
        shop.one.send("GET /orders", &[ANN], "").await.text,
        r#"[{"id":1,"sku":"apple","quantity":2,"paid":true},{"id":2,"sku":"груша","quantity":1,"paid":false}]"#
    );
    assert_eq!(purchase(&shop.one, "k").await.json()["id"], 3);
    assert_eq!(reserve(&shop.one).await.json()["quantity"], 5);
    assert_eq!(shop.db.number("PRAGMA user_version").await, 1);
}
