//! The bare connection, and transactions inside transactions.

use std::{error::Error, time::Duration};

use dlock_core::{LockError, Locker, records::sql::SqlRecords};
use dlock_tests::soon;
use futures_util::FutureExt;
use sqlx::Connection;

use super::support::*;

on_each_database! {
    a_dropped_savepoint_never_parts_the_work_from_its_record
    a_borrower_cannot_commit_the_work_without_its_record
    a_borrower_that_ignores_its_failed_commit_commits_nothing
    a_borrowers_rollback_stores_no_success
    a_lock_that_could_not_fence_is_refused
    a_clone_does_not_wait_for_a_loan_for_ever
    a_transaction_does_not_wait_for_the_one_around_it
}

async fn a_dropped_savepoint_never_parts_the_work_from_its_record<DB: Db>(shop: Shop<DB>) {
    for (key, writes_first) in [("before", true), ("after", false)] {
        let outcome = shop.records.once("jobs", key, async |mut tx| {
            DB::run(&mut tx, if writes_first { ORDER } else { "SELECT 1" }).await?;
            tx.connection().await?.begin().now_or_never();
            if writes_first { Ok(()) } else { place(tx).await.and(Err(LockError::store("it fails later"))) }
        });
        _ = outcome.await;
        let (orders, records) = shop.committed().await;
        assert_eq!(orders, records, "{key}");
    }
}

async fn a_borrower_cannot_commit_the_work_without_its_record<DB: Db>(shop: Shop<DB>) {
    for (last_statement, committed) in [("COMMIT", (0, 0)), ("SELECT 1", (1, 1))] {
        let work = shop.records.once("jobs", "k", async |mut tx| {
            DB::run_on(&mut *tx.connection().await?, ORDER).await?;
            Ok::<_, LockError>(DB::run_on(&mut *tx.connection().await?, last_statement).await?)
        });
        assert_eq!(work.await.is_err(), last_statement == "COMMIT");
        assert_eq!(shop.committed().await, committed, "{last_statement}");
    }
}

async fn a_borrower_that_ignores_its_failed_commit_commits_nothing<DB: Db>(shop: Shop<DB>) {
    let work = shop.records.once("jobs", "k", async |mut tx| {
        let mut connection = tx.connection().await?;
        for statement in [ORDER, "COMMIT", ORDER] {
            _ = DB::run_on(&mut connection, statement).await;
        }
        Ok::<_, LockError>(())
    });
    assert!(work.await.unwrap_err().to_string().contains("lent connection"));
    assert_eq!(shop.committed().await, (0, 0));
    assert_eq!(shop.records.once("jobs", "k", place).await, Ok(Some(())));
}

async fn a_borrowers_rollback_stores_no_success<DB: Db>(shop: Shop<DB>) {
    for ending in ["ROLLBACK", "ROLLBACK; BEGIN"] {
        let work = shop.records.once("jobs", "k", async |mut tx| {
            place(tx.clone()).await?;
            Ok::<_, LockError>(DB::run_on(&mut *tx.connection().await?, ending).await?)
        });
        let outcome = work.await;
        assert!(outcome.as_ref().is_err_and(|error| error.source().is_some()), "{outcome:?}");
        assert_names(outcome, "store", "lent connection");
        assert_eq!(shop.committed().await, (0, 0), "{ending}");
    }
}

async fn a_lock_that_could_not_fence_is_refused<DB: Db>(shop: Shop<DB>) {
    let work = shop.records.transaction(async |mut tx| {
        let early = shop.locker.lock("early").await?;
        let connection = tx.connection().await?;
        drop(early);
        assert_names(shop.locker.lock("late").await, "config", "before `tx.connection()`");
        drop((shop.locker.lock("early").await?, connection));
        shop.locker.lock("late").await.map(drop)
    });
    assert_eq!((work.await, shop.count("dlock_fences").await), (Ok(()), 1));
}

async fn a_clone_does_not_wait_for_a_loan_for_ever<DB: Db>(shop: Shop<DB>) {
    let locker = Locker::builder("memory://").lease(Duration::from_secs(1)).connect().await.unwrap();
    let records = SqlRecords::new(&locker, shop.pool.clone()).await.unwrap();
    let work = records.transaction(async |mut tx| {
        let clone = tx.clone();
        let _connection = tx.connection().await?;
        place(clone).await
    });
    assert_names(soon("it gives up", work).await, "config", "kept `connection()`");
}

async fn a_transaction_does_not_wait_for_the_one_around_it<DB: Db>(shop: Shop<DB>) {
    let guard = shop.locker.lock("stock").await.unwrap();
    let outer = guard.protect(shop.records.once("jobs", "k", async |tx| {
        shop.records.transaction(place).await?;
        place(tx).await?;
        assert_names(shop.records.transaction(place).await, "config", "inside another");
        Ok::<_, LockError>(())
    }));
    assert_eq!(soon("it ends", outer).await, Ok(Ok(Some(()))));
    assert_eq!((shop.committed().await, shop.count("dlock_fences").await), ((2, 1), 1));
}
