//! An order service that places no order twice and oversells no stock, however many instances run.

mod config;
mod db;
mod error;
mod input;
mod operations;
mod orders;
mod stock;

use std::{error::Error, io, net::SocketAddr, process::ExitCode, time::Duration};

use axum::{
    Router,
    response::Html,
    routing::{get, post},
};
use clap::Parser;
use config::Config;
use db::Db;
use dlock_core::Locker;
use dlock_tower::{IdempotencyLayer, LockLayer, Scope};
use tokio::net::TcpListener;
use tracing_subscriber::EnvFilter;

#[derive(Clone)]
struct App {
    locker: Locker,
    /// Keeps the idempotency records. Usually a clone of `locker`.
    records: Locker,
    db: Db,
    work: Duration,
    body_timeout: Duration,
}

impl App {
    /// Stands in for a payment provider or a warehouse.
    async fn call_upstream(&self) {
        tokio::time::sleep(self.work).await;
    }
}

fn guarded_routes(app: &App) -> Result<Router<App>, String> {
    let user = Scope::header(input::USER_HEADER);
    let double_clicks = LockLayer::duplicates(&app.locker, user.clone()).body_timeout(app.body_timeout);
    let retries = IdempotencyLayer::new(&app.records, user).map_err(|error| format!("--records: {error}"))?;
    let retries = retries.body_timeout(app.body_timeout);
    Ok(Router::new()
        .route("/checkout", post(orders::place).route_layer(double_clicks))
        .route("/orders", post(orders::place).route_layer(retries).get(orders::list))
        .route("/stock/{sku}", get(stock::read).put(stock::set))
        .route("/stock/{sku}/reserve", post(stock::reserve)))
}

/// The same routes with no guard, to show what the guards prevent.
fn unprotected_routes() -> Router<App> {
    Router::new()
        .route("/checkout", post(orders::place))
        .route("/orders", post(orders::place).get(orders::list))
        .route("/stock/{sku}", get(stock::read).put(stock::set_unprotected))
        .route("/stock/{sku}/reserve", post(stock::reserve_unprotected))
}

async fn serve(config: Config) -> Result<(), Box<dyn Error>> {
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
    let db = Db::open(config.db.as_deref()).map_err(|error| format!("--db: {error}"))?;
    let app = App {
        locker,
        records,
        db,
        work: Duration::from_millis(config.work_ms),
        body_timeout: config.body_timeout,
    };

    let routes = if config.unprotected { unprotected_routes() } else { guarded_routes(&app)? };
    let routes = routes.merge(operations).route("/", get(Html(include_str!("page.html"))));
    let stop = stop_signal()?;
    announce(address);
    axum::serve(listener, routes.with_state(app.clone())).with_graceful_shutdown(stop).await?;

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

fn stop_signal() -> io::Result<impl Future<Output = ()>> {
    #[cfg(unix)]
    let mut terminate = tokio::signal::unix::signal(tokio::signal::unix::SignalKind::terminate())?;
    #[cfg(windows)]
    let mut terminate = tokio::signal::windows::ctrl_close()?;
    Ok(async move {
        tokio::select! {
            _ = tokio::signal::ctrl_c() => {}
            _ = terminate.recv() => {}
        }
    })
}

#[tokio::main]
async fn main() -> ExitCode {
    let filter = EnvFilter::try_from_default_env().unwrap_or_else(|_| "warn".into());
    tracing_subscriber::fmt().with_env_filter(filter).with_writer(io::stderr).init();
    if let Err(error) = serve(Config::parse()).await {
        eprintln!("error: {error}");
        return ExitCode::FAILURE;
    }
    ExitCode::SUCCESS
}
