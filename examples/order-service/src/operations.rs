//! Routes for whoever runs the service. A real one would keep them off the public address.

use std::time::Duration;

use axum::{Json, Router, extract::State, routing::get};
use dlock_core::{Holder, LockError, LockInfo};
use metrics_exporter_prometheus::{BuildError, PrometheusBuilder};
use serde_json::{Value, json};

use crate::{App, db::Db};

const MOST_LOCKS_SHOWN: usize = 100;
/// A store with many other keys gives page after empty page.
const MOST_PAGES: usize = 10;

pub(crate) fn routes<DB: Db>() -> Result<Router<App<DB>>, BuildError> {
    let metrics = PrometheusBuilder::new().install_recorder()?;
    let upkeep = metrics.clone();
    // Samples pile up between scrapes unless they are folded in.
    tokio::spawn(async move {
        loop {
            tokio::time::sleep(Duration::from_secs(5)).await;
            upkeep.run_upkeep();
        }
    });
    Ok(Router::new()
        .route("/healthz", get(health))
        .route("/metrics", get(async move || metrics.render()))
        .route("/locks", get(locks)))
}

async fn health<DB: Db>(State(app): State<App<DB>>) -> Result<&'static str, LockError> {
    tokio::try_join!(app.locker.health(), app.records.health())?;
    Ok("ok\n")
}

async fn locks<DB: Db>(State(app): State<App<DB>>) -> Result<Json<Vec<Value>>, LockError> {
    let mut page = app.locker.list("").await?;
    let mut locks = page.locks;
    for _ in 1..MOST_PAGES {
        let Some(cursor) = page.next.filter(|_| locks.len() < MOST_LOCKS_SHOWN) else { break };
        page = app.locker.list("").after(cursor).await?;
        locks.append(&mut page.locks);
    }
    locks.sort_by(|one, other| one.key.cmp(&other.key));
    Ok(Json(locks.iter().take(MOST_LOCKS_SHOWN).map(describe_lock).collect()))
}

fn describe_lock(lock: &LockInfo) -> Value {
    let holders: Vec<_> = lock.holders.iter().map(describe_holder).collect();
    json!({ "key": lock.key, "waiters": lock.waiters, "holders": holders })
}

fn describe_holder(holder: &Holder) -> Value {
    let identity = holder.identity.as_ref();
    json!({
        "host": identity.map(|identity| &identity.host),
        "process": identity.map(|identity| identity.process),
        "label": identity.map(|identity| &identity.label),
        "held_ms": holder.held_for.map(|time| time.as_millis()),
        "lease_left_ms": holder.lease_left.map(|time| time.as_millis()),
    })
}
