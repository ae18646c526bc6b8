//! A read, a slow call and a write: safe only under a lock, which fences each transaction that it covers.

use axum::{
    Json,
    extract::{Path, State},
};
use dlock_core::distributed_lock;
use serde::Deserialize;

use crate::{
    App,
    db::{Db, Stock},
    error::AppError,
    input::{AtLeast, Sku, TimelyJson},
};

type Reply = Result<Json<Stock>, AppError>;

#[derive(Deserialize)]
pub(crate) struct Amount<const LEAST: u32> {
    quantity: AtLeast<LEAST>,
}

#[distributed_lock(key = "stock:{sku}", locker = app.locker, wait = "30s")]
pub(crate) async fn reserve<DB: Db + 'static>(
    app: State<App<DB>>,
    Path(sku): Path<Sku>,
    body: TimelyJson<Amount<1>>,
) -> Reply {
    reserve_unprotected(app, Path(sku), body).await
}

/// Takes the same lock, or a reservation under way would overwrite the new quantity.
#[distributed_lock(key = "stock:{sku}", locker = app.locker, wait = "30s")]
pub(crate) async fn set<DB: Db + 'static>(
    app: State<App<DB>>,
    Path(sku): Path<Sku>,
    body: TimelyJson<Amount<0>>,
) -> Reply {
    set_unprotected(app, Path(sku), body).await
}

pub(crate) async fn read<DB: Db>(State(app): State<App<DB>>, Path(sku): Path<Sku>) -> Reply {
    DB::peek_stock(&app.pool, &sku).await?.map(Json).ok_or(AppError::UnknownSku)
}

pub(crate) async fn reserve_unprotected<DB: Db>(
    State(app): State<App<DB>>,
    Path(sku): Path<Sku>,
    TimelyJson(body): TimelyJson<Amount<1>>,
) -> Reply {
    // The read is fenced too, or an old holder could write between it and the write.
    let stock = app.transaction(async |mut tx| DB::read_stock(&mut tx, &sku).await).await?;
    let left = left_after(stock, body.quantity.0)?;
    app.call_upstream().await;
    app.transaction(async |mut tx| DB::write_stock(&mut tx, &sku, left).await).await.map(Json)
}

pub(crate) async fn set_unprotected<DB: Db>(
    State(app): State<App<DB>>,
    Path(sku): Path<Sku>,
    TimelyJson(body): TimelyJson<Amount<0>>,
) -> Reply {
    app.transaction(async |mut tx| DB::write_stock(&mut tx, &sku, body.quantity.0).await).await.map(Json)
}

pub(crate) fn left_after(stock: Option<Stock>, wanted: i64) -> Result<i64, AppError> {
    match stock.ok_or(AppError::UnknownSku)?.quantity {
        left if left < wanted => Err(AppError::SoldOut { left }),
        enough => Ok(enough - wanted),
    }
}
