//! Each mistake is refused at connect, with its cause and without the password.

use std::time::Duration;

use dlock_core::Locker;
use dlock_tests::{
    postgres::Postgres,
    process::free_port,
    proxy::{Network, Proxy},
    soon,
};
use futures_util::future::join_all;

use super::{HUNTER2, LEASE, locker};

async fn assert_refused(url: String, code: &str, cause: &str) {
    let connect = Locker::builder(&url).operation_timeout(Duration::from_secs(10)).connect();
    let error = soon("connecting ends", connect).await.expect_err(&url);
    assert!(error.code() == code && error.to_string().contains(cause), "{url}: {error}");
    assert!(!format!("{error} {error:?}").contains("hunter2"), "{error:?}");
}

fn ann(port: u16, rest: &str) -> String {
    format!("postgres://ann:hunter2@127.0.0.1:{port}/{rest}")
}

async fn server_with_ann(config: &str) -> Postgres {
    let server = Postgres::with(config).await;
    server
        .run(&format!(
            "CREATE ROLE ann LOGIN PASSWORD '{HUNTER2}'; REVOKE CREATE ON SCHEMA public FROM PUBLIC"
        ))
        .await;
    server
}

#[tokio::test]
async fn a_wrong_password_database_right_or_version() {
    let server = server_with_ann("").await;
    let refused = |rest: &str, cause| assert_refused(ann(server.port, rest), "config", cause);
    let wrong = ann(server.port, "postgres").replace("hunter2", "hunter22");
    assert_refused(wrong, "config", "password authentication failed").await;
    refused("absent", "database \"absent\" does not exist").await;
    refused("postgres", "permission denied for schema public").await;
    refused("postgres?schema=ours", "in a new schema \"ours\", so run their migration").await;
    refused("postgres?tables=check", "are missing; run their migration").await;
    drop(locker(server.url(), LEASE).await);
    refused("postgres", "permission denied for table dlock_versions").await;
    server
        .run("GRANT ALL ON ALL TABLES IN SCHEMA public TO ann; REVOKE DELETE ON dlock_waiters FROM ann")
        .await;
    refused("postgres", "lacks DELETE on dlock_waiters").await;
    drop(locker(format!("{}?schema=hidden", server.url()), LEASE).await);
    refused("postgres?schema=hidden", "lacks USAGE on the schema").await;
    server.run("UPDATE dlock_versions SET version = 99").await;
    refused("postgres", "have version 99").await;
}

#[tokio::test]
async fn a_standby_or_a_server_that_is_full_read_only_silent_or_down() {
    let (primary, full) = tokio::join!(
        server_with_ann(""),
        server_with_ann("max_connections = 5\nsuperuser_reserved_connections = 0")
    );
    primary.run("ALTER ROLE ann SET default_transaction_read_only = on; ALTER ROLE ann SUPERUSER").await;
    let standby = primary.standby_through(primary.port).await;
    let mut connections = Vec::new();
    let fill = async {
        while connections.len() < 5 {
            connections.extend(full.connect().await);
        }
    };
    soon("the server is full", fill).await;
    let silent = Proxy::start(primary.port).await;
    silent.set(Network::Silent);
    let cases = [
        (standby.port, "is a standby"),
        (full.port, "too many clients"),
        (primary.port, "read-only"),
        (silent.port, "did not answer"),
        (free_port(), "refused"),
    ];
    join_all(cases.map(|(port, cause)| assert_refused(ann(port, "postgres"), "unavailable", cause))).await;
}

#[tokio::test]
async fn a_failure_of_the_network_keeps_its_source() {
    let connect = Locker::builder(ann(free_port(), "db")).connect();
    let error = connect.await.unwrap_err();
    let source = std::error::Error::source(&error).and_then(|source| source.downcast_ref());
    assert!(matches!(source, Some(sqlx::Error::Io(_))), "{error:?}");
}

#[tokio::test]
async fn a_url_that_cannot_be_right() {
    let port = free_port();
    let long_prefix = format!("db?prefix={}", "p".repeat(1025));
    for (rest, cause) in [
        ("db?sslmod=require", "unknown option \"sslmod\""),
        ("db?sslmode=hunter2", "`sslmode` must be"),
        ("db?sslmode=disable&channel_binding=require", "turns TLS off"),
        ("db?sslrootcert=/nowhere", "cannot read the file of `sslrootcert`"),
        ("db?target_session_attrs=standby", "read-write"),
        ("db?port=hunter2", "`port` must be"),
        ("db?host=a,b,c&port=1,2", "one for each host"),
        ("db?user=a%00b", "NUL"),
        ("db/more", "one database"),
        (&long_prefix, "prefix is longer"),
    ] {
        assert_refused(ann(port, rest), "config", cause).await;
    }
}
