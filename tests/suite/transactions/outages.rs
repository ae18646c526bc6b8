//! PostgreSQL or the lock store in trouble: the cause is named, nothing commits, and the key is free.

use std::time::Duration;

use axum::{Router, routing::post};
use dlock_core::{LockError, Locker, records::sql::SqlRecords};
use dlock_tests::{
    database::Database,
    eventually,
    postgres::url_at,
    proxy::{Proxy, Trap},
    redis::Redis,
};
use dlock_tower::Tx;
use sqlx::{Postgres, postgres::PgPoolOptions};

use super::support::*;

async fn impatient(shop: &Shop<Postgres>, url: &str) -> SqlRecords<Postgres> {
    let pool = PgPoolOptions::new().max_connections(1).acquire_timeout(Duration::from_secs(5));
    SqlRecords::new(&shop.locker, pool.connect_lazy(url).unwrap()).await.unwrap()
}

async fn assert_runs_once(shop: &Shop<Postgres>) {
    assert_eq!(shop.committed().await, (0, 0));
    assert_eq!(shop.records.once("jobs", "k", place).await, Ok(Some(())));
}

#[tokio::test]
async fn a_database_that_is_down() {
    let mut shop = Shop::<Postgres>::open().await;
    let records = impatient(&shop, &shop.location()).await;
    let app = Router::new().route("/", post(order::<Postgres>)).route_layer(once(&records));
    let Database::Postgres(server, _) = &mut shop.database else { unreachable!() };
    let crash = records.once("jobs", "k", async |tx| place(tx).await.map(|()| server.kill()));
    assert_eq!(crash.await.unwrap_err().code(), "unavailable");
    let (job, reply) = tokio::join!(records.once("jobs", "k", place), send(&app, "k"));
    assert_names(job, "unavailable", "it is down");
    assert_eq!(verdict(&reply), "503 unavailable");
    server.restart().await;
    assert_runs_once(&shop).await;
    assert_eq!(verdict(&send(&app, "k").await), "200");
}

#[tokio::test]
async fn a_database_that_is_read_only() {
    let shop = Shop::<Postgres>::open().await;
    let records = impatient(&shop, &(shop.location() + "?options[default_transaction_read_only]=on")).await;
    assert_names(records.once("jobs", "k", place).await, "unavailable", "read-only");
    let app = Router::new().route("/", post(async || "no SQL of its own")).route_layer(once(&records));
    assert_eq!(verdict(&send(&app, "k").await), "503 unavailable");
    assert_runs_once(&shop).await;
}

#[tokio::test]
async fn no_connection_to_spare() {
    let shop = Shop::<Postgres>::open().await;
    let records = impatient(&shop, &shop.location()).await;
    let unit = records.begin();
    place(unit.tx()).await.unwrap();
    assert_names(records.once("jobs", "k", place).await, "unavailable", "out of connections");
    unit.roll_back().await;

    let Database::Postgres(server, _) = &shop.database else { unreachable!() };
    let proxy = Proxy::start(server.port).await;
    shop.rows("CREATE ROLE shop LOGIN PASSWORD 'secret' IN ROLE pg_read_all_data").await;
    let records = impatient(&shop, &url_at(proxy.port).replace("postgres@", "shop:secret@")).await;
    shop.rows("ALTER ROLE shop CONNECTION LIMIT 0").await;
    proxy.reset();
    assert_names(records.once("jobs", "k", place).await, "unavailable", "out of connections");
    assert_runs_once(&shop).await;
}

#[tokio::test]
async fn a_role_needs_only_the_documented_rights() {
    let shop = Shop::<Postgres>::open().await;
    shop.rows(
        "CREATE ROLE shop LOGIN PASSWORD 'secret'; GRANT ALL ON orders TO shop; \
         GRANT SELECT ON dlock_versions, dlock_records TO shop",
    )
    .await;
    let records = impatient(&shop, &shop.location().replace("postgres@", "shop:secret@")).await;
    assert_names(
        records.once("jobs", "k", place).await,
        "config",
        "permission denied for table dlock_records",
    );
    assert_eq!(shop.committed().await, (0, 0));
    shop.rows("GRANT SELECT, INSERT, UPDATE, DELETE ON dlock_records, dlock_fences TO shop").await;
    let guard = shop.locker.lock("stock").await.unwrap();
    assert_eq!(guard.protect(records.once("jobs", "k", place)).await, Ok(Ok(Some(()))));
    assert_eq!(records.sweep().await, Ok(0));

    shop.rows("DROP TABLE dlock_records, dlock_fences, dlock_versions").await;
    let pool = pool::<Postgres>(&shop.location().replace("postgres@", "shop:secret@"), 1);
    assert_names(SqlRecords::new(&shop.locker, pool).await, "config", "run their migration");
}

/// Two jobs that each take one step, wait for the other, and take another.
async fn clash(records: &SqlRecords<Postgres>, steps: [[&'static str; 2]; 2], cause: &str) {
    let both = tokio::sync::Barrier::new(2);
    let job = async |key, [first, second]: [&'static str; 2]| {
        let work = async |mut tx: Tx<Postgres>| {
            Postgres::run(&mut tx, first).await?;
            both.wait().await;
            Postgres::run(&mut tx, second).await
        };
        (key, records.once(cause, key, work).await)
    };
    let mut outcomes = <[_; 2]>::from(tokio::join!(job("one", steps[0]), job("other", steps[1])));
    outcomes.sort_by_key(|(_, outcome)| outcome.is_err());
    let [(_, won), (loser, lost)] = outcomes;
    assert_eq!(won, Ok(Some(())));
    assert_names(lost, "unavailable", cause);
    assert_eq!(records.once(cause, loser, place).await, Ok(Some(())));
}

#[tokio::test]
async fn a_deadlock_and_a_serialisation_failure() {
    let shop = Shop::<Postgres>::open().await;
    let (one, two) = ("SELECT pg_advisory_xact_lock(1)", "SELECT pg_advisory_xact_lock(2)");
    clash(&shop.records, [[one, two], [two, one]], "deadlock").await;
    let strict = pool(&(shop.location() + "?options[default_transaction_isolation]=serializable"), 2);
    let strict = SqlRecords::new(&shop.locker, strict).await.unwrap();
    clash(&strict, [["SELECT count(*) FROM orders", ORDER]; 2], "could not serialize").await;
    assert_eq!(shop.committed().await, (3, 4));
}

#[tokio::test]
async fn a_connection_cut_during_the_commit() {
    let shop = Shop::<Postgres>::open().await;
    let Database::Postgres(server, _) = &shop.database else { unreachable!() };
    let proxy = std::sync::Arc::new(Proxy::start(server.port).await);
    let locker = Locker::builder("memory://").lease(Duration::from_secs(3600)).connect().await.unwrap();
    let records = SqlRecords::new(&locker, pool::<Postgres>(&url_at(proxy.port), 2)).await.unwrap();
    let cut = |trap| {
        let (proxy, locker) = (proxy.clone(), locker.clone());
        let handler = post(async move |tx: Tx<Postgres>| {
            let _guard = locker.lock(format!("{trap:?}")).await?;
            let reply = order(tx).await;
            proxy.trap("COMMIT", trap);
            reply
        });
        Router::new().route("/", handler.route_layer(once(&records)))
    };
    let plain = Router::new().route("/", post(order::<Postgres>).route_layer(shop.once()));

    let (first, retry) = (send(&cut(Trap::LoseReply), "a").await, send(&plain, "a").await);
    assert_eq!((verdict(&first), &first.text), ("200 replayed".into(), &retry.text));
    assert_eq!(locker.inspect("LoseReply").await, Ok(None));

    assert_eq!(verdict(&send(&cut(Trap::LoseRequest), "b").await), "503 unavailable");
    assert!(locker.inspect("LoseRequest").await.unwrap().is_some(), "the commit might still have come");
    assert_eq!(verdict(&send(&plain, "b").await), "200");
    assert_eq!(shop.committed().await, (2, 2));

    let keyless =
        records.transaction(async |tx| place(tx).await.map(|()| proxy.trap("COMMIT", Trap::LoseReply)));
    assert_names(keyless.await, "store", "may have committed");
}

#[tokio::test]
async fn with_the_lock_store_down_replays_go_on_and_nothing_runs() {
    let (shop, mut redis) = tokio::join!(Shop::<sqlx::Sqlite>::open(), Redis::start());
    let locker = Locker::builder(redis.url()).lease(Duration::from_secs(2)).connect().await.unwrap();
    let records = SqlRecords::new(&locker, shop.pool.clone()).await.unwrap();
    assert_eq!(records.once("jobs", "done", place).await, Ok(Some(())));
    redis.stop();
    assert_eq!(records.once("jobs", "done", place).await, Ok(None));
    assert!(matches!(records.once("jobs", "new", place).await, Err(LockError::Unavailable { .. })));
    redis.restart().await;
    eventually("it runs", || async { records.once("jobs", "new", place).await == Ok(Some(())) }).await;
    assert_eq!(shop.committed().await, (2, 2));
}
