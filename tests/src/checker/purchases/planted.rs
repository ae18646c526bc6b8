//! A stand-in for the order service on PostgreSQL, with a flaw, to show that the checker can fail.

use std::time::Duration;

use axum::{Json, Router, extract::State, http::HeaderMap, http::StatusCode, routing::post};
use dlock_core::{LockError, Locker, backend::sql::Tables, records::sql::SqlRecords};
use dlock_tower::{ExactlyOnceLayer, Scope, Tx};
use serde::Deserialize;
use sqlx::{PgPool, Postgres, query, query_scalar};
use tokio::{net::TcpListener, time::sleep};

#[derive(Debug, Clone, Copy, PartialEq, clap::ValueEnum)]
pub enum Flaw {
    /// The control: the same service must pass.
    None,
    /// The lock is kept from the transaction, and so is released before the commit.
    EarlyRelease,
    /// The work commits first, and the record in a transaction of its own.
    CommitWithoutRecord,
}

/// Those of the order service, after the flaw.
#[derive(clap::Parser)]
#[command(no_binary_name = true)]
struct Arguments {
    flaw: Flaw,
    #[arg(long)]
    listen: String,
    #[arg(long)]
    db: String,
    #[arg(long)]
    backend: String,
    #[arg(long, value_parser = humantime::parse_duration)]
    lease: Duration,
    #[arg(long)]
    work_ms: u64,
}

#[derive(Clone)]
struct Shop {
    records: SqlRecords<Postgres>,
    flaw: Flaw,
    work: Duration,
}

#[derive(Deserialize)]
struct Purchase {
    sku: String,
    quantity: i64,
}

pub async fn serve(arguments: impl IntoIterator<Item = String>) -> anyhow::Result<()> {
    let Arguments { flaw, listen, db, backend, lease, work_ms } = clap::Parser::parse_from(arguments);
    let (locker, pool) =
        (Locker::builder(backend).lease(lease).connect().await?, PgPool::connect(&db).await?);
    let migration = include_str!("../../../../examples/order-service/src/postgres.sql");
    let tables = Tables { name: "order-service", version: 1, migration };
    tables.prepare_postgres(&mut *pool.acquire().await?, None, true).await?;
    let shop =
        Shop { records: SqlRecords::new(&locker, pool).await?, flaw, work: Duration::from_millis(work_ms) };
    let once = ExactlyOnceLayer::from_records(shop.records.clone(), Scope::header("x-user-id"));
    let app = Router::new().route("/purchases", post(purchase).route_layer(once)).with_state(shop);
    Ok(axum::serve(TcpListener::bind(listen).await?, app).await?)
}

async fn purchase(
    State(shop): State<Shop>,
    headers: HeaderMap,
    tx: Tx<Postgres>,
    Json(Purchase { sku, quantity }): Json<Purchase>,
) -> Result<(StatusCode, String), LockError> {
    let sell = async |mut tx: Tx<Postgres>| {
        let lock = shop.records.locker().lock(&sku).into_future();
        let _guard =
            if shop.flaw == Flaw::EarlyRelease { tokio::spawn(lock).await.unwrap() } else { lock.await }?;
        let read = query_scalar("SELECT quantity FROM stock WHERE sku = $1").bind(&sku);
        let stock: i64 = read.fetch_one(&mut tx).await?;
        query("UPDATE stock SET quantity = $2 WHERE sku = $1")
            .bind(&sku)
            .bind(stock - quantity)
            .execute(&mut tx)
            .await?;
        let insert = query_scalar("INSERT INTO orders VALUES (DEFAULT, $1, $2, $3, TRUE) RETURNING id");
        let insert = insert.bind(headers["x-user-id"].to_str().unwrap()).bind(&sku).bind(quantity);
        Ok::<i64, LockError>(insert.fetch_one(&mut tx).await?)
    };
    let id = match shop.flaw {
        Flaw::CommitWithoutRecord => shop.records.transaction(sell).await?,
        _ => sell(tx).await?,
    };
    sleep(shop.work).await;
    Ok((StatusCode::CREATED, format!(r#"{{"id":{id},"sku":"{sku}","quantity":{quantity},"paid":true}}"#)))
}
