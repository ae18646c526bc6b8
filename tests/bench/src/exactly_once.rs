//! One insert in a PostgreSQL transaction: alone, made exactly-once by hand, and under dlock's layer.

use std::time::{Duration, UNIX_EPOCH};

use axum::{
    Router,
    extract::State,
    http::{HeaderMap, StatusCode},
    routing::post,
    serve::ListenerExt,
};
use dlock_core::{
    LockError, Locker, distributed_lock,
    records::{KeyKind, ReplyEncoder, record_id, scope_digest},
};
use dlock_tests::{postgres::Postgres as Server, redis::Redis};
use dlock_tower::{IdempotencyLayer, Scope, Tx};
use sqlx::{PgExecutor, PgPool, Postgres, postgres::PgPoolOptions, query};
use tokio::net::TcpListener;

use crate::{
    http::load,
    measure::{Rounds, median},
    report::Report,
};

const ROUTES: [&str; 4] = ["/dlock", "/by-hand", "/least", "/bare"];
const ACCOUNTS: u64 = 10_000;

const LOOK_UP: &str = "SELECT fingerprint, reply FROM dlock_records WHERE id = $1 AND expires_at > now()";
const BEGIN: &str = "BEGIN; SET LOCAL idle_in_transaction_session_timeout = 10000";
const FENCE: &str = "INSERT INTO dlock_fences AS fence \
                     VALUES ($1, $2, clock_timestamp(), date_trunc('hour', clock_timestamp()) + interval '3 h') \
                     ON CONFLICT (name) DO UPDATE \
                     SET token = $2, raised_at = clock_timestamp(), expires_at = excluded.expires_at \
                     WHERE fence.token <= $2";
const RECORD: &str =
    "INSERT INTO dlock_records VALUES ($1, $2, $3, $4, $5, $6, $7, clock_timestamp() + interval '1 day')";
const LEAST_FENCE: &str = "INSERT INTO dlock_fences AS fence VALUES ($1, $2, now(), 'infinity') \
                           ON CONFLICT (name) DO UPDATE SET token = $2 WHERE fence.token <= $2";
const EMPTY_RECORD: &str =
    "INSERT INTO dlock_records VALUES ($1, $1, '', '', '', '', 0, now() + interval '1 day')";
const FILL: &str = "INSERT INTO dlock_records \
                    SELECT sha256(int4send(n)), sha256(''), repeat('reply', 20)::bytea, 'key', 'POST /orders', \
                    '1|host|', 0, now() + interval '1 day' FROM generate_series(1, 1000000) AS n";

#[derive(Clone)]
struct App {
    locker: Locker,
    pool: PgPool,
}

fn key(headers: &HeaderMap) -> &str {
    headers["idempotency-key"].to_str().unwrap()
}

/// Keys count up, so requests that run together have different accounts.
fn account(headers: &HeaderMap) -> u64 {
    key(headers).rsplit('-').next().unwrap().parse::<u64>().unwrap() % ACCOUNTS
}

async fn insert(transaction: impl PgExecutor<'_>, account: u64) -> Result<(), LockError> {
    query("INSERT INTO orders (account) VALUES ($1)").bind(account as i64).execute(transaction).await?;
    Ok(())
}

async fn bare(State(app): State<App>, headers: HeaderMap) -> Result<(), LockError> {
    let mut transaction = app.pool.begin().await?;
    insert(&mut *transaction, account(&headers)).await?;
    Ok(transaction.commit().await?)
}

/// The look-up, fence and insert of docs/sql-tables.md, on one connection and with no lock for the key.
async fn by_hand(State(app): State<App>, headers: HeaderMap) -> Result<(), LockError> {
    const ROUTE: &str = "POST /by-hand";
    let (id, account) = (record_id(KeyKind::Job, [0; 32], key(&headers)), account(&headers));
    let lock = app.locker.lock(format!("by-hand:{account}")).await?;
    let mut transaction = app.pool.begin_with(BEGIN).await?;
    assert!(query(LOOK_UP).bind(id).fetch_optional(&mut *transaction).await?.is_none());
    let fence = query(FENCE).bind(lock.key().as_bytes()).bind(lock.token() as i64);
    assert_eq!(fence.execute(&mut *transaction).await?.rows_affected(), 1);
    insert(&mut *transaction, account).await?;
    let reply = ReplyEncoder::new(StatusCode::OK, &HeaderMap::new(), 0, 0).whole(&HeaderMap::new());
    let record = query(RECORD).bind(id).bind(scope_digest([ROUTE])).bind(&*reply);
    let origin = [key(&headers), ROUTE, "1|host|"].map(str::as_bytes);
    let record = origin.into_iter().fold(record, |record, text| record.bind(text));
    record.bind(UNIX_EPOCH.elapsed().unwrap().as_millis() as i64).execute(&mut *transaction).await?;
    lock.check()?;
    transaction.commit().await?;
    lock.release().await
}

/// The least that stops a second run. It could not replay a reply or notice a reused key.
async fn least(State(app): State<App>, headers: HeaderMap) -> Result<(), LockError> {
    let (id, account) = (record_id(KeyKind::Job, [0; 32], key(&headers)), account(&headers));
    let lock = app.locker.lock(format!("least:{account}")).await?;
    let mut transaction = app.pool.begin().await?;
    assert!(query(LOOK_UP).bind(id).fetch_optional(&mut *transaction).await?.is_none());
    let fence = query(LEAST_FENCE).bind(lock.key().as_bytes()).bind(lock.token() as i64);
    assert_eq!(fence.execute(&mut *transaction).await?.rows_affected(), 1);
    insert(&mut *transaction, account).await?;
    query(EMPTY_RECORD).bind(id).execute(&mut *transaction).await?;
    transaction.commit().await?;
    lock.release().await
}

async fn through_dlock(
    State(app): State<App>,
    headers: HeaderMap,
    tx: Tx<Postgres>,
) -> Result<(), LockError> {
    locked(app.locker, account(&headers), tx).await
}

#[distributed_lock(key = "account:{account}", locker = locker)]
async fn locked(locker: Locker, account: u64, mut tx: Tx<Postgres>) -> Result<(), LockError> {
    insert(&mut tx, account).await
}

pub async fn run(report: &mut Report, rounds: Rounds, redis: &Redis) {
    let server = Server::on_disk("max_wal_size = 4GB").await;
    server.run("CREATE TABLE orders (id bigserial PRIMARY KEY, account bigint NOT NULL)").await;
    let pool = PgPoolOptions::new().max_connections(16).test_before_acquire(false);
    let (locker, pool) =
        (Locker::connect(redis.url()).await.unwrap(), pool.connect(&server.url()).await.unwrap());
    let once = IdempotencyLayer::transactional(&locker, pool.clone(), Scope::everyone()).await.unwrap();
    let routes =
        ROUTES.into_iter().zip([post(through_dlock).layer(once), post(by_hand), post(least), post(bare)]);
    let app = routes.fold(Router::new(), |app, (path, route)| app.route(path, route));
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let (address, app) = (listener.local_addr().unwrap(), app.with_state(App { locker, pool }));
    tokio::spawn(axum::serve(listener.tap_io(|stream| stream.set_nodelay(true).unwrap()), app).into_future());

    let rounds = Rounds { count: rounds.count * 3, length: rounds.length / 4, ..rounds };
    let mut compare = async |work: &str| {
        let rates: [_; 4] =
            rounds.alternate(async |route| load(address, ROUTES[route], "", rounds.length).await).await;
        let [ours, by_hand, least, bare] = rates.map(median);
        report.add(work, "requests/s", ours, Some(("the same by hand", by_hand)));
        report.add(work, "requests/s", ours, Some(("the least by hand", least)));
        report.add(work, "requests/s", ours, Some(("the bare transaction", bare)));
    };
    // Until every account has its fence.
    for route in ROUTES {
        load(address, route, "", Duration::from_secs(3)).await;
    }
    compare("Exactly once").await;
    server.run(FILL).await;
    server.run("CHECKPOINT").await;
    compare("Exactly once, a million records").await;
    // Nothing that is updated while this is open can be cleaned up.
    let mut reader = server.connect().await.unwrap();
    sqlx::raw_sql("BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT 1").execute(&mut reader).await.unwrap();
    compare("The same, beside a transaction that stays open").await;
}
