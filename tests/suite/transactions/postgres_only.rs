//! What only PostgreSQL does, and the ways in which it is deployed.

use std::{panic::AssertUnwindSafe, time::Duration};

use dlock_core::{LockError, Locker, records::sql::SqlRecords};
use dlock_tests::{database::Database, eventually, postgres::PgBouncer, soon};
use dlock_tower::Tx;
use futures_util::{FutureExt, TryStreamExt, future::join_all};
use sqlx::{Connection, Executor, PgPool, Postgres, SqlSafeStr, Statement, postgres::PgConnectOptions};
use tokio::time::sleep;

use super::support::*;

const LEASE: Duration = Duration::from_secs(2);

async fn short_leased(shop: &Shop<Postgres>) -> SqlRecords<Postgres> {
    let locker = Locker::builder("memory://").lease(LEASE).connect().await.unwrap();
    SqlRecords::new(&locker, shop.pool.clone()).await.unwrap()
}

#[tokio::test]
async fn a_live_handler_may_idle_for_leases_and_a_silent_one_may_not() {
    let shop = Shop::<Postgres>::open().await;
    let records = short_leased(&shop).await.retention(LEASE * 2).unwrap();
    let slow = records.once("jobs", "slow", async |mut tx| {
        let mut rows = tx.fetch("SELECT generate_series(1, 2)");
        rows.try_next().await?;
        sleep(LEASE * 5 / 2).await;
        drop(rows);
        place(tx).await
    });
    // Nothing keeps a unit alive outside `run`, as if its process were frozen.
    let silent = async {
        let unit = records.begin();
        Postgres::run(&mut unit.tx(), "SELECT pg_advisory_xact_lock(1)").await.unwrap();
        soon("its rows are freed", shop.rows("SELECT 1::bigint FROM pg_advisory_xact_lock(1)")).await;
        assert_eq!(unit.commit(&[]).await.unwrap_err().code(), "unavailable");
    };
    assert_eq!(tokio::join!(slow, silent).0, Ok(Some(())));
    // The retention counts from the commit, though `now()` stands still in a transaction.
    assert_eq!(records.once("jobs", "slow", place).await, Ok(None));
}

#[tokio::test]
async fn a_swallowed_error_on_the_bare_connection_is_no_success() {
    let shop = Shop::<Postgres>::open().await;
    let careless = async |mut tx: Tx<Postgres>| {
        Postgres::run(&mut tx, ORDER).await?;
        Postgres::run_on(&mut *tx.connection().await?, FAILING).await.unwrap_err();
        Ok::<_, LockError>(())
    };
    assert_names(shop.records.transaction(careless).await, "store", "aborted");
    assert_names(shop.records.once("jobs", "k", careless).await, "store", "aborted");
    assert_eq!(shop.committed().await, (0, 0));
}

#[tokio::test]
async fn nothing_commits_on_a_loan_whose_transaction_has_ended() {
    const GATE: &str = "SELECT pg_advisory_xact_lock(1)";
    let shop = Shop::<Postgres>::open().await;
    let mut gate = shop.pool.begin().await.unwrap();
    gate.execute(GATE).await.unwrap();
    let work = shop.records.once("jobs", "k", async |mut tx| {
        let mut connection = tx.connection().await?;
        // The server waits at the gate, or it could answer before `begin()` is cancelled.
        connection.execute(GATE).now_or_never();
        connection.begin().now_or_never();
        gate.rollback().await?;
        Ok::<_, LockError>(Postgres::run_on(&mut connection, ORDER).await?)
    });
    let outcome = AssertUnwindSafe(work).catch_unwind().await;
    assert_eq!(shop.committed().await, (0, 0));
    assert!(outcome.is_err());
}

#[tokio::test]
async fn holders_that_share_a_lock_do_not_wait_for_each_other() {
    let shop = Shop::<Postgres>::open().await;
    shop.locker
        .lock("exports")
        .await
        .unwrap()
        .protect(shop.records.transaction(place))
        .await
        .unwrap()
        .unwrap();
    let (earlier, later) =
        tokio::try_join!(shop.locker.permit("exports", 2), shop.locker.permit("exports", 2)).unwrap();
    let both = later.protect(shop.records.transaction(async |tx| {
        place(tx).await?;
        earlier.protect(shop.records.transaction(place)).await?
    }));
    assert_eq!(soon("both commit", both).await, Ok(Ok(())));
    assert_eq!(shop.count("orders").await, 3);
}

#[tokio::test]
async fn a_later_holder_waits_for_the_transaction_of_a_stale_one() {
    let shop = Shop::<Postgres>::open().await;
    let (stale, unit) = (shop.locker.lock("stock").await.unwrap(), shop.records.begin());
    stale.protect(place(unit.tx())).await.unwrap().unwrap();
    let successor = Locker::memory().lock("stock").await.unwrap();
    let read = successor.protect(shop.records.transaction(async |mut tx| {
        Ok::<i64, LockError>(sqlx::query_scalar("SELECT count(*) FROM orders").fetch_one(&mut tx).await?)
    }));
    let commit = async {
        eventually("the successor waits", || async { shop.count("pg_locks WHERE NOT granted").await == 1 })
            .await;
        unit.commit(&[]).await.unwrap();
    };
    assert_eq!(tokio::join!(read, commit).0, Ok(Ok(1)));
}

/// Many callers of a few keys under one lock, on pools that are each set up in their own way.
async fn assert_each_key_runs_once(shop: &Shop<Postgres>, pools: &[PgPool], prepares: bool) {
    let records = join_all(pools.iter().map(|pool| SqlRecords::new(&shop.locker, pool.clone()))).await;
    let work = async |mut tx: Tx<Postgres>| {
        let _guard = shop.locker.lock("stock").wait_forever().await?;
        let insert = sqlx::query("INSERT INTO orders VALUES ($1)").bind(1_i64).persistent(prepares);
        insert.execute(&mut tx).await?;
        // dlock's own statements must not depend on this.
        tx.execute("SET LOCAL search_path = pg_catalog").await?;
        Ok::<_, LockError>(())
    };
    let callers = (0..30).zip(records.iter().cycle()).map(async |(caller, records)| {
        let (records, key) = (records.as_ref().unwrap(), (caller / 3).to_string());
        eventually("the key is done", || async {
            match records.once("jobs", &key, work).await {
                Err(LockError::Busy { .. }) => false,
                Err(error) if error.to_string().contains("could not serialize") => false,
                outcome => outcome.map(|_| true).unwrap(),
            }
        })
        .await;
        assert_eq!(records.sweep().await, Ok(0));
    });
    join_all(callers).await;
    assert_eq!(shop.committed().await, (10, 10));
}

#[tokio::test]
async fn behind_pgbouncer() {
    let shop = Shop::<Postgres>::open().await;
    let Database::Postgres(server, _) = &shop.database else { unreachable!() };
    let pooler = PgBouncer::with(server.port, "default_pool_size = 3").await;
    let options = pooler.url().parse::<PgConnectOptions>().unwrap().extra_float_digits(None);
    let pools = [options.clone().statement_cache_capacity(0), options].map(PgPool::connect_lazy_with);
    assert_each_key_runs_once(&shop, &pools, false).await;
}

#[tokio::test]
async fn under_serializable_and_in_different_time_zones() {
    let shop = Shop::<Postgres>::open().await;
    let pools = ["Pacific/Kiritimati", "Pacific/Pago_Pago"].map(|zone| {
        let options = sqlx::postgres::PgPoolOptions::new().after_connect(move |connection, _| {
            let setup = format!("SET TIME ZONE '{zone}'; SET default_transaction_isolation = serializable");
            Box::pin(async move { connection.execute(sqlx::AssertSqlSafe(setup)).await.map(|_| ()) })
        });
        options.connect_lazy(&shop.location()).unwrap()
    });
    assert_each_key_runs_once(&shop, &pools, true).await;
    let in_a_day = "expires_at - now() BETWEEN interval '23 h' AND interval '24 h'";
    assert_eq!(shop.count(&format!("dlock_records WHERE {in_a_day}")).await, 10);
}

#[tokio::test]
async fn tx_is_a_whole_executor() {
    let shop = Shop::<Postgres>::open().await;
    let work = shop.records.transaction(async |mut tx| {
        sqlx::raw_sql("INSERT INTO orders VALUES (1); INSERT INTO orders VALUES (2)")
            .execute(&mut tx)
            .await?;
        let statement = tx.prepare("SELECT quantity FROM orders ORDER BY 1".into_sql_str()).await?;
        assert_eq!(tx.describe(statement.sql().clone()).await?.nullable, [Some(false)]);
        Ok::<Vec<(i64,)>, LockError>(statement.query_as().fetch_all(&mut tx).await?)
    });
    assert_eq!(work.await, Ok(vec![(1,), (2,)]));
}

#[tokio::test]
async fn a_service_with_a_schema_of_its_own_has_its_own_records() {
    let shop = Shop::<Postgres>::open().await;
    shop.rows("CREATE SCHEMA other").await;
    let other = SqlRecords::<Postgres>::new(
        &shop.locker,
        pool(&(shop.location() + "?options[search_path]=other,public"), 2),
    );
    for records in [&shop.records, &other.await.unwrap()] {
        assert_eq!(records.once("events", "m1", place).await, Ok(Some(())));
    }
}
