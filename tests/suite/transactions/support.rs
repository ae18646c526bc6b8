//! A database with a table of orders, and handlers that add to it.

use std::{ops::Deref, sync::Arc};

use axum::{
    Router,
    body::Body,
    extract::Request,
    response::{IntoResponse, Response},
};
use dlock_core::{
    LockError, Locker,
    records::sql::{Dialect, SqlRecords},
};
use dlock_tests::{
    PATIENCE,
    database::{Database, Engine},
    service::Reply,
    soon,
};
use dlock_tower::{ExactlyOnceLayer, Scope, TransactionLayer, Tx};
use futures_util::future::BoxFuture;
use http_body_util::BodyExt;
use sqlx::{Acquire, Executor, Pool, Postgres, Sqlite, pool::PoolOptions};
use tokio::sync::Semaphore;
use tower::ServiceExt;

/// sqlx's traits are awkward to ask for, so generic tests reach the database through these.
pub(super) trait Db: Dialect {
    const ENGINE: Engine;
    fn run<'a>(tx: &'a mut Tx<Self>, sql: &'static str) -> BoxFuture<'a, Result<(), LockError>>;
    fn run_script<'a>(tx: &'a mut Tx<Self>, sql: &'static str) -> BoxFuture<'a, Result<(), LockError>>;
    fn run_on<'a>(connection: &'a mut Self::Connection, sql: &'static str)
    -> BoxFuture<'a, sqlx::Result<()>>;
    fn run_in_savepoint<'a>(tx: &'a mut Tx<Self>, sql: &'static str) -> BoxFuture<'a, sqlx::Result<()>>;
}

macro_rules! db {
    ($db:ident) => {
        impl Db for $db {
            const ENGINE: Engine = Engine::$db;

            fn run<'a>(tx: &'a mut Tx<Self>, sql: &'static str) -> BoxFuture<'a, Result<(), LockError>> {
                Box::pin(async move { Ok(sqlx::query(sql).execute(tx).await.map(|_| ())?) })
            }

            fn run_script<'a>(
                tx: &'a mut Tx<Self>,
                sql: &'static str,
            ) -> BoxFuture<'a, Result<(), LockError>> {
                Box::pin(async move { Ok(tx.execute(sql).await.map(|_| ())?) })
            }

            fn run_on<'a>(
                connection: &'a mut Self::Connection,
                sql: &'static str,
            ) -> BoxFuture<'a, sqlx::Result<()>> {
                Box::pin(async move { connection.execute(sql).await.map(|_| ()) })
            }

            fn run_in_savepoint<'a>(
                tx: &'a mut Tx<Self>,
                sql: &'static str,
            ) -> BoxFuture<'a, sqlx::Result<()>> {
                Box::pin(async move {
                    let mut connection = tx.connection().await?;
                    let mut savepoint = connection.begin().await?;
                    savepoint.execute(sql).await?;
                    savepoint.commit().await
                })
            }
        }
    };
}

db!(Postgres);
db!(Sqlite);

pub(super) const ORDER: &str = "INSERT INTO orders VALUES (1)";
pub(super) const FAILING: &str = "INSERT INTO orders VALUES (NULL)";

pub(super) struct Shop<DB: Db> {
    pub(super) database: Database,
    pub(super) locker: Locker,
    pub(super) pool: Pool<DB>,
    pub(super) records: SqlRecords<DB>,
}

impl<DB: Db> Deref for Shop<DB> {
    type Target = Database;

    fn deref(&self) -> &Database {
        &self.database
    }
}

impl<DB: Db> Shop<DB> {
    pub(super) async fn open() -> Self {
        let database = Database::start(DB::ENGINE).await;
        database.rows("CREATE TABLE orders (quantity bigint NOT NULL)").await;
        let (locker, pool) = (Locker::memory(), pool(&database.location(), 10));
        let records = SqlRecords::new(&locker, pool.clone()).await.unwrap();
        Self { database, locker, pool, records }
    }

    /// What another instance has, if the lock is useless.
    pub(super) async fn stranger(&self) -> SqlRecords<DB> {
        SqlRecords::new(&Locker::memory(), self.pool.clone()).await.unwrap()
    }

    pub(super) fn once(&self) -> ExactlyOnceLayer<DB> {
        once(&self.records)
    }

    pub(super) fn keyless(&self) -> TransactionLayer<DB> {
        TransactionLayer::from_records(self.records.clone())
    }

    /// How many orders and records have been committed.
    pub(super) async fn committed(&self) -> (i64, i64) {
        (self.count("orders").await, self.count("dlock_records").await)
    }

    pub(super) async fn is_held(&self, key: &str) -> bool {
        self.locker.inspect(key).await.unwrap().is_some()
    }
}

pub(super) fn pool<DB: Db>(location: &str, connections: u32) -> Pool<DB> {
    PoolOptions::new().max_connections(connections).acquire_timeout(PATIENCE).connect_lazy(location).unwrap()
}

pub(super) fn once<DB: Db>(records: &SqlRecords<DB>) -> ExactlyOnceLayer<DB> {
    ExactlyOnceLayer::from_records(records.clone(), Scope::header("x-user"))
}

pub(super) async fn place<DB: Db>(mut tx: Tx<DB>) -> Result<(), LockError> {
    DB::run(&mut tx, ORDER).await
}

/// Places an order, and answers with bytes that no other run gives.
pub(super) async fn order<DB: Db>(tx: Tx<DB>) -> Result<String, LockError> {
    place(tx).await.map(|()| rand::random::<u64>().to_string())
}

/// A `POST` to `/` by Ann.
pub(super) fn request(key: &str, body: &'static str) -> Request {
    Request::post("/").header("x-user", "ann").header("idempotency-key", key).body(Body::from(body)).unwrap()
}

pub(super) fn call(app: &Router, request: Request) -> impl Future<Output = Response> + use<> {
    let reply = app.clone().oneshot(request);
    soon("the layer answers", async { reply.await.into_response() })
}

pub(super) async fn read(response: Response) -> Reply {
    let (head, body) = response.into_parts();
    let text = String::from_utf8(body.collect().await.unwrap().to_bytes().into()).unwrap();
    Reply { status: head.status.as_u16(), headers: head.headers, text }
}

pub(super) fn send(app: &Router, key: &str) -> impl Future<Output = Reply> + use<> {
    let response = call(app, request(key, ""));
    async { read(response.await).await }
}

/// The status, then a problem's code or `replayed`.
pub(super) fn verdict(reply: &Reply) -> String {
    if reply.text.contains("urn:dlock:problem:") {
        format!("{} {}", reply.status, reply.json()["type"].as_str().unwrap().rsplit(':').next().unwrap())
    } else if reply.headers.contains_key("idempotent-replayed") {
        format!("{} replayed", reply.status)
    } else {
        reply.status.to_string()
    }
}

/// A place where a handler stops until the test lets it go on.
#[derive(Clone)]
pub(super) struct Gate(Arc<[Semaphore; 2]>);

impl Gate {
    pub(super) fn new() -> Self {
        Self(Arc::new([Semaphore::new(0), Semaphore::new(0)]))
    }

    pub(super) async fn pass(&self) {
        self.0[0].add_permits(1);
        _ = self.0[1].acquire().await;
    }

    pub(super) async fn reached(&self) {
        soon("the gate is reached", self.0[0].acquire()).await.unwrap().forget();
    }

    pub(super) fn open(&self) {
        self.0[1].close();
    }
}

#[track_caller]
pub(super) fn assert_names<T: std::fmt::Debug>(outcome: Result<T, LockError>, code: &str, cause: &str) {
    let error = outcome.unwrap_err();
    assert!(error.code() == code && error.to_string().contains(cause), "{error:?}");
}
