//! The behaviour suite, for every strategy alone and on an ensemble.

use dlock_core::{Locker, suite::Suite};
use dlock_tests::zookeeper::{Ensemble, ZooKeeper};

/// As a server with the usual tick would, this lengthens the suite's short sessions. A JVM that has
/// just started can stall for a second on a busy machine.
const CONFIG: &str = "minSessionTimeout=5000";

async fn run(url: &str, strategy: &str) {
    let url = format!("{url}/apps/locks?strategy={strategy}");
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
