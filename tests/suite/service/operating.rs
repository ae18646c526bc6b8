//! Starting, watching and stopping the service.

use dlock_tests::{
    database::{Database, Engine},
    eventually,
    process::{Process, free_port},
    redis::Redis,
    service::Service,
    soon,
};
use tempfile::{NamedTempFile, TempDir};
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::TcpStream,
};

use super::{
    shop::{Shop, checkout, instance, order, program, reserve},
    stores::Store,
};

#[tokio::test]
async fn metrics_count_what_was_sent() {
    let redis = Redis::start().await;
    let shop = redis.shop("--work-ms 20").await;
    shop.stock_up(3).await;
    assert_eq!(shop.burst(20, checkout).await, [(201, 1), (409, 19)]);
    assert_eq!(shop.burst(6, reserve).await, [(200, 3), (422, 3)]);
    assert_eq!(order(&shop.one).await.status, 201);
    assert_eq!(shop.burst(4, order).await, [(201, 4)]);

    let pages = shop.one.get("/metrics").await.text + &shop.other.get("/metrics").await.text;
    for (name, expected) in [
        (r#"dlock_acquires_total{outcome="granted"}"#, 8.0),
        (r#"dlock_acquires_total{outcome="busy"}"#, 19.0),
        ("dlock_wait_seconds_count", 27.0),
        // The checkout holds two names: one by meaning, and one as it was sent.
        ("dlock_hold_seconds_count", 9.0),
        ("dlock_duplicates_refused_total", 19.0),
        ("dlock_replays_total", 4.0),
    ] {
        let values = pages.lines().filter_map(|line| line.strip_prefix(name)?.trim().parse::<f64>().ok());
        assert_eq!(values.sum::<f64>(), expected, "{name} in {pages}");
    }
    assert!(!pages.contains("apple"), "a key is a label in {pages}");
}

#[tokio::test]
async fn stopping_finishes_the_work_of_clients_that_left_and_releases() {
    let redis = Redis::start().await;
    let mut shop = redis.shop("--lease 1h --work-ms 2000").await;
    shop.stock_up(1).await;
    drop(shop.midway(order(&shop.one)).await);
    drop(shop.midway(reserve(&shop.one)).await);
    shop.one.process.terminate();
    let child = &mut shop.one.process.0;
    eventually("the service ends", || std::future::ready(child.try_wait().unwrap().is_some())).await;
    assert!(child.wait().unwrap().success());
    assert_eq!((shop.paid_orders().await, shop.stock().await), (1, 0));
    assert_eq!((reserve(&shop.other).await.status, order(&shop.other).await.status), (422, 201));
}

#[tokio::test]
async fn stock_stays_usable_after_a_restart_on_the_memory_store() {
    let folder = TempDir::new().unwrap();
    let arguments = format!("--work-ms 0 --db {}", folder.path().join("shop.db").display());
    let before = instance(&arguments).await;
    before.send("PUT /stock/apple", &[], r#"{"quantity":2}"#).await;
    assert_eq!(reserve(&before).await.status, 200);
    drop(before);
    assert_eq!(reserve(&instance(&arguments).await).await.json()["quantity"], 0);
}

#[tokio::test]
async fn settings_come_from_the_environment_too() {
    let service = Service::start(|port| {
        let mut command = program("");
        command.env("ORDERS_LISTEN", format!("127.0.0.1:{port}")).env("ORDERS_UNPROTECTED", "Yes");
        command
    })
    .await;
    assert_eq!((checkout(&service).await.status, checkout(&service).await.status), (201, 201));
}

#[tokio::test]
async fn bad_settings_are_named_and_passwords_are_not() {
    let (redis, newer) = (Redis::with("requirepass right").await, Database::start(Engine::Sqlite).await);
    newer.rows("PRAGMA user_version = 2").await;
    let url = |port| format!("redis://:hunter2@127.0.0.1:{port}");
    for (arguments, cause) in [
        (format!("--backend {}", url(redis.port)), "--backend"),
        (format!("--backend {}", url(free_port())), "unavailable"),
        (format!("--records {}?colour=red", url(redis.port)), "--records"),
        (format!("--db {}", newer.location()), "version 2"),
        (format!("--db postgres://shop:hunter2@127.0.0.1:{}/shop", free_port()), "cannot be reached"),
        ("--db postgres://shop:hunter2@127.0.0.1:port/shop".into(), "URL or options are not valid"),
        (format!("--db {}", url(redis.port)), "a SQLite file or a postgres:// URL"),
        ("--lease 0s".into(), "the lease must be"),
        ("--lease soon".into(), "--lease"),
    ] {
        let output =
            program(&format!("--listen 127.0.0.1:0 {arguments}")).env("RUST_LOG", "trace").output().unwrap();
        let said = String::from_utf8([output.stdout, output.stderr].concat()).unwrap();
        assert!(!output.status.success() && said.contains(cause) && !said.contains("hunter2"), "{said}");
    }
    let help = program("--help")
        .envs(["ORDERS_BACKEND", "ORDERS_RECORDS", "ORDERS_DB"].map(|name| (name, url(1))))
        .output();
    let help = String::from_utf8(help.unwrap().stdout).unwrap();
    assert!(help.contains("ORDERS_BACKEND") && !help.contains("hunter2"), "{help}");
}

#[tokio::test]
async fn a_stalled_body_gets_408_and_does_not_hold_up_stopping() {
    let mut service = instance("--body-timeout 500ms").await;
    let mut clients = Vec::new();
    for route in ["PUT /stock/apple", "POST /stock/apple/reserve"] {
        let mut client = TcpStream::connect(("127.0.0.1", service.port)).await.unwrap();
        let headers =
            "host: shop\r\ncontent-type: application/json\r\ncontent-length: 9\r\nexpect: 100-continue";
        client.write_all(format!("{route} HTTP/1.1\r\n{headers}\r\n\r\n").as_bytes()).await.unwrap();
        soon("the service asks for the body", client.read_u8()).await.unwrap();
        clients.push(client);
    }
    service.process.terminate();
    for mut client in clients {
        let mut reply = String::new();
        soon("the service answers", client.read_to_string(&mut reply)).await.unwrap();
        assert!(reply.contains("HTTP/1.1 408") && reply.contains("body-timeout"), "{reply}");
    }
    let child = &mut service.process.0;
    eventually("the service ends", || std::future::ready(child.try_wait().unwrap().is_some())).await;
}

#[tokio::test]
async fn a_half_sent_header_does_not_hold_up_stopping_or_cut_a_reply_short() {
    let mut shop = Shop::open("--work-ms 2000 --body-timeout 1h").await;
    let mut stalled = TcpStream::connect(("127.0.0.1", shop.one.port)).await.unwrap();
    stalled.write_all(b"POST /checkout HTTP/1.1\r\nhost: sh").await.unwrap();
    let under_way = shop.midway(order(&shop.one)).await;
    shop.one.process.terminate();
    assert_eq!(under_way.await.status, 201);
    let child = &mut shop.one.process.0;
    eventually("the service ends", || std::future::ready(child.try_wait().unwrap().is_some())).await;
    assert!(child.wait().unwrap().success());
}

#[tokio::test]
async fn listing_locks_does_not_walk_a_large_store() {
    let redis = Redis::with("enable-debug-command yes").await;
    redis.run::<()>("DEBUG POPULATE 100000").await;
    let service = instance(&format!("--backend {}", redis.url())).await;
    assert_eq!(service.get("/locks").await.status, 200);
    let scans = redis.info("cmdstat_scan").await;
    assert!(scans.split([',', '=']).nth(1).unwrap().parse::<u32>().unwrap() <= 500, "{scans}");
}

#[tokio::test]
async fn an_acquire_is_logged_in_a_span_with_its_key_and_outcome() {
    let (port, log) = (free_port(), NamedTempFile::new().unwrap());
    let mut command = program(&format!("--listen 127.0.0.1:{port}"));
    command.env("RUST_LOG", "dlock_core=debug").env("NO_COLOR", "1");
    command.stdout(std::process::Stdio::null()).stderr(log.reopen().unwrap());
    let service = Service { port, process: Process::spawn(&mut command) };
    eventually("the service listens", || async { TcpStream::connect(("127.0.0.1", port)).await.is_ok() })
        .await;
    reserve(&service).await;
    let log = std::fs::read_to_string(log).unwrap();
    let in_span = |line: &&str| line.contains(r#"dlock.acquire{key="stock:apple""#);
    assert!(log.lines().filter(in_span).any(|line| line.contains(r#"outcome="granted""#)), "{log}");
}
