//! Making dlock's tables, and finding them wrong.

use axum::{Router, routing::post};
use dlock_core::records::sql::SqlRecords;
use futures_util::future::try_join_all;

use super::support::*;

on_each_database! {
    instances_may_race_to_make_them
    a_migration_can_make_them
    a_later_version_is_refused
    a_missing_table_commits_nothing
}

const DROP: &str = "DROP TABLE dlock_records; DROP TABLE dlock_fences; DROP TABLE dlock_versions";

async fn instances_may_race_to_make_them<DB: Db>(shop: Shop<DB>) {
    for _ in 0..3 {
        shop.rows(DROP).await;
        let pool = pool::<DB>(&shop.location(), 8);
        let racers = try_join_all((0..8).map(|_| SqlRecords::new(&shop.locker, pool.clone()))).await.unwrap();
        assert_eq!(racers[7].once("jobs", "k", place).await, Ok(Some(())));
    }
}

async fn a_migration_can_make_them<DB: Db>(shop: Shop<DB>) {
    shop.rows(DROP).await;
    assert_names(
        SqlRecords::migrated(&shop.locker, shop.pool.clone()).await,
        "config",
        "run their migration",
    );
    shop.rows(DB::MIGRATION).await;
    let records = SqlRecords::migrated(&shop.locker, shop.pool.clone()).await.unwrap();
    assert_eq!(records.once("jobs", "k", place).await, Ok(Some(())));
}

async fn a_later_version_is_refused<DB: Db>(shop: Shop<DB>) {
    shop.rows("UPDATE dlock_versions SET version = 2").await;
    assert_names(SqlRecords::new(&shop.locker, shop.pool.clone()).await, "config", "have version 2");
}

async fn a_missing_table_commits_nothing<DB: Db>(shop: Shop<DB>) {
    let app = Router::new().route("/", post(order::<DB>)).route_layer(shop.once());
    let fenced = async |tx| {
        let _guard = shop.locker.lock("stock").await?;
        place(tx).await
    };
    for table in ["dlock_fences", "dlock_records"] {
        shop.rows(&format!("DROP TABLE {table}")).await;
        let error = shop.records.once("jobs", "k", fenced).await.unwrap_err();
        assert!(error.to_string().contains(table), "{error}");
    }
    assert_eq!((send(&app, "k").await.status, shop.count("orders").await), (500, 0));
    shop.rows(&format!("DELETE FROM dlock_versions; {}", DB::MIGRATION)).await;
    assert_eq!(verdict(&send(&app, "k").await), "200");
    assert_eq!(shop.records.once("jobs", "k", fenced).await, Ok(Some(())));
}
