//! Exactly once. The layer commits the stock, the order and the key's record together, and the lock lasts
//! until it has.

use axum::{Json, extract::State, http::StatusCode};
use dlock_core::distributed_lock;
use dlock_tower::Tx;

use crate::{
    App,
    db::{Db, Order},
    error::AppError,
    input::{NewOrder, User},
    page::demo,
    stock::left_after,
};

type Reply = Result<(StatusCode, Json<Order>), AppError>;

#[distributed_lock(handler, key = "stock:{new.sku}", locker = app.locker, wait = "30s")]
pub(crate) async fn purchase<DB: Db + 'static>(
    app: State<App<DB>>,
    user: User,
    tx: Tx<DB>,
    Json(new): Json<NewOrder>,
) -> Reply {
    purchase_unprotected(app, user, tx, Json(new)).await
}

pub(crate) async fn purchase_unprotected<DB: Db>(
    State(app): State<App<DB>>,
    user: User,
    mut tx: Tx<DB>,
    Json(new): Json<NewOrder>,
) -> Reply {
    let left = left_after(DB::read_stock(&mut tx, &new.sku).await?, new.quantity.0)?;
    // A crash from here on runs this again, so a real call takes `IdempotencyKey::scoped` as its own key.
    app.call_upstream().await;
    DB::write_stock(&mut tx, &new.sku, left).await?;
    demo::fail_if_asked()?;
    Ok((StatusCode::CREATED, Json(DB::insert_order(&mut tx, &user, &new, true).await?)))
}
