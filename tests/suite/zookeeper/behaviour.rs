//! The behaviour suite, for every strategy alone and on an ensemble.

use dlock_core::{Locker, suite::Suite};
use dlock_tests::zookeeper::{Ensemble, ZooKeeper};

async fn run(url: &str, strategy: &str) {
    let url = format!("{url}/apps/locks?strategy={strategy}");
    let suite = Suite::new(move || Locker::builder(&url));
    if strategy == "sequential" { suite.ordered().shapes() } else { suite }.run().await;
}

#[tokio::test]
async fn sequential() {
    run(&ZooKeeper::start().await.url(), "sequential").await;
}

#[tokio::test]
async fn watch() {
    run(&ZooKeeper::start().await.url(), "watch").await;
}

#[tokio::test]
async fn poll() {
    run(&ZooKeeper::start().await.url(), "poll").await;
}

#[tokio::test]
async fn every_strategy_on_an_ensemble() {
    let ensemble = Ensemble::start().await;
    for strategy in ["sequential", "watch", "poll"] {
        run(&ensemble.url(), strategy).await;
    }
}
