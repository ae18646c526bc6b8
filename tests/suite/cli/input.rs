//! A mistake gets its cause, a status that is not zero, and no secret.

use dlock_tests::{postgres::Postgres, process::free_port, redis::Redis};

use super::support::Ctl;

#[tokio::test]
async fn a_wrong_url_gets_its_cause_and_no_password() {
    let (redis, closed) = (Redis::start().await, free_port());
    redis.run::<()>("ACL SETUSER shop on >right ~* +@all").await;
    let port = redis.port;
    for (url, cause) in [
        (String::new(), "DLOCK_URL"),
        ("memory://".into(), "inside one process"),
        (format!(":hunter2@127.0.0.1:{port}"), "must start with a scheme"),
        (format!("mysql://shop:hunter2@127.0.0.1:{port}"), "unknown scheme"),
        (format!("redis://shop:hunter2@127.0.0.1:{port}"), "password"),
        (format!("redis://shop:hunter2/x@127.0.0.1:{port}"), "percent-encode"),
        (format!("redis://127.0.0.1:{port}?password=hunter2"), "unknown option"),
        (format!("redis://shop:hunter2@127.0.0.1:{closed}"), "unavailable"),
    ] {
        let ctl = Ctl::on(url);
        let (listed, ran) =
            tokio::join!(ctl.ask("locks list --timeout 1s"), ctl.run("job --timeout 1s", "echo ran"));
        for (ended, status) in [(listed, 1), (ran, 125)] {
            ended.assert_fails(status, cause);
            assert!(ended.out.is_empty() && !ended.err.contains("hunter2"), "{ended:?}");
        }
    }
    let url = format!("redis://shop:hunter2@127.0.0.1:{port}");
    let mistakes = ["URL locks list", "check URL", "check --lease=URL", "--url redis://shop check URL"];
    for (words, status) in mistakes.map(|words| (words, 2)).into_iter().chain([("--help", 0)]) {
        let ended = Ctl::on(&url).ask(&words.replace("URL", &url)).await;
        assert!(ended.status == status && !format!("{ended:?}").contains("hunter2"), "{ended:?}");
    }
}

#[tokio::test]
async fn a_wrong_key_id_or_reply_gets_its_cause() {
    let redis = Redis::start().await;
    let (ctl, id) = (Ctl::on(format!(" \"{}\" ", redis.url())), "a".repeat(64));
    std::fs::write(ctl.path("body"), "{}").unwrap();
    for (words, status, cause) in [
        ("locks show lock:order".into(), 1, "without the store's prefix"),
        (format!("locks show {}", "k".repeat(1025)), 1, "invalid lock key"),
        ("records show key-1".into(), 1, "64 hex digits"),
        (format!("records show {id}"), 1, "no record has the id"),
        (format!("records free {id}"), 1, "no record has the id"),
        (format!("records complete {id} --status 201"), 1, "no record has the id"),
        (format!("records complete {id} --status 99"), 2, "200..600"),
        (format!("records complete {id} --status 204 --body body"), 1, "has no body"),
        (format!("records complete {id} --status 200 --body missing"), 1, "cannot read --body"),
        (format!("records complete {id} --status 200 --body -"), 1, "--body is empty"),
        (format!("records complete {id} --status 200 -H Location"), 1, "'Name: value'"),
        ("records list --state stuck".into(), 2, "running, unknown, done"),
        ("run job --wait 30 -- true".into(), 2, "unit"),
        ("run job --lease 1ms -- true".into(), 125, "the lease must be"),
    ] {
        ctl.ask(&words).await.assert_fails(status, cause);
    }
}

#[tokio::test]
async fn looking_into_the_wrong_database_says_so_and_makes_nothing() {
    let postgres = Postgres::start().await;
    let (ctl, port) = (Ctl::on(""), postgres.port);
    Ctl::on(postgres.url()).ask("locks list").await.assert_fails(1, "are missing; is this");
    for (db, cause) in [
        (postgres.url(), "are missing; is this"),
        ("shop.db".into(), "unable to open"),
        (format!("postgres://nobody:hunter2@127.0.0.1:{port}/postgres"), "nobody"),
        (format!("postgres://127.0.0.1:{port}/hunter2@127.0.0.1:{port}/postgres"), "percent-encode"),
        (format!("mysql://shop:hunter2@127.0.0.1:{port}"), "postgres:// URL or a SQLite file"),
    ] {
        let ended = ctl.ask(&format!("records list --db {db}")).await;
        ended.assert_fails(1, cause);
        assert!(!ended.err.contains("hunter2"), "{ended:?}");
    }
    assert!(!ctl.path("shop.db").exists());
    assert_eq!(
        postgres.value::<i64>("SELECT count(*) FROM pg_tables WHERE tablename LIKE 'dlock%'").await,
        0
    );
}
