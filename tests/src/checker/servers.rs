//! The servers of one scenario, and the faults that happen to them.

use std::time::Duration;

use futures_util::future::join_all;
use rand::{RngExt, rngs::SmallRng};
use tokio::time::sleep;

use super::{postgres::Databases, scenario::Topology};
use crate::{
    eventually,
    postgres::url_at,
    process::Process,
    proxy::Proxy,
    redis::{Cluster, Redis, Sentinel, Tair, hosts},
    zookeeper::{Ensemble, ZooKeeper},
};

pub(super) enum Servers {
    Memory,
    /// One server, or the members of a Redlock.
    Independent(Vec<Redis>),
    Replicated(Box<Pair>),
    Sentinel(Sentinel),
    Cluster(Cluster),
    Tair(Box<Tair>),
    ZooKeeper(Box<ZooKeeper>),
    Ensemble(Ensemble),
    Postgres(Box<Databases>),
}

pub(super) struct Pair {
    pub(super) primary: Redis,
    pub(super) replica: Redis,
    /// The replica follows the primary through this.
    pub(super) link: Proxy,
}

impl Servers {
    pub(super) async fn start(topology: Topology) -> Self {
        match topology {
            Topology::Memory => Self::Memory,
            Topology::Redis => Self::Independent(vec![Redis::start().await]),
            Topology::Evicting => {
                Self::Independent(vec![Redis::with("maxmemory 64mb\nmaxmemory-policy volatile-lru").await])
            }
            Topology::Redlock => Self::Independent(join_all((0..3).map(|_| Redis::start())).await),
            Topology::Replicated => {
                let primary = Redis::start().await;
                let link = Proxy::start(primary.port).await;
                let replica = Redis::replica_of(link.port).await;
                Self::Replicated(Box::new(Pair { primary, replica, link }))
            }
            Topology::Sentinel => Self::Sentinel(Sentinel::start().await),
            Topology::Cluster => Self::Cluster(Cluster::with_replicas().await),
            Topology::Tair => Self::Tair(Box::new(Tair::start().await)),
            Topology::ZooKeeper => Self::ZooKeeper(Box::new(ZooKeeper::start().await)),
            Topology::Ensemble => Self::Ensemble(Ensemble::start().await),
            Topology::Postgres | Topology::PgBouncer => {
                Self::Postgres(Box::new(Databases::start(topology == Topology::PgBouncer).await))
            }
        }
    }

    /// Where proxies stand. The sentinels come before their servers.
    pub(super) fn ports(&self) -> Vec<u16> {
        match self {
            Self::Memory => Vec::new(),
            Self::Sentinel(group) => group.sentinels.iter().chain(&group.servers).map(|it| it.port).collect(),
            Self::Cluster(Cluster { nodes: servers }) | Self::Independent(servers) => {
                servers.iter().map(|server| server.port).collect()
            }
            Self::Replicated(pair) => vec![pair.primary.port],
            Self::Tair(tair) => vec![tair.port],
            Self::Postgres(databases) => vec![databases.port()],
            Self::ZooKeeper(server) => vec![server.port],
            Self::Ensemble(ensemble) => ensemble.members.iter().map(|member| member.port).collect(),
        }
    }

    /// The URL without options, given what stands for [`ports`](Self::ports).
    pub(super) fn url(&self, ports: Vec<u16>) -> String {
        let scheme = match self {
            Self::Memory => "memory",
            Self::Sentinel(group) => return Sentinel::url_at(&ports[..group.sentinels.len()]),
            Self::Cluster(_) => "redis+cluster",
            Self::Postgres(_) => return url_at(ports[0]),
            Self::Independent(servers) if servers.len() > 1 => "redlock",
            Self::Independent(_) | Self::Replicated(_) => "redis",
            Self::Tair(_) => "tair",
            Self::ZooKeeper(_) | Self::Ensemble(_) => "zookeeper",
        };
        format!("{scheme}://{}", hosts(ports))
    }

    pub(super) fn redis(&self) -> Vec<&Redis> {
        match self {
            Self::Independent(servers) | Self::Sentinel(Sentinel { servers, .. }) => servers.iter().collect(),
            Self::Cluster(cluster) => cluster.nodes.iter().collect(),
            Self::Replicated(pair) => vec![&pair.primary, &pair.replica],
            Self::Tair(tair) => vec![&tair.redis],
            Self::Memory | Self::ZooKeeper(_) | Self::Ensemble(_) | Self::Postgres(_) => Vec::new(),
        }
    }

    pub(super) fn processes(&self) -> Vec<&Process> {
        match self {
            Self::ZooKeeper(server) => vec![&server.process],
            Self::Ensemble(ensemble) => ensemble.members.iter().map(|member| &member.process).collect(),
            _ => self.redis().into_iter().map(|server| &server.process).collect(),
        }
    }

    /// Kills every server and starts it again. Redis comes back empty.
    pub(super) async fn restart(&mut self) {
        match self {
            Self::Independent(servers) => {
                servers.iter_mut().for_each(Redis::stop);
                join_all(servers.iter_mut().map(Redis::restart)).await;
            }
            Self::Tair(tair) => tair.redis.restart().await,
            Self::Postgres(databases) => databases.primary.restart().await,
            Self::ZooKeeper(server) => server.restart().await,
            _ => unreachable!("these servers fail over"),
        }
    }

    /// Kills the primary, the leader or a minority, and returns its index once the rest serve.
    pub(super) async fn lose_one(&mut self, random: &mut SmallRng) -> usize {
        match self {
            Self::Independent(servers) => {
                let member = random.random_range(0..servers.len());
                servers[member].stop();
                member
            }
            Self::Sentinel(group) => {
                let primary = group.primary().await;
                group.servers[primary].stop();
                let dead = group.servers[primary].port.to_string();
                for sentinel in &group.sentinels {
                    let ask = || sentinel.run::<Vec<String>>("SENTINEL GET-MASTER-ADDR-BY-NAME orders");
                    eventually("the sentinels have failed over", || async { ask().await[1] != dead }).await;
                }
                // Until then, a replica that still follows the dead primary holds up every grant.
                group.servers[group.primary().await].until_replicas_online(1).await;
                primary
            }
            Self::Cluster(cluster) => {
                let primary = cluster.primary_of(&format!("key-{}", random.random::<u16>())).await;
                cluster.nodes[primary].stop();
                let dead = cluster.nodes[primary].port;
                for node in cluster.nodes.iter().filter(|node| node.port != dead) {
                    eventually("the cluster has failed over", || async {
                        let slots = format!("{:?}", node.run::<redis::Value>("CLUSTER SLOTS").await);
                        !slots.contains(&format!("int({dead})"))
                            && node.run::<String>("CLUSTER INFO").await.contains("state:ok")
                    })
                    .await;
                }
                primary
            }
            Self::Ensemble(ensemble) => {
                let leader = ensemble.leader().await;
                ensemble.members[leader].stop();
                ensemble.leader().await;
                leader
            }
            _ => unreachable!("these servers have no spare"),
        }
    }

    pub(super) async fn fail_over_as_planned(&self, random: &mut SmallRng) {
        match self {
            Self::Sentinel(group) => group.fail_over().await,
            Self::Cluster(cluster) => loop {
                let node = random.random_range(0..cluster.nodes.len());
                if cluster.nodes[node].info("role").await == "slave" {
                    return cluster.promote(node, "").await;
                }
            },
            _ => unreachable!("nobody plans their failovers"),
        }
    }

    pub(super) async fn bring_back(&mut self, index: usize, lease: Duration) {
        match self {
            Self::Independent(servers) => {
                servers[index].restart().await;
                // It has no vote for a lease, and the next fault may take another member.
                sleep(lease).await;
            }
            Self::Sentinel(group) => {
                // As an operator would, rather than wait for the sentinels to demote it.
                let primary = group.servers[group.primary().await].port;
                group.servers[index].restart().await;
                group.servers[index].run::<()>(&format!("REPLICAOF 127.0.0.1 {primary}")).await;
            }
            Self::Cluster(cluster) => cluster.nodes[index].restart().await,
            Self::Ensemble(ensemble) => ensemble.members[index].restart().await,
            _ => unreachable!("these servers have no spare"),
        }
    }

    pub(super) async fn until_whole(&self) {
        match self {
            Self::Replicated(pair) => pair.primary.until_replicas_online(1).await,
            Self::Sentinel(group) => {
                group.until_whole().await;
                group.servers[group.primary().await].until_replicas_online(2).await;
            }
            Self::Cluster(cluster) => cluster.until_whole().await,
            Self::Ensemble(ensemble) => {
                drop(join_all(ensemble.members.iter().map(ZooKeeper::until_up)).await)
            }
            _ => {}
        }
    }
}
