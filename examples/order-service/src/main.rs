//! An order service that places no order twice and oversells no stock, however many instances run.

mod config;
mod db;
mod error;
mod input;
mod operations;
mod orders;
mod page;
mod pools;
mod purchases;
mod server;
mod stock;

use std::{error::Error, io, net::SocketAddr, process::ExitCode, time::Duration};

use axum::{
    Router, middleware,
    routing::{get, post},
};
use clap::Parser;
use config::Config;
use db::Db;
use dlock_core::{Locker, records::sql::SqlRecords};
use dlock_tower::{ExactlyOnceLayer, IdempotencyLayer, LockLayer, Scope, TransactionLayer, Tx};
use error::AppError;
use sqlx::Pool;
use tokio::net::TcpListener;
use tracing_subscriber::EnvFilter;

struct App<DB: Db> {
    locker: Locker,
    /// Keeps the idempotency records of `/orders`. Usually a clone of `locker`.
    records: Locker,
    pool: Pool<DB>,
    /// dlock's records and fences in the shop's own database.
    sql: SqlRecords<DB>,
    work: Duration,
    body_timeout: Duration,
}

impl<DB: Db> Clone for App<DB> {
    fn clone(&self) -> Self {
        let (locker, records) = (self.locker.clone(), self.records.clone());
        Self { locker, records, pool: self.pool.clone(), sql: self.sql.clone(), ..*self }
    }
}

impl<DB: Db> App<DB> {
    /// Stands in for a payment provider or a warehouse.
    async fn call_upstream(&self) {
        page::demo::time_upstream(tokio::time::sleep(self.work)).await;
    }

    /// Commits `work` by itself, fenced by whatever locks the caller holds.
    async fn transaction<T, F>(&self, work: impl FnOnce(Tx<DB>) -> F) -> Result<T, AppError>
    where
        F: Future<Output = sqlx::Result<T>>,
    {
        self.sql.transaction(|tx| async { Ok(work(tx).await?) }).await
    }
}

fn guarded_routes<DB: Db>(app: &App<DB>) -> Result<Router<App<DB>>, String> {
    let user = Scope::header(input::USER_HEADER);
    let once = ExactlyOnceLayer::from_records(app.sql.clone(), user.clone()).body_timeout(app.body_timeout);
    let double_clicks = LockLayer::duplicates(&app.locker, user.clone()).body_timeout(app.body_timeout);
    let retries = IdempotencyLayer::new(&app.records, user).map_err(|error| format!("--records: {error}"))?;
    let retries = retries.body_timeout(app.body_timeout);
    Ok(Router::new()
        .route("/purchases", post(purchases::purchase).route_layer(once))
        .route("/checkout", post(orders::place).route_layer(double_clicks))
        .route("/orders", post(orders::place).route_layer(retries).get(orders::list))
        .route("/stock/{sku}", get(stock::read).put(stock::set))
        .route("/stock/{sku}/reserve", post(stock::reserve)))
}

/// The same routes with no guard, to show what the guards prevent.
fn unprotected_routes<DB: Db>(app: &App<DB>) -> Router<App<DB>> {
    let transaction = TransactionLayer::from_records(app.sql.clone()).body_timeout(app.body_timeout);
    Router::new()
        .route("/purchases", post(purchases::purchase_unprotected).route_layer(transaction))
        .route("/checkout", post(orders::place))
        .route("/orders", post(orders::place).get(orders::list))
        .route("/stock/{sku}", get(stock::read).put(stock::set_unprotected))
        .route("/stock/{sku}/reserve", post(stock::reserve_unprotected))
}

async fn start(config: Config) -> Result<(), Box<dyn Error>> {
    if let Some(url) = config.db.as_deref().and_then(pools::url) {
        let pool = pools::postgres(url).await.map_err(|error| format!("--db: {error}"))?;
        return serve(config, pool).await;
    }
    let (pool, _open) =
        pools::sqlite(config.db.as_deref()).await.map_err(|error| format!("--db: {error}"))?;
    serve(config, pool).await
}

async fn serve<DB: Db>(config: Config, pool: Pool<DB>) -> Result<(), Box<dyn Error>> {
    let operations = operations::routes()?;
    let listener = TcpListener::bind(&config.listen).await.map_err(|error| format!("--listen: {error}"))?;
    let address = listener.local_addr()?;
    let connect =
        |url| Locker::builder(url).lease(config.lease).label(format!("orders on {address}")).connect();
    let locker = connect(config.backend).await.map_err(|error| format!("--backend: {error}"))?;
    let records = match config.records {
        Some(url) => connect(url).await.map_err(|error| format!("--records: {error}"))?,
        None => locker.clone(),
    };
    let sql = SqlRecords::new(&locker, pool.clone()).await.map_err(|error| format!("--db: {error}"))?;
    let work = Duration::from_millis(config.work_ms);
    let app = App { locker, records, pool, sql, work, body_timeout: config.body_timeout };

    let routes = if config.unprotected { unprotected_routes(&app) } else { guarded_routes(&app)? };
    let routes = routes.layer(middleware::from_fn(page::demo::observe));
    let routes = routes.merge(operations).merge(page::routes(!config.unprotected));
    let stop = server::stop_signal()?;
    announce(address);
    server::serve(listener, routes.with_state(app.clone()), stop).await?;

    // Handlers whose clients have hung up may still be running.
    app.locker.shutdown().await;
    app.records.shutdown().await;
    Ok(())
}

fn announce(address: SocketAddr) {
    println!(
        r#"Listening on http://{address}
Open it in a browser, or send one checkout 20 times at once:

  seq 20 | xargs -P 20 -I @ curl -s -o /dev/null -w '%{{http_code}}\n' http://{address}/checkout \
    -H 'X-User-Id: ann' -H 'Content-Type: application/json' -d '{{"sku":"apple","quantity":1}}' | sort | uniq -c"#
    );
}

#[tokio::main]
async fn main() -> ExitCode {
    let filter = EnvFilter::try_from_default_env().unwrap_or_else(|_| "warn".into());
    tracing_subscriber::fmt().with_env_filter(filter).with_writer(io::stderr).init();
    if let Err(error) = start(Config::parse()).await {
        eprintln!("error: {error}");
        return ExitCode::FAILURE;
    }
    ExitCode::SUCCESS
}
