//! `dlockctl records`, on the keys of a real order service.

use std::{fs, process::Command};

use dlock_tests::{
    database::{Database, Engine},
    eventually,
    postgres::Postgres,
    redis::Redis,
    service::{self, Reply, Service},
};

use super::support::Ctl;

const APPLE: &str = r#"{"sku":"apple","quantity":1}"#;

async fn instance(url: &str, flags: &str) -> Service {
    let service = Service::start(|port| {
        let mut command = Command::new(env!("CARGO_BIN_EXE_order-service-under-test"));
        command.args(format!("--listen 127.0.0.1:{port} --backend {url} {flags}").split_whitespace());
        command
    })
    .await;
    // It listens before it has made its tables.
    assert_eq!(service.get("/healthz").await.status, 200);
    service
}

fn post(to: &Service, path: &str, key: &str) -> impl Future<Output = anyhow::Result<Reply>> + use<> {
    service::send(to.port, &format!("POST {path}"), &[("x-user-id", "ann"), ("idempotency-key", key)], APPLE)
}

async fn until_listed(ctl: &Ctl, flags: &str, count: usize) {
    let words = format!("records list --json {flags}");
    eventually(&words, || async { ctl.ask(&words).await.objects().len() == count }).await;
}

async fn id_of(ctl: &Ctl, key: &str) -> String {
    let table = ctl.ask(&format!("records list --key {key}")).await.text();
    assert_eq!(table.lines().count(), 2, "{table}");
    table.lines().nth(1).unwrap()[..64].into()
}

async fn keys_of_a_killed_instance_are_found_and_settled(url: String) {
    let (mut doomed, survivor) =
        tokio::join!(instance(&url, "--lease 3s --work-ms 600000"), instance(&url, "--work-ms 0"));
    let ctl = Ctl::on(url);
    let _requests = ["unpaid", "paid"].map(|key| tokio::spawn(post(&doomed, "/orders", key)));
    until_listed(&ctl, "--state running", 2).await;
    let (unpaid, paid) = (id_of(&ctl, "unpaid").await, id_of(&ctl, "\"paid\"").await);
    ctl.ask(&format!("records free {unpaid}")).await.assert_fails(1, "is still running");

    doomed.process.kill();
    until_listed(&ctl, "--state UNKNOWN", 2).await;
    let retry = async |key| post(&survivor, "/orders", key).await.unwrap();
    assert_eq!(retry("unpaid").await.json()["type"], "urn:dlock:problem:outcome-unknown");
    let shown = &ctl.ask(&format!("records show {unpaid} --json")).await.objects()[0];
    assert_eq!([&shown["state"], &shown["key"], &shown["route"]], ["unknown", "unpaid", "POST /orders"]);
    assert_eq!(shown["runner"]["process"], doomed.process.0.id());

    let freed = ctl.ask(&format!("records free {}", unpaid.to_uppercase())).await.text();
    assert_eq!(freed, "Freed the key \"unpaid\" of POST /orders. Its next retry runs.\n");
    let fresh = retry("unpaid").await;
    assert!(fresh.status == 201 && !fresh.headers.contains_key("idempotent-replayed"), "{fresh:?}");

    let complete = format!("records complete {paid} --status 201 --body reply.json -H Location:/orders/7");
    fs::write(ctl.path("reply.json"), r#"{"id":7"#).unwrap();
    ctl.ask(&complete).await.assert_fails(1, "is not JSON");
    fs::write(ctl.path("reply.json"), r#"{"id":7}"#).unwrap();
    let completed = ctl.ask(&complete).await.text();
    assert!(
        completed.ends_with("Its retries get 201 Created, with 8 bytes of application/json.\n"),
        "{completed}"
    );
    let replay = retry("paid").await;
    assert_eq!((replay.status, &*replay.text), (201, r#"{"id":7}"#));
    assert_eq!(
        [&replay.headers["content-type"], &replay.headers["location"]],
        ["application/json", "/orders/7"]
    );

    ctl.ask(&format!("records free {paid}")).await.assert_fails(1, "is already done");
    let shown = ctl.ask(&format!("records show {paid}")).await.text();
    assert!(shown.contains("201 Created") && !shown.contains("\"id\""), "{shown}");
    assert_eq!(
        survivor.send("GET /orders", &[("x-user-id", "ann")], "").await.json().as_array().unwrap().len(),
        1
    );
}

#[tokio::test]
async fn keys_are_settled_on_redis() {
    let redis = Redis::start().await;
    keys_of_a_killed_instance_are_found_and_settled(redis.url()).await;
}

#[tokio::test]
async fn keys_are_settled_on_postgres() {
    let postgres = Postgres::start().await;
    keys_of_a_killed_instance_are_found_and_settled(postgres.url()).await;
}

#[tokio::test]
async fn records_in_the_applications_database_are_listed_and_need_no_settling() {
    for engine in [Engine::Sqlite, Engine::Postgres] {
        let (redis, database) = tokio::join!(Redis::start(), Database::start(engine));
        let (url, db) = (redis.url(), format!("--db {}", database.location()));
        let quick = instance(&url, &format!("{db} --work-ms 0")).await;
        let slow = instance(&url, &format!("{db} --work-ms 600000")).await;
        let ctl = Ctl::on(url);
        quick.send("PUT /stock/apple", &[], r#"{"quantity":5}"#).await;
        assert_eq!(post(&quick, "/purchases", "bought").await.unwrap().status, 201);

        let id = id_of(&ctl, &format!("bought {db}")).await;
        let shown = &Ctl::on("").ask(&format!("records {db} show {id} --json")).await.objects()[0];
        assert_eq!((&shown["route"], &shown["reply"]["status"]), (&"POST /purchases".into(), &201.into()));
        ctl.ask(&format!("records free {id} {db}")).await.assert_fails(1, "never needs settling");
        let checked = ctl.ask(&format!("check {db}")).await.text();
        assert!(checked.contains("committed in the database") && checked.contains("land once"), "{checked}");

        let _request = tokio::spawn(post(&slow, "/purchases", "buying"));
        until_listed(&ctl, &format!("{db} --state running --key buying"), 1).await;
        until_listed(&ctl, &format!("{db} --state unknown"), 0).await;
    }
}
