//! The behaviour suite on every strategy and topology.

use std::{net::TcpStream, process::Command};

use dlock_core::{
    Builder, Locker,
    suite::{RecordSuite, Suite},
};
use dlock_tests::{
    PATIENCE,
    certificates::Certificates,
    eventually,
    process::{Process, free_port},
    redis::{
        Cluster, Redis, Sentinel, Tair,
        deployment::{Deployment, Strategy, builder},
    },
};
use tempfile::TempDir;

use super::LEASE;

async fn all_strategies(builder: impl Fn() -> Builder + Clone + Send + Sync + 'static) {
    let suite = |strategy: &'static str| {
        let builder = builder.clone();
        Suite::new(move || builder().option("strategy", strategy))
    };
    suite("queue").ordered().shapes().run().await;
    suite("poll").run().await;
    suite("timestamp").run().await;
    // Only `queue` has its records share a script.
    for strategy in ["queue", "poll"] {
        RecordSuite::of(&builder().option("strategy", strategy).connect().await.unwrap()).run().await;
    }
}

async fn all_strategies_at(url: String) {
    all_strategies(move || Locker::builder(&url)).await;
}

/// For a topology whose `Locker`s each take many handshakes, which is all the work that its servers can do.
async fn queue_at(url: String) {
    RecordSuite::of(&Locker::builder(&url).operation_timeout(PATIENCE).connect().await.unwrap()).run().await;
    Suite::new(move || Locker::builder(&url)).ordered().shapes().at_once(2).run().await;
}

pub(super) fn tls_config(certificates: &Certificates, port: u16) -> String {
    let (ca, cert, key) = (certificates.ca(), certificates.cert(), certificates.key());
    format!("tls-port {port}\ntls-ca-cert-file {ca}\ntls-cert-file {cert}\ntls-key-file {key}\n")
}

pub(super) fn tls_options(certificates: &Certificates) -> String {
    format!("tls_ca={}&tls_cert={}&tls_key={}", certificates.ca(), certificates.cert(), certificates.key())
}

#[tokio::test]
async fn one_server() {
    let redis = Redis::start().await;
    all_strategies_at(redis.url()).await;
}

#[tokio::test]
async fn a_server_that_evicts() {
    let redis =
        Redis::with("maxmemory 64mb\nmaxmemory-policy volatile-lru\nrename-command CONFIG \"\"").await;
    all_strategies_at(redis.url()).await;
}

#[tokio::test]
async fn a_cluster_that_evicts() {
    let cluster = Cluster::with(3, |_| "maxmemory 64mb\nmaxmemory-policy volatile-lru".into()).await;
    let url = cluster.url();
    RecordSuite::of(&Locker::connect(&url).await.unwrap()).run().await;
    Suite::new(move || Locker::builder(&url)).ordered().shapes().run().await;
}

#[tokio::test]
async fn a_primary_with_a_replica() {
    let primary = Redis::start().await;
    let (_replica, url) = (Redis::replica_of(primary.port).await, primary.url());
    primary.until_replicas_online(1).await;
    Suite::new(move || Locker::builder(&url)).ordered().shapes().run().await;
}

#[tokio::test]
async fn pool() {
    let redis = Redis::start().await;
    let pool = deadpool_redis::Config::from_url(redis.url()).builder().unwrap();
    let pool = pool.runtime(deadpool_redis::Runtime::Tokio1).build().unwrap();
    all_strategies(move || Builder::from_pool(pool.clone())).await;
}

#[tokio::test]
async fn cluster() {
    let cluster = Cluster::start().await;
    all_strategies_at(cluster.url()).await;
}

#[tokio::test]
async fn sentinel() {
    let group = Sentinel::start().await;
    all_strategies_at(group.url()).await;
}

#[tokio::test]
async fn tls_with_a_client_certificate() {
    let (certificates, port) = (Certificates::generate(), free_port());
    let _redis = Redis::with(&tls_config(&certificates, port)).await;
    let error = Locker::connect(format!("rediss://127.0.0.1:{port}")).await.unwrap_err();
    assert!(error.to_string().contains("certificate"), "{error}");
    all_strategies_at(format!("rediss://127.0.0.1:{port}?{}", tls_options(&certificates))).await;
}

#[tokio::test]
async fn cluster_over_tls() {
    let (certificates, port) = (Certificates::generate(), free_port());
    let cluster = Cluster::with(3, |index| {
        tls_config(&certificates, if index == 0 { port } else { free_port() }) + "tls-cluster yes"
    });
    let _cluster = cluster.await;
    queue_at(format!("rediss+cluster://127.0.0.1:{port}?{}", tls_options(&certificates))).await;
}

#[tokio::test]
async fn sentinel_over_tls_with_passwords() {
    let (certificates, port, sentinel_port) = (Certificates::generate(), free_port(), free_port());
    let _primary = Redis::with(&(tls_config(&certificates, port) + "requirepass data")).await;
    let watch = format!(
        "tls-replication yes\nrequirepass watch\nsentinel monitor orders 127.0.0.1 {port} 1\nsentinel auth-pass orders data"
    );
    let _sentinel =
        Redis::launch("redis-server", &(tls_config(&certificates, sentinel_port) + &watch), &["--sentinel"])
            .await;
    let options = tls_options(&certificates);
    queue_at(format!(
        "rediss+sentinel://:data@127.0.0.1:{sentinel_port}/orders/2?sentinel_password=watch&{options}"
    ))
    .await;
}

#[tokio::test]
async fn a_user_limited_to_the_prefix_in_another_database() {
    let redis = Redis::with("user app on >p@ss/w:rd ~lock:* &lock:* +@all -@admin -@dangerous +info").await;
    all_strategies_at(format!("redis://app:p%40ss%2Fw%3Ard@127.0.0.1:{}/3", redis.port)).await;
    assert_eq!(redis.info("db0").await, "");
    assert_ne!(redis.info("db3").await, "");
    assert_eq!(redis.run::<Vec<redis::Value>>("ACL LOG").await, []);
}

#[tokio::test]
async fn a_user_without_channels() {
    let redis = Redis::with("user app on >secret ~lock:* resetchannels +@all").await;
    let url = format!("redis://app:secret@127.0.0.1:{}", redis.port);
    Suite::new(move || Locker::builder(&url)).ordered().shapes().run().await;
}

#[tokio::test]
#[ignore = "needs valkey-server, so tests/run.sh runs it where that is installed"]
async fn valkey() {
    let valkey = Redis::launch("valkey-server", "", &[]).await;
    all_strategies_at(valkey.url()).await;
    super::turns::hand_overs_wait_for_the_replica("valkey-server").await;
}

async fn another_version(program: &str) {
    super::turns::hand_overs_wait_for_the_replica(program).await;
    for config in ["", "maxmemory 64mb\nmaxmemory-policy volatile-lru"] {
        let redis = Redis::launch(program, config, &[]).await;
        all_strategies_at(redis.url()).await;
        let locker = builder(redis.url(), LEASE).connect().await.unwrap();
        let guard = locker.lock("order").await.unwrap();
        redis.run::<()>("CONFIG SET maxmemory 1").await;
        assert!(tokio::time::timeout(LEASE * 2, guard.lost()).await.is_err(), "a full server lost the lock");
    }
    let config = "cluster-enabled yes\nuser app on >secret ~lock:* resetchannels &lock:* +@all -@dangerous +info +cluster|slots";
    let node = Redis::launch(program, config, &[]).await;
    node.run::<()>(&(0..16384).fold("CLUSTER ADDSLOTS".to_owned(), |all, slot| all + &format!(" {slot}")))
        .await;
    eventually("it serves", || async { node.run::<String>("CLUSTER INFO").await.contains("state:ok") }).await;
    let locker =
        Locker::connect(format!("redis+cluster://app:secret@127.0.0.1:{}", node.port)).await.unwrap();
    locker.lock("order").await.unwrap().release().await.unwrap();
}

#[tokio::test]
#[ignore = "needs redis-server-6.2 on PATH"]
async fn redis_6_2() {
    another_version("redis-server-6.2").await;
}

#[tokio::test]
#[ignore = "needs redis-server-8 on PATH"]
async fn redis_8() {
    another_version("redis-server-8").await;
}

#[tokio::test]
async fn poll_behind_nutcracker() {
    let (shards, port, folder) =
        ([Redis::start().await, Redis::start().await], free_port(), TempDir::new().unwrap());
    let servers = shards.each_ref().map(|shard| format!("    - 127.0.0.1:{}:1\n", shard.port)).concat();
    let config = folder.path().join("nutcracker.yml");
    std::fs::write(
        &config,
        format!("locks:\n  listen: 127.0.0.1:{port}\n  redis: true\n  servers:\n{servers}"),
    )
    .unwrap();
    let mut command = Command::new("/usr/sbin/nutcracker");
    command.arg("-c").arg(config).args(["-a", "127.0.0.1", "-s", &free_port().to_string(), "-v", "0"]);
    let _proxy = Process::spawn(&mut command);
    eventually("it listens", || async { TcpStream::connect(("127.0.0.1", port)).is_ok() }).await;
    let url = format!("redis://127.0.0.1:{port}?strategy=poll");
    let error = Locker::connect(&url).await.unwrap_err();
    assert!(error.to_string().contains("info=off"), "{error}");
    Suite::new(move || Locker::builder(&url).option("info", "off")).without_listing().run().await;
}

#[tokio::test]
async fn redlock() {
    let deployment = Deployment::start(Strategy::Redlock).await;
    let url = deployment.direct_url();
    Suite::new(move || Locker::builder(&url)).run().await;
}

#[tokio::test]
async fn tair() {
    let (url, _tair) = Tair::any().await;
    RecordSuite::of(&Locker::connect(&url).await.unwrap()).run().await;
    Suite::new(move || Locker::builder(&url)).run().await;
}
