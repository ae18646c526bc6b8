//! The behaviour suite, for every strategy alone and on an ensemble.

use dlock_core::{Locker, suite::Suite};
use dlock_tests::{
    PATIENCE,
    certificates::Certificates,
    zookeeper::{Ensemble, ZooKeeper},
};

/// As a server with the usual tick would, this lengthens the suite's short sessions. A JVM that has
/// just started can stall for a second on a busy machine.
const CONFIG: &str = "minSessionTimeout=5000";

async fn run(url: &str, strategy: &str) {
    run_at(format!("{url}/apps/locks?strategy={strategy}"), strategy).await;
}

async fn run_at(url: String, strategy: &str) {
    let suite = Suite::new(move || Locker::builder(&url));
    if strategy == "sequential" { suite.ordered().shapes() } else { suite }.run().await;
}

#[tokio::test]
async fn sequential() {
    run(&ZooKeeper::with(CONFIG).await.url(), "sequential").await;
}

#[tokio::test]
async fn watch() {
    run(&ZooKeeper::with(CONFIG).await.url(), "watch").await;
}

#[tokio::test]
async fn poll() {
    run(&ZooKeeper::with(CONFIG).await.url(), "poll").await;
}

#[tokio::test]
async fn every_strategy_on_an_ensemble() {
    let ensemble = Ensemble::with(CONFIG).await;
    for strategy in super::STRATEGIES {
        run(&ensemble.url(), strategy).await;
    }
}

#[tokio::test]
async fn every_strategy_with_a_password_over_tls() {
    let certificates = Certificates::generate();
    let (_server, port) = ZooKeeper::with_tls(&certificates, CONFIG).await;
    let (ca, cert, key) = (certificates.ca(), certificates.cert(), certificates.key());
    let url = format!(
        "zookeeper://app:secret@127.0.0.1:{port}/locks?tls=true&tls_ca={ca}&tls_cert={cert}&tls_key={key}"
    );
    // A JVM's first handshakes are too slow for the suite's short timeouts.
    for _ in 0..30 {
        Locker::builder(&url).lease(super::LONG).operation_timeout(PATIENCE).connect().await.unwrap();
    }
    for strategy in super::STRATEGIES {
        run_at(format!("{url}&strategy={strategy}"), strategy).await;
    }
}
