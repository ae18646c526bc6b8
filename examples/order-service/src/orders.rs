//! Nothing here knows of duplicates. The layers in front of `place` stop them.

use axum::{Json, extract::State, http::StatusCode};
use serde::Deserialize;

use crate::{
    App,
    db::Order,
    error::AppError,
    input::{AtLeast, Sku, TimelyJson, User},
};

#[derive(Deserialize)]
pub(crate) struct NewOrder {
    sku: Sku,
    quantity: AtLeast<1>,
}

pub(crate) async fn place(
    State(app): State<App>,
    user: User,
    TimelyJson(new): TimelyJson<NewOrder>,
) -> Result<(StatusCode, Json<Order>), AppError> {
    let order = app.db.insert_order(user, new.sku, new.quantity.0).await?;
    app.call_upstream().await;
    Ok((StatusCode::CREATED, Json(app.db.mark_paid(order.id).await?)))
}

pub(crate) async fn list(State(app): State<App>, user: User) -> Result<Json<Vec<Order>>, AppError> {
    Ok(Json(app.db.orders_of(user).await?))
}
