use std::collections::HashMap;

use super::{Redis, hosts};
use crate::eventually;

const SERVICE: &str = "orders";

/// A primary and two replicas under three sentinels.
pub struct Sentinel {
    pub servers: Vec<Redis>,
    pub sentinels: Vec<Redis>,
}

impl Sentinel {
    pub async fn start() -> Self {
        let mut servers = vec![Redis::start().await];
        let primary = servers[0].port;
        for _ in 0..2 {
            servers.push(Redis::replica_of(primary).await);
        }
        servers[0].until_replicas_online(2).await;
        let config = format!(
            "sentinel monitor {SERVICE} 127.0.0.1 {primary} 2\n\
             sentinel down-after-milliseconds {SERVICE} 1500\n\
             sentinel failover-timeout {SERVICE} 3000"
        );
        let mut sentinels = Vec::new();
        for _ in 0..3 {
            sentinels.push(Redis::launch("redis-server", &config, &["--sentinel"]).await);
        }
        let group = Self { servers, sentinels };
        group.until_whole().await;
        group
    }

    pub fn url(&self) -> String {
        self.url_of(self.sentinels.len())
    }

    /// A URL that lists only the first `count` sentinels.
    pub fn url_of(&self, count: usize) -> String {
        Self::url_at(&Vec::from_iter(self.sentinels[..count].iter().map(|sentinel| sentinel.port)))
    }

    pub fn url_at(ports: &[u16]) -> String {
        format!("redis+sentinel://{}/{SERVICE}", hosts(ports.iter().copied()))
    }

    /// The index of the server that the first sentinel calls the primary.
    pub async fn primary(&self) -> usize {
        let ask = format!("SENTINEL GET-MASTER-ADDR-BY-NAME {SERVICE}");
        let (_, port): (String, u16) = self.sentinels[0].run(&ask).await;
        self.servers.iter().position(|server| server.port == port).unwrap()
    }

    /// Asks for a planned failover, and waits until every sentinel names the new primary.
    pub async fn fail_over(&self) {
        let (old, order) = (self.servers[self.primary().await].port, format!("SENTINEL FAILOVER {SERVICE}"));
        eventually("a replica is fit", || async { self.sentinels[0].try_run::<()>(&order).await.is_ok() })
            .await;
        let ask = format!("SENTINEL GET-MASTER-ADDR-BY-NAME {SERVICE}");
        for sentinel in &self.sentinels {
            eventually("it has failed over", || async { sentinel.run::<(String, u16)>(&ask).await.1 != old })
                .await;
        }
    }

    /// Until the sentinels know each other and two healthy replicas of one primary.
    pub async fn until_whole(&self) {
        type Fields = HashMap<String, String>;
        for sentinel in &self.sentinels {
            eventually("the sentinels see a whole group", || async {
                let primary: Fields = sentinel.run(&format!("SENTINEL MASTER {SERVICE}")).await;
                let replicas: Vec<Fields> = sentinel.run(&format!("SENTINEL REPLICAS {SERVICE}")).await;
                let follows = |replica: &&Fields| {
                    replica["flags"] == "slave"
                        && replica["master-link-status"] == "ok"
                        && replica["master-port"] == primary["port"]
                };
                primary["flags"] == "master"
                    && primary["num-other-sentinels"] == "2"
                    && replicas.iter().filter(follows).count() == 2
            })
            .await;
        }
    }
}
