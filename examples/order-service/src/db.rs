//! The queries. They know nothing of locks or tokens.

use dlock_core::records::sql::Dialect;
use dlock_tower::Tx;
use serde::Serialize;
use sqlx::{FromRow, Pool, Postgres, Sqlite, query, query_as};

use crate::input::{NewOrder, Sku, User};

#[derive(Serialize, FromRow)]
pub(crate) struct Order {
    pub(crate) id: i64,
    sku: String,
    quantity: i64,
    paid: bool,
}

#[derive(Serialize, FromRow)]
pub(crate) struct Stock {
    sku: String,
    pub(crate) quantity: i64,
}

pub(crate) trait Answer<T>: Future<Output = sqlx::Result<T>> + Send {}
impl<T, F: Future<Output = sqlx::Result<T>> + Send> Answer<T> for F {}

/// This service runs on either database. One that has chosen needs only the bodies below.
pub(crate) trait Db: Dialect {
    fn insert_order(tx: &mut Tx<Self>, user: &User, new: &NewOrder, paid: bool) -> impl Answer<Order>;
    fn mark_paid(tx: &mut Tx<Self>, id: i64) -> impl Answer<Order>;
    fn orders_of(pool: &Pool<Self>, user: &User) -> impl Answer<Vec<Order>>;
    fn peek_stock(pool: &Pool<Self>, sku: &Sku) -> impl Answer<Option<Stock>>;
    fn read_stock(tx: &mut Tx<Self>, sku: &Sku) -> impl Answer<Option<Stock>>;
    fn write_stock(tx: &mut Tx<Self>, sku: &Sku, quantity: i64) -> impl Answer<Stock>;
}

const READ_STOCK: &str = "SELECT sku, quantity FROM stock WHERE sku = $1";

macro_rules! queries {
    ($db:ty, $new_stock:literal) => {
        impl Db for $db {
            async fn insert_order(
                tx: &mut Tx<Self>,
                user: &User,
                new: &NewOrder,
                paid: bool,
            ) -> sqlx::Result<Order> {
                let sql =
                    r#"INSERT INTO orders ("user", sku, quantity, paid) VALUES ($1, $2, $3, $4) RETURNING *"#;
                query_as(sql)
                    .bind(&user.0)
                    .bind(&new.sku.0)
                    .bind(new.quantity.0)
                    .bind(paid)
                    .fetch_one(tx)
                    .await
            }

            async fn mark_paid(tx: &mut Tx<Self>, id: i64) -> sqlx::Result<Order> {
                query_as("UPDATE orders SET paid = TRUE WHERE id = $1 RETURNING *")
                    .bind(id)
                    .fetch_one(tx)
                    .await
            }

            async fn orders_of(pool: &Pool<Self>, user: &User) -> sqlx::Result<Vec<Order>> {
                let sql = r#"SELECT * FROM orders WHERE "user" = $1 ORDER BY id"#;
                query_as(sql).bind(&user.0).fetch_all(pool).await
            }

            async fn peek_stock(pool: &Pool<Self>, sku: &Sku) -> sqlx::Result<Option<Stock>> {
                query_as(READ_STOCK).bind(&sku.0).fetch_optional(pool).await
            }

            async fn read_stock(tx: &mut Tx<Self>, sku: &Sku) -> sqlx::Result<Option<Stock>> {
                query_as(READ_STOCK).bind(&sku.0).fetch_optional(tx).await
            }

            async fn write_stock(tx: &mut Tx<Self>, sku: &Sku, quantity: i64) -> sqlx::Result<Stock> {
                let sql = concat!(
                    "INSERT INTO stock VALUES ",
                    $new_stock,
                    " ON CONFLICT (sku) DO UPDATE SET quantity = $2"
                );
                query(sql).bind(&sku.0).bind(quantity).execute(tx).await?;
                Ok(Stock { sku: sku.0.clone(), quantity })
            }
        }
    };
}

queries!(Postgres, "($1, $2)");
queries!(Sqlite, "($1, $2, 0)");
