//! One strategy on servers of its own, each behind a proxy.

use std::time::Duration;

use dlock_core::{Builder, Locker};

use super::{Redis, Tair, hosts};
use crate::{PATIENCE, proxy::Proxy};

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Strategy {
    Queue,
    Poll,
    Timestamp,
    Tair,
    Redlock,
}

impl Strategy {
    pub const ALL: [Self; 5] = [Self::Queue, Self::Poll, Self::Timestamp, Self::Tair, Self::Redlock];

    pub fn url(self, ports: impl IntoIterator<Item = u16>) -> String {
        let (scheme, strategy) = match self {
            Self::Queue => ("redis", "queue"),
            Self::Poll => ("redis", "poll"),
            Self::Timestamp => ("redis", "timestamp"),
            Self::Tair => ("tair", "version"),
            Self::Redlock => ("redlock", "majority"),
        };
        format!("{scheme}://{}?strategy={strategy}", hosts(ports))
    }
}

pub struct Deployment {
    pub strategy: Strategy,
    pub servers: Vec<Redis>,
    pub proxies: Vec<Proxy>,
    /// Where clients connect when they go around the proxies.
    pub ports: Vec<u16>,
    _stand_in: Option<tokio_util::task::AbortOnDropHandle<()>>,
}

impl Deployment {
    pub async fn start(strategy: Strategy) -> Self {
        let (mut servers, mut ports, mut proxies, mut stand_in) = (Vec::new(), Vec::new(), Vec::new(), None);
        for _ in 0..if strategy == Strategy::Redlock { 3 } else { 1 } {
            let (port, server) = if strategy == Strategy::Tair {
                let tair = Tair::start().await;
                stand_in = tair.stand_in;
                (tair.port, tair.redis)
            } else {
                let server = Redis::start().await;
                (server.port, server)
            };
            servers.push(server);
            ports.push(port);
            proxies.push(Proxy::start(port).await);
        }
        Self { strategy, servers, proxies, ports, _stand_in: stand_in }
    }

    /// Through the proxies.
    pub fn url(&self) -> String {
        self.strategy.url(self.proxies.iter().map(|proxy| proxy.port))
    }

    pub fn direct_url(&self) -> String {
        self.strategy.url(self.ports.iter().copied())
    }

    /// One `Locker` behind the proxies, and one that goes around them.
    pub async fn lockers(&self, lease: Duration) -> (Locker, Locker) {
        (connect(self.url(), lease).await, connect(self.direct_url(), lease).await)
    }

    pub fn each_proxy(&self, change: impl Fn(&Proxy)) {
        self.proxies.iter().for_each(change);
    }

    pub async fn restart(&mut self) {
        self.servers.iter_mut().for_each(Redis::stop);
        for server in &mut self.servers {
            server.restart().await;
        }
    }
}

/// Patient enough for a busy machine.
pub fn builder(url: impl Into<String>, lease: Duration) -> Builder {
    Locker::builder(url).lease(lease).wait(PATIENCE).operation_timeout(Duration::from_secs(5))
}

pub async fn connect(url: impl Into<String>, lease: Duration) -> Locker {
    builder(url, lease).connect().await.unwrap()
}
