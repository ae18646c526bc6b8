//! Nothing here knows of duplicates. The layers in front of `place` stop them.

use axum::{Json, extract::State, http::StatusCode};

use crate::{
    App,
    db::{Db, Order},
    error::AppError,
    input::{NewOrder, TimelyJson, User},
};

pub(crate) async fn place<DB: Db>(
    State(app): State<App<DB>>,
    user: User,
    TimelyJson(new): TimelyJson<NewOrder>,
) -> Result<(StatusCode, Json<Order>), AppError> {
    let order = app.transaction(async |mut tx| DB::insert_order(&mut tx, &user, &new, false).await).await?;
    app.call_upstream().await;
    let paid = app.transaction(async |mut tx| DB::mark_paid(&mut tx, order.id).await).await?;
    Ok((StatusCode::CREATED, Json(paid)))
}

pub(crate) async fn list<DB: Db>(
    State(app): State<App<DB>>,
    user: User,
) -> Result<Json<Vec<Order>>, AppError> {
    Ok(Json(DB::orders_of(&app.pool, &user).await?))
}
