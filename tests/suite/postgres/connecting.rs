//! URLs, TLS, and the making of the tables.

use dlock_core::{Builder, Locker, POSTGRES_MIGRATION, backend::sql::Tables};
use dlock_tests::{
    PATIENCE,
    certificates::Certificates,
    eventually,
    postgres::{PgBouncer, Postgres},
    process::free_port,
    proxy::{Network, Proxy},
};
use futures_util::future::join_all;
use sqlx::{
    Connection, Executor, PgConnection,
    postgres::{PgConnectOptions, PgPoolOptions},
};

use super::{HUNTER2, LEASE, LONG_LEASE, assert_busy, locker};

#[tokio::test]
async fn urls_as_people_write_them_reach_the_same_locks() {
    let server = Postgres::start().await;
    // `p@ss/wörd &+`, hashed as `HUNTER2` is.
    let hash = "SCRAM-SHA-256$1:c2FsdA==$\
        79vKBiOepmx7uUG6mMPx5FNHshggP6ObAIoM7pUgUEE=:Xj9h77BlAkVV23BJzRkPR7Q9LgmwksSgwet7WIXUhiQ=";
    server.run(&format!("CREATE ROLE \"Ann\" LOGIN SUPERUSER PASSWORD '{hash}'")).await;
    let _held = locker(server.url(), LONG_LEASE).await.lock("a").await.unwrap();
    let standby = server.standby_through(server.port).await;
    let silent = Proxy::start(server.port).await;
    silent.set(Network::Silent);
    let (port, folder) = (server.port, server.socket_folder().display().to_string());
    let others = [free_port(), silent.port, standby.port].map(|port| format!("127.0.0.1:{port}")).join(",");
    for url in [
        format!(" \"PostgreSQL://Ann:p%40ss%2Fw%C3%B6rd%20&+@127.0.0.1:{port}/postgres?sslmode=Disable\"\n"),
        format!("postgres://postgres@{others},127.0.0.1:{port}/postgres?target_session_attrs=read-write"),
        format!("postgres://postgres@/?host=127.0.0.1,127.0.0.1&port={},{port}", standby.port),
        format!("{}?options[search_path]=public&ssl=false", server.url()),
        format!("postgres:///postgres?host={folder}&port={port}&user=postgres"),
        format!("postgres://postgres@{}:{port}/", folder.replace('/', "%2F")),
        format!(
            "{}?pgbouncer=true&connect_timeout=10&application_name=shop&channel_binding=prefer&gssencmode=disable",
            server.url()
        ),
        format!("{}?options=-c%20search_path%3Dnowhere,public", server.url()),
    ] {
        assert_busy(locker(url, LEASE).await.try_lock("a").await);
    }
    for elsewhere in ["prefix=other:", "schema=other"] {
        drop(locker(format!("{}?{elsewhere}", server.url()), LEASE).await.try_lock("a").await.unwrap());
    }
}

#[tokio::test]
async fn a_lock_is_renewed_while_the_applications_pool_is_exhausted() {
    let server = Postgres::start().await;
    let pool = PgPoolOptions::new().max_connections(1).connect(&server.url()).await.unwrap();
    let _taken = pool.acquire().await.unwrap();
    let [by_pool, by_options] =
        [Builder::from_pg_pool(pool.clone()), Builder::from_pg_options(server.url().parse().unwrap())].map(
            |builder| builder.option("schema", "ours").lease(LEASE).operation_timeout(PATIENCE).connect(),
        );
    let guard = by_pool.await.unwrap().lock("a").await.unwrap();
    assert_busy(by_options.await.unwrap().lock("a").wait(LEASE * 3 / 2).await);
    assert!(!guard.is_lost());
}

#[tokio::test]
async fn tls_is_used_and_verified_as_the_url_asks() {
    let (server, certificates, strangers) = (
        Postgres::with("listen_addresses = '127.0.0.1,127.0.0.2'").await,
        Certificates::generate(),
        Certificates::generate(),
    );
    let connect = |query: String| {
        Locker::builder(format!("{}?{query}", server.url())).operation_timeout(PATIENCE).connect()
    };
    let refusal = async |query| connect(query).await.unwrap_err().to_string();
    assert!(refusal("sslmode=require".into()).await.contains("does not support TLS"));

    server.install(&certificates.cert(), "server.crt");
    server.install(&certificates.key(), "server.key");
    server.run("ALTER SYSTEM SET ssl = on").await;
    server.run("SELECT pg_reload_conf()").await;
    eventually("TLS is on", || server.value("SELECT current_setting('ssl')::boolean")).await;
    let (ours, theirs) = (certificates.ca(), strangers.ca());
    let mut guards = Vec::new();
    for query in [
        "sslmode=require".into(),
        format!("sslmode=verify-full&sslrootcert={ours}"),
        format!("sslmode=require&channel_binding=require&sslrootcert={ours}"),
        format!("ssl-mode=verify-ca&ssl-ca={ours}"),
        format!("tls=true&tls_ca={ours}"),
    ] {
        guards.push(connect(query).await.unwrap().lock_shared("a").await.unwrap());
    }
    let all_encrypted = "SELECT bool_and(ssl) FROM pg_stat_ssl JOIN pg_stat_activity USING (pid) \
                         WHERE application_name = 'dlock'";
    assert!(server.value::<bool>(all_encrypted).await);
    for query in [
        format!("sslmode=verify-full&sslrootcert={theirs}"),
        format!("sslmode=require&sslrootcert={theirs}"),
        "sslmode=require&channel_binding=require".into(),
        format!("sslmode=verify-ca&sslrootcert={ours}&host=127.0.0.2"),
    ] {
        let error = Locker::connect(format!("{}?{query}", server.url())).await.unwrap_err();
        assert!(error.to_string().contains("certificate"), "{query}: {error}");
    }
}

#[tokio::test]
async fn instances_that_start_together_make_the_tables_once() {
    let server = Postgres::start().await;
    let lockers = join_all((0..8).map(|_| locker(format!("{}?schema=fresh", server.url()), LEASE))).await;
    let grants = join_all(lockers.iter().map(|locker| locker.try_lock("a").into_future())).await;
    assert_eq!(grants.iter().flatten().count(), 1, "{grants:?}");
}

#[tokio::test]
async fn other_tables_of_dlock_do_not_hide_those_of_the_store() {
    let server = Postgres::start().await;
    let _held = locker(server.url(), LONG_LEASE).await.lock("a").await.unwrap();
    // It now comes before `public` in the default path.
    server.run("CREATE SCHEMA postgres").await;
    let others =
        Tables { name: "others", version: 1, migration: "INSERT INTO dlock_versions VALUES ('others', 1)" };
    others.prepare_postgres(&mut server.connect().await.unwrap(), None, true).await.unwrap();
    assert_busy(locker(server.url(), LEASE).await.try_lock("a").await);
}

#[tokio::test]
async fn a_pool_of_its_own_in_pgbouncer_keeps_a_lock_while_the_applications_is_used_up() {
    let server = Postgres::start().await;
    let own =
        format!("locks = host=127.0.0.1 port={} dbname=postgres user=postgres pool_size=4", server.port);
    let pooler = PgBouncer::with(server.port, &format!("default_pool_size = 1\n[databases]\n{own}")).await;
    let options = pooler.url().parse::<PgConnectOptions>().unwrap().extra_float_digits(None);
    let mut application = PgConnection::connect_with(&options).await.unwrap();
    application.execute("BEGIN").await.unwrap();
    let guard = locker(format!("{}?dbname=locks", pooler.url()), LEASE).await.lock("a").await.unwrap();
    assert_busy(locker(server.url(), LEASE).await.lock("a").wait(LEASE * 3 / 2).await);
    assert!(!guard.is_lost());
}

#[tokio::test]
async fn a_role_that_may_create_nothing_uses_the_published_migration() {
    let server = Postgres::start().await;
    server.run(&format!("CREATE SCHEMA dlock; SET search_path = dlock; {POSTGRES_MIGRATION}")).await;
    let page = include_str!("../../../docs/postgres.md");
    let grants: String = page.lines().filter(|line| line.starts_with("GRANT ")).collect();
    server.run(&format!("CREATE ROLE shop LOGIN PASSWORD '{HUNTER2}'; {grants}")).await;
    let url = format!("postgres://shop:hunter2@127.0.0.1:{}/postgres?schema=dlock&tables=check", server.port);
    let locker = locker(url, LEASE).await;
    let reader = locker.lock_shared("a").await.unwrap();
    assert_eq!(locker.force_release("a").await, Ok(true));
    assert!(reader.is_lost());
    assert!(!server.log().contains("permission denied"), "{}", server.log());
}
