use super::{Redis, hosts};
use crate::{eventually, process::free_port};

const SLOTS: usize = 16384;

/// Up to three primaries, and then, if asked for, one replica of each.
pub struct Cluster {
    pub nodes: Vec<Redis>,
}

impl Cluster {
    pub async fn start() -> Self {
        Self::with(3, |_| String::new()).await
    }

    pub async fn with_replicas() -> Self {
        Self::with(6, |_| "cluster-node-timeout 1500\ncluster-replica-validity-factor 0".into()).await
    }

    /// `config` gives more lines for each of the 1, 3 or 6 nodes.
    pub async fn with(count: usize, mut config: impl FnMut(usize) -> String) -> Self {
        let mut nodes = Vec::new();
        let mut buses = Vec::new();
        for index in 0..count {
            buses.push(free_port());
            let common = format!("cluster-enabled yes\ncluster-port {}\n", buses[index]);
            nodes.push(Redis::with(&(common + &config(index))).await);
        }
        let shards = count.min(3);
        for (index, node) in nodes[..shards].iter().enumerate() {
            let [first, next] = [index, index + 1].map(|shard| SLOTS * shard / shards);
            node.run::<()>(&format!("CLUSTER ADDSLOTSRANGE {first} {}", next - 1)).await;
            node.run::<()>(&format!("CLUSTER SET-CONFIG-EPOCH {}", index + 1)).await;
        }
        for (index, node) in nodes.iter().enumerate() {
            for (peer, bus) in nodes.iter().zip(&buses).take(index) {
                node.run::<()>(&format!("CLUSTER MEET 127.0.0.1 {} {bus}", peer.port)).await;
            }
        }
        for (replica, primary) in nodes[shards..].iter().zip(&nodes) {
            let follow = format!("CLUSTER REPLICATE {}", primary.run::<String>("CLUSTER MYID").await);
            eventually("the replica follows", || async { replica.try_run::<()>(&follow).await.is_ok() })
                .await;
        }
        let cluster = Self { nodes };
        cluster.until_whole().await;
        cluster
    }

    pub fn url(&self) -> String {
        format!("redis+cluster://{}", hosts(self.nodes.iter().map(|node| node.port)))
    }

    /// Until every node is up, agrees on the roles, and every replica is in step.
    pub async fn until_whole(&self) {
        for node in &self.nodes {
            eventually("the cluster is whole", || async {
                let state: String = node.try_run("CLUSTER INFO").await.unwrap_or_default();
                let peers: String = node.try_run("CLUSTER NODES").await.unwrap_or_default();
                state.contains("cluster_state:ok")
                    && !peers.contains("fail")
                    // A node that does not know whose replica another is denies it its vote.
                    && !peers.contains("slave - ")
                    && peers.matches("slave").count() == self.nodes.len().saturating_sub(3)
                    && node.info("master_link_status").await != "down"
            })
            .await;
        }
    }

    /// Has this replica take over. `how` is empty for a planned failover.
    pub async fn promote(&self, replica: usize, how: &str) {
        let node = &self.nodes[replica];
        let is_promoted = || async { node.info("role").await == "master" };
        // Redis answers OK before it has begun, and gives up without a word after 5 s.
        for _ in 0..8 {
            _ = node.try_run::<()>(&format!("CLUSTER FAILOVER {how}")).await;
            let promotion = eventually("it is promoted", is_promoted);
            if tokio::time::timeout(std::time::Duration::from_secs(6), promotion).await.is_ok() {
                return;
            }
        }
        panic!("the replica was never promoted");
    }

    pub async fn slot_of(&self, key: &str) -> u16 {
        self.nodes[0].run(&format!("CLUSTER KEYSLOT {key}")).await
    }

    /// The index of the primary that serves `key`.
    pub async fn primary_of(&self, key: &str) -> usize {
        for (index, node) in self.nodes.iter().enumerate() {
            if node.try_run::<()>(&format!("EXISTS {key}")).await.is_ok() {
                return index;
            }
        }
        panic!("no node serves {key}");
    }

    /// The index of this primary's replica.
    pub async fn replica_of(&self, primary: usize) -> usize {
        for (index, node) in self.nodes.iter().enumerate() {
            if node.info("master_port").await == self.nodes[primary].port.to_string() {
                return index;
            }
        }
        panic!("it has no replica");
    }

    /// Moves a slot as redis-cli does, and awaits `midway` before the first key and after each.
    pub async fn move_slot(&self, slot: u16, from: usize, to: usize, mut midway: impl AsyncFnMut()) {
        let (source, target) = (&self.nodes[from], &self.nodes[to]);
        let source_id: String = source.run("CLUSTER MYID").await;
        let target_id: String = target.run("CLUSTER MYID").await;
        target.run::<()>(&format!("CLUSTER SETSLOT {slot} IMPORTING {source_id}")).await;
        source.run::<()>(&format!("CLUSTER SETSLOT {slot} MIGRATING {target_id}")).await;
        midway().await;
        while let Some(key) =
            source.run::<Vec<Vec<u8>>>(&format!("CLUSTER GETKEYSINSLOT {slot} 1")).await.pop()
        {
            let mut migrate = redis::cmd("MIGRATE");
            migrate.arg("127.0.0.1").arg(target.port).arg(key).arg(0).arg(10_000);
            migrate.exec_async(&mut source.connect().await.unwrap()).await.unwrap();
            midway().await;
        }
        for node in [target, source] {
            node.run::<()>(&format!("CLUSTER SETSLOT {slot} NODE {target_id}")).await;
        }
    }
}
