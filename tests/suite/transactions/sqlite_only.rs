//! What only SQLite does.

use dlock_core::{LockError, records::sql::SqlRecords};
use sqlx::{Sqlite, SqlitePool, sqlite::SqliteConnectOptions};

use super::support::*;

#[tokio::test]
async fn a_transaction_that_sqlite_has_rolled_back_stores_no_success() {
    let shop = Shop::<Sqlite>::open().await;
    let careless = shop.records.once("jobs", "k", async |mut tx| {
        Sqlite::run(&mut tx, ORDER).await?;
        let mut connection = tx.connection().await?;
        Sqlite::run_on(&mut connection, "INSERT OR ROLLBACK INTO orders VALUES (NULL)").await.unwrap_err();
        _ = Sqlite::run_on(&mut connection, ORDER).await;
        drop(connection);
        _ = place(tx).await;
        Ok::<_, LockError>(())
    });
    let outcome = careless.await;
    assert_eq!(shop.committed().await, (0, 0));
    assert_names(outcome, "store", "dlock_transaction_is_intact");
    assert_eq!(shop.records.once("jobs", "k", place).await, Ok(Some(())));
}

#[tokio::test]
async fn a_file_that_is_read_only_or_busy_is_named() {
    let shop = Shop::<Sqlite>::open().await;
    let options =
        SqliteConnectOptions::new().filename(shop.location()).busy_timeout(std::time::Duration::ZERO);
    let open =
        async |options| SqlRecords::new(&shop.locker, SqlitePool::connect_lazy_with(options)).await.unwrap();
    let (read_only, impatient) = (open(options.clone().read_only(true)).await, open(options).await);
    assert_names(read_only.once("jobs", "k", place).await, "unavailable", "readonly");
    let writer = shop.pool.begin_with("BEGIN IMMEDIATE").await.unwrap();
    assert_names(impatient.once("jobs", "k", place).await, "unavailable", "locked");
    writer.rollback().await.unwrap();
    assert_eq!(shop.records.once("jobs", "k", place).await, Ok(Some(())));
    assert_eq!(shop.committed().await, (1, 1));
}

#[tokio::test]
async fn a_rollback_that_was_not_recognised_stores_no_success() {
    let shop = Shop::<Sqlite>::open().await;
    let work = shop.records.once("jobs", "k", async |mut tx| {
        place(tx.clone()).await?;
        // To SQLite the quote is part of a parameter's name.
        Sqlite::run_script(&mut tx, "SELECT $a('); ROLLBACK").await
    });
    assert!(work.await.is_err());
    assert_eq!(shop.committed().await, (0, 0));
}
