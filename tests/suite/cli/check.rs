//! What `dlockctl check` says follows the servers' own settings.

use dlock_tests::{postgres::Postgres, redis::Redis};

use super::support::Ctl;

async fn changes(url: String) -> String {
    let findings = Ctl::on(url).ask("check --json").await.objects();
    assert_eq!(findings.iter().filter(|finding| finding["kind"] == "tested").count(), 2);
    let changes = findings.iter().filter(|finding| finding["kind"] == "change");
    changes.map(|finding| finding["text"].as_str().unwrap()).collect()
}

#[tokio::test]
async fn on_redis_each_change_that_is_made_is_no_longer_asked_for() {
    let redis = Redis::start().await;
    let stock = changes(redis.url()).await;
    assert!(stock.contains("appendfsync always") && stock.contains("add a replica"), "{stock}");
    assert!(!redis.keys().await.iter().any(|key| key.contains("record:") || key.contains("dlockctl")));

    redis.run::<()>("CONFIG SET appendonly yes").await;
    assert!(changes(redis.url()).await.contains("appendfsync always"));
    redis.run::<()>("CONFIG SET appendfsync always").await;
    let _replica = Redis::replica_of(redis.port).await;
    redis.until_replicas_online(1).await;
    let better = changes(redis.url()).await;
    assert!(!better.contains("appendfsync") && better.contains("count of replicas"), "{better}");
    assert!(!changes(format!("{}?replicas=1", redis.url())).await.contains("replica"));

    let risky = changes(format!("{}?eviction=accept&info=off", redis.url())).await;
    assert!(risky.contains("noeviction") && risky.contains("Allow `INFO`"), "{risky}");
}

#[tokio::test]
async fn a_redis_that_hides_its_settings_is_not_taken_for_safe() {
    let redis = Redis::with("appendonly yes\nappendfsync always\nrename-command CONFIG \"\"").await;
    let checked = Ctl::on(redis.url()).ask("check").await.text();
    assert!(checked.contains("would not tell") && !checked.contains("survives its restart"), "{checked}");
}

#[tokio::test]
async fn on_postgres_it_reads_fsync() {
    let (safe, unsafe_) = tokio::join!(Postgres::with("fsync = on"), Postgres::with("fsync = off"));
    let (safe, unsafe_) = tokio::join!(changes(safe.url()), changes(unsafe_.url()));
    assert!(!safe.contains("fsync") && safe.contains("synchronous_standby_names"), "{safe}");
    assert!(unsafe_.contains("fsync = on"), "{unsafe_}");
}

#[tokio::test]
async fn a_store_that_would_not_grant_fails_it() {
    let redis = Redis::start().await;
    redis.run::<()>("CONFIG SET maxmemory 1").await;
    Ctl::on(redis.url()).ask("check --timeout 500ms").await.assert_fails(1, "OOM");
}
