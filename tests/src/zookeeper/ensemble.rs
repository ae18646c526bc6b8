use futures_util::future::join_all;

use super::ZooKeeper;
use crate::{process::free_port, redis::hosts, soon};

/// Three servers. Stop, freeze or restart one through [`members`](Self::members).
pub struct Ensemble {
    pub members: Vec<ZooKeeper>,
}

impl Ensemble {
    pub async fn start() -> Self {
        Self::with("").await
    }

    /// `config` has lines as in zoo.cfg.
    pub async fn with(config: &str) -> Self {
        let peer = |id| format!("server.{id}=127.0.0.1:{}:{}\n", free_port(), free_port());
        let config =
            format!("initLimit=100\nsyncLimit=25\n{}{config}", (1..=3).map(peer).collect::<String>());
        let launch = |id| ZooKeeper::launch("org.apache.zookeeper.server.quorum.QuorumPeerMain", &config, id);
        let ensemble = Self { members: (1..=3).map(launch).collect() };
        ensemble.until_up().await;
        ensemble
    }

    pub fn url(&self) -> String {
        format!("zookeeper://{}", hosts(self.members.iter().map(|member| member.port)))
    }

    /// The index of the leader, once there is one.
    pub async fn leader(&self) -> usize {
        let find = async {
            loop {
                let modes = join_all(self.members.iter().map(ZooKeeper::mode)).await;
                if let Some(index) = modes.iter().position(|mode| mode.as_deref() == Some("leader")) {
                    return index;
                }
                tokio::time::sleep(std::time::Duration::from_millis(20)).await;
            }
        };
        soon("there is a leader", find).await
    }

    /// Kills all that run and starts all three, since none serves alone.
    pub async fn restart(&mut self) {
        self.members.iter_mut().for_each(ZooKeeper::relaunch);
        self.until_up().await;
    }

    async fn until_up(&self) {
        join_all(self.members.iter().map(ZooKeeper::until_up)).await;
    }
}
