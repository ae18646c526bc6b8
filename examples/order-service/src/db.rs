use std::{
    error::Error,
    path::Path,
    sync::{Arc, Mutex, PoisonError},
    time::Duration,
};

use rusqlite::{Connection, OptionalExtension, Row, TransactionBehavior};
use serde::Serialize;

use crate::{
    error::AppError,
    input::{Sku, User},
};

/// A lock's fencing token, or `None` for a caller that holds no lock.
pub(crate) type Token = Option<u64>;

#[derive(Serialize)]
pub(crate) struct Order {
    pub(crate) id: i64,
    sku: String,
    quantity: u32,
    paid: bool,
}

#[derive(Serialize)]
pub(crate) struct Stock {
    sku: String,
    pub(crate) quantity: u32,
}

#[derive(Clone)]
pub(crate) struct Db(Arc<Mutex<Connection>>);

impl Db {
    pub(crate) fn open(file: Option<&Path>) -> Result<Self, Box<dyn Error>> {
        let mut connection = file.map_or_else(Connection::open_in_memory, Connection::open)?;
        connection.busy_timeout(Duration::from_secs(30))?;
        let setup = connection.transaction_with_behavior(TransactionBehavior::Immediate)?;
        match setup.pragma_query_value(None, "user_version", |row| row.get::<_, i32>(0))? {
            0 => setup.execute_batch(include_str!("schema.sql"))?,
            1 => {}
            other => {
                return Err(format!("its schema has version {other}, and this build reads version 1").into());
            }
        }
        setup.commit()?;
        Ok(Self(Arc::new(Mutex::new(connection))))
    }

    pub(crate) async fn insert_order(&self, user: User, sku: Sku, quantity: u32) -> Result<Order, AppError> {
        let sql = "INSERT INTO orders (user, sku, quantity) VALUES (?1, ?2, ?3) RETURNING *";
        self.run(move |db| Ok(db.query_row(sql, (user.0, sku.0, quantity), order)?)).await
    }

    pub(crate) async fn mark_paid(&self, id: i64) -> Result<Order, AppError> {
        let sql = "UPDATE orders SET paid = TRUE WHERE id = ?1 RETURNING *";
        self.run(move |db| Ok(db.query_row(sql, [id], order)?)).await
    }

    pub(crate) async fn orders_of(&self, user: User) -> Result<Vec<Order>, AppError> {
        let sql = "SELECT * FROM orders WHERE user = ?1 ORDER BY id";
        self.run(move |db| Ok(db.prepare(sql)?.query_map([user.0], order)?.collect::<Result<_, _>>()?)).await
    }

    /// With a token, the read claims the row. Fencing writes alone is not enough: an old holder could
    /// still write between its successor's read and write, and both would sell the same item.
    pub(crate) async fn read_stock(&self, sku: Sku, token: Token) -> Result<Stock, AppError> {
        self.run(move |db| {
            claim(db, &sku, token)?;
            let sql = "SELECT quantity FROM stock WHERE sku = ?1";
            let quantity = db.query_row(sql, [&sku.0], |row| row.get(0)).optional()?;
            Ok(Stock { sku: sku.0, quantity: quantity.ok_or(AppError::UnknownSku)? })
        })
        .await
    }

    pub(crate) async fn write_stock(&self, sku: Sku, quantity: u32, token: Token) -> Result<Stock, AppError> {
        self.run(move |db| {
            let sql = "INSERT INTO stock VALUES (?1, ?2, 0) ON CONFLICT DO UPDATE SET quantity = ?2";
            db.execute(sql, (&sku.0, quantity))?;
            claim(db, &sku, token)?;
            Ok(Stock { sku: sku.0, quantity })
        })
        .await
    }

    /// Runs `work` off the async threads, in a transaction that an error rolls back.
    async fn run<T: Send + 'static>(
        &self,
        work: impl FnOnce(&Connection) -> Result<T, AppError> + Send + 'static,
    ) -> Result<T, AppError> {
        let connection = self.0.clone();
        let task = tokio::task::spawn_blocking(move || {
            let mut connection = connection.lock().unwrap_or_else(PoisonError::into_inner);
            let transaction = connection.transaction()?;
            let output = work(&transaction)?;
            transaction.commit()?;
            Ok(output)
        });
        task.await.expect("a query panicked")
    }
}

/// The fence: raises the row's token to ours, and fails if a later holder has been there.
fn claim(db: &Connection, sku: &Sku, token: Token) -> Result<(), AppError> {
    let Some(token) = token else { return Ok(()) };
    let sql = "UPDATE stock SET token = max(token, ?2) WHERE sku = ?1 RETURNING token > ?2";
    let stale = db.query_row(sql, (&sku.0, token), |row| row.get(0)).optional()?;
    if stale == Some(true) { Err(AppError::StaleToken) } else { Ok(()) }
}

fn order(row: &Row) -> rusqlite::Result<Order> {
    Ok(Order {
        id: row.get("id")?,
        sku: row.get("sku")?,
        quantity: row.get("quantity")?,
        paid: row.get("paid")?,
    })
}
