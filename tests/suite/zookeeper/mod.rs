mod behaviour;
mod connecting;
mod curator;
mod failover;
mod kept;
mod leftovers;
mod line;
mod lost_messages;
mod revoking;
mod sessions;

use std::time::Duration;

use dlock_core::{Builder, Guard, LockError, Locker};
use dlock_tests::{PATIENCE, eventually, proxy::Proxy, zookeeper::ZooKeeper};
use zookeeper_client::{Client, Error};

const STRATEGIES: [&str; 3] = ["sequential", "watch", "poll"];
/// With a session this long, expiry cannot do a test's cleaning for it.
const LONG: Duration = Duration::from_secs(600);
const SHORT: Duration = Duration::from_secs(2);

/// The lock `a` is at `/a`.
fn builder(port: u16, strategy: &str) -> Builder {
    let url = format!("zookeeper://127.0.0.1:{port}?strategy={strategy}");
    Locker::builder(url).prefix("").lease(LONG).wait(PATIENCE).operation_timeout(PATIENCE / 2)
}

async fn locker(port: u16, strategy: &str) -> Locker {
    builder(port, strategy).connect().await.unwrap()
}

/// A server, a proxy in front of it, and a plain client that goes round the proxy.
struct Scene {
    server: ZooKeeper,
    proxy: Proxy,
    client: Client,
}

impl Scene {
    async fn start() -> Self {
        let server = ZooKeeper::start().await;
        Self { proxy: Proxy::start(server.port).await, client: server.client().await, server }
    }

    async fn exists(&self, path: &str) -> bool {
        self.client.check_stat(path).await.unwrap().is_some()
    }

    async fn until_gone(&self, path: &str) {
        eventually("the znode is gone", || async { !self.exists(path).await }).await;
    }

    async fn until_watches(&self, count: u64) {
        eventually("the watches are set", || async { self.server.counter("zk_watch_count").await == count })
            .await;
    }
}

/// The path of the only holder's node, whatever the strategy.
async fn holder_path(client: &Client, lock: &str) -> String {
    match client.list_children(lock).await.as_deref() {
        Ok([]) | Err(Error::NoNode) => lock.into(),
        Ok([child]) => format!("{lock}/{child}"),
        other => panic!("not one holder: {other:?}"),
    }
}

async fn until_waiting(locker: &Locker, key: &str, count: usize) {
    let waiters = || async { locker.inspect(key).await.unwrap().and_then(|lock| lock.waiters) };
    eventually("the waiters are in line", || async { waiters().await == Some(count) }).await;
}

#[track_caller]
fn assert_busy(outcome: Result<Guard, LockError>) {
    assert!(matches!(outcome, Err(LockError::Busy { .. })), "expected Busy, got {outcome:?}");
}
