//! A read, a slow call and a write: safe only under a lock, with its token checked by the database.

use axum::{
    Json,
    extract::{Path, State},
};
use dlock_core::distributed_lock;
use serde::Deserialize;

use crate::{
    App,
    db::{Stock, Token},
    error::AppError,
    input::{AtLeast, Sku, TimelyJson},
};

type Reply = Result<Json<Stock>, AppError>;

#[derive(Deserialize)]
pub(crate) struct Amount<const LEAST: u32> {
    quantity: AtLeast<LEAST>,
}

#[distributed_lock(key = "stock:{sku}", locker = app.locker, wait = "30s", guard = lock)]
pub(crate) async fn reserve(
    State(app): State<App>,
    Path(sku): Path<Sku>,
    TimelyJson(body): TimelyJson<Amount<1>>,
) -> Reply {
    take(&app, sku, body.quantity.0, Some(lock.token())).await
}

/// Takes the same lock, or a reservation under way would overwrite the new quantity.
#[distributed_lock(key = "stock:{sku}", locker = app.locker, wait = "30s", guard = lock)]
pub(crate) async fn set(
    State(app): State<App>,
    Path(sku): Path<Sku>,
    TimelyJson(body): TimelyJson<Amount<0>>,
) -> Reply {
    Ok(Json(app.db.write_stock(sku, body.quantity.0, Some(lock.token())).await?))
}

pub(crate) async fn read(State(app): State<App>, Path(sku): Path<Sku>) -> Reply {
    Ok(Json(app.db.read_stock(sku, None).await?))
}

async fn take(app: &App, sku: Sku, wanted: u32, token: Token) -> Reply {
    let stock = app.db.read_stock(sku.clone(), token).await?;
    let left = stock.quantity.checked_sub(wanted).ok_or(AppError::SoldOut { left: stock.quantity })?;
    app.call_upstream().await;
    Ok(Json(app.db.write_stock(sku, left, token).await?))
}

pub(crate) async fn reserve_unprotected(
    app: State<App>,
    Path(sku): Path<Sku>,
    TimelyJson(body): TimelyJson<Amount<1>>,
) -> Reply {
    take(&app, sku, body.quantity.0, None).await
}

pub(crate) async fn set_unprotected(
    app: State<App>,
    Path(sku): Path<Sku>,
    TimelyJson(body): TimelyJson<Amount<0>>,
) -> Reply {
    Ok(Json(app.db.write_stock(sku, body.quantity.0, None).await?))
}
