//! PostgreSQL as the store of locks and records.

use dlock_tests::{
    postgres::{PgBouncer, Postgres},
    proxy::Proxy,
};
use sqlx::{Connection, PgConnection, Row, postgres::PgConnectOptions};

#[tokio::test]
async fn a_commit_survives_a_crash_and_a_promotion() {
    let mut primary = Postgres::start().await;
    primary.run("CREATE TABLE kept AS SELECT 7 AS number").await;
    primary.restart().await;
    let link = Proxy::start(primary.port).await;
    let standby = primary.standby_through(link.port).await;
    primary.freeze();
    primary.kill();
    standby.promote().await;
    let pooler = PgBouncer::start(standby.port).await;
    let options = pooler.url().parse::<PgConnectOptions>().unwrap().extra_float_digits(None);
    let mut connection = PgConnection::connect_with(&options).await.unwrap();
    let row = sqlx::raw_sql("DELETE FROM kept RETURNING number").fetch_one(&mut connection).await.unwrap();
    assert_eq!(row.get::<i32, _>(0), 7);
}
