//! The faults, and how each is applied and healed.

use std::time::Duration;

use futures_util::future::join_all;
use rand::{RngExt, rngs::SmallRng};
use tokio::time::sleep;

use super::{history::now, scenario::Topology, servers::Servers, stage::Stage, worker::SEAT};
use crate::proxy::{LateRequests, Network, Proxy, Trap};

/// The default, which the workers keep.
const OPERATION_TIMEOUT: Duration = Duration::from_secs(2);

/// The shortest pause after a promotion.
const POSTGRES_PAUSE: Duration = Duration::from_secs(10);

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Fault {
    Delay,
    LostReply,
    Reset,
    Silence,
    /// The open connections fall silent for good.
    Stranded,
    /// A cut that outlasts an operation. The old connections' requests arrive after the new ones'.
    LateDelivery,
    RequestsCut,
    RepliesCut,
    /// Slow replies to a holder, and then its requests are cut. Its last renewal is thus answered late.
    Fading,
    FreezeWorker,
    KillWorker,
    /// The server closes its clients' connections.
    KickClients,
    FreezeServer,
    Restart,
    /// The primary, the leader or a Redlock member dies, and later returns.
    LoseOne,
    /// Replication is cut, and the replica is promoted. The primary dies, but on a cluster it lives to be asked.
    PromoteLaggard,
    /// `SENTINEL FAILOVER` or `CLUSTER FAILOVER`.
    PlannedFailover,
    /// Every key that has a time to live is evicted.
    Evict,
}

impl Topology {
    pub fn faults(self) -> Vec<Fault> {
        use Fault::*;
        let network =
            [Delay, LostReply, Reset, Silence, Stranded, LateDelivery, RequestsCut, RepliesCut, Fading];
        let own: &[_] = match self {
            Self::Memory => return vec![FreezeWorker],
            Self::Redis | Self::Tair | Self::ZooKeeper => &[Restart],
            Self::Replicated => &[PromoteLaggard],
            Self::Redlock => &[LoseOne, Restart],
            Self::Ensemble => &[LoseOne],
            Self::Postgres | Self::PgBouncer => &[Restart, PromoteLaggard, KickClients],
            Self::Sentinel => &[LoseOne, PlannedFailover, KickClients],
            Self::Cluster => &[LoseOne, PlannedFailover, PromoteLaggard, KickClients],
            Self::Evicting => &[Evict, Restart],
        };
        [own, &[FreezeWorker, KillWorker, FreezeServer], &network].concat()
    }
}

impl Stage {
    /// Returns once the fault has healed and work has resumed.
    pub(super) async fn apply(&mut self, fault: Fault, random: &mut SmallRng) {
        let lease = self.lease;
        let length = lease.mul_f64(random.random_range(0.1..1.6));
        let victim = match fault {
            Fault::Fading | Fault::Restart | Fault::PromoteLaggard => self.seated_worker().await,
            _ => random.random_range(0..self.workers.len()),
        };
        let (began, mut lost, mut healed) = (now(), None, None);
        // A worker reaches all its servers alike, or has trouble with just one.
        let proxies = &self.workers[victim].proxies;
        let one = random.random_range(0..proxies.len().max(1));
        let proxies = proxies.get(one..=one).filter(|_| random.random_ratio(1, 3)).unwrap_or(proxies);
        let weather = async |network, length| {
            proxies.iter().for_each(|proxy| proxy.set(network));
            sleep(length).await;
            proxies.iter().for_each(|proxy| proxy.set(Network::Healthy));
        };
        match fault {
            Fault::Delay => {
                weather(Network::Delayed(lease.mul_f64(random.random_range(0.01..0.2))), length).await
            }
            Fault::Silence => weather(Network::Silent, length).await,
            Fault::RequestsCut => weather(Network::RequestsHeld, length).await,
            Fault::RepliesCut => weather(Network::RepliesHeld, length).await,
            Fault::Fading => {
                weather(Network::RepliesDelayed(lease / 5), lease).await;
                weather(Network::RequestsHeld, lease * 5 / 4).await;
            }
            Fault::LostReply => {
                // PostgreSQL is sent names in hex.
                let is_hex = matches!(self.servers, Servers::Postgres(_));
                let name = if is_hex { "636f756e7465723a" } else { "counter:" };
                proxies.iter().for_each(|proxy| proxy.trap(name, Trap::LoseReply));
            }
            Fault::Reset => proxies.iter().for_each(Proxy::reset),
            Fault::Stranded => proxies.iter().for_each(Proxy::strand),
            Fault::LateDelivery => {
                let late: Vec<_> = proxies.iter().map(Proxy::hold_back).collect();
                weather(Network::Refusing, OPERATION_TIMEOUT + length / 4).await;
                sleep(length / 2 + Duration::from_millis(500)).await;
                crate::soon(
                    "the late requests arrive",
                    join_all(late.into_iter().map(LateRequests::deliver)),
                )
                .await;
            }
            Fault::FreezeWorker => freeze(&self.workers[victim].process, length).await,
            Fault::KillWorker => self.replace_worker(victim, random.random()),
            Fault::KickClients => {
                if let Servers::Postgres(databases) = &self.servers {
                    databases.kick_clients().await;
                }
                for server in self.servers.redis() {
                    server.run::<()>("CLIENT KILL TYPE normal").await;
                }
            }
            Fault::FreezeServer => {
                if let Servers::Postgres(databases) = &self.servers {
                    databases.primary.freeze();
                    sleep(length).await;
                    databases.primary.thaw();
                } else {
                    let servers = self.servers.processes();
                    freeze(servers[random.random_range(0..servers.len())], length).await;
                }
                self.servers.until_whole().await;
            }
            Fault::Restart => healed = Some(self.restart(victim, began).await),
            Fault::PlannedFailover => self.servers.fail_over_as_planned(random).await,
            Fault::Evict => self.servers.redis()[0].squeeze().await,
            Fault::LoseOne => lost = Some(self.servers.lose_one(random).await),
            Fault::PromoteLaggard if matches!(self.servers, Servers::Postgres(_)) => {
                healed = Some(self.promote_standby(victim, length).await)
            }
            Fault::PromoteLaggard if matches!(self.servers, Servers::Cluster(_)) => {
                healed = Some(self.force_cluster_failover(victim).await)
            }
            Fault::PromoteLaggard => healed = Some(self.promote_laggard(victim, length / 3).await),
        }
        self.expect_progress(fault, healed.unwrap_or_else(now)).await;
        if let Some(index) = lost {
            self.servers.bring_back(index, lease).await;
        }
        self.servers.until_whole().await;
    }

    /// One worker hears nothing of it, and so trusts its locks for as long as it may.
    /// Says when the store was back.
    async fn restart(&mut self, deaf: usize, began: u64) -> u64 {
        self.workers[deaf].proxies.iter().for_each(|proxy| proxy.set(Network::Silent));
        self.servers.restart().await;
        let back = now();
        if !matches!(self.servers, Servers::Postgres(_)) {
            self.history.lock().data_losses.push(began..back);
        }
        self.rejoin(deaf).await;
        back
    }

    async fn promote_laggard(&mut self, deaf: usize, lag: Duration) -> u64 {
        let Servers::Replicated(pair) = &mut self.servers else {
            unreachable!("only a pair is failed over by hand")
        };
        let began = now();
        pair.link.set(Network::Silent);
        sleep(lag).await;
        self.workers[deaf].proxies[0].set(Network::Silent);
        pair.primary.stop();
        // After a while clients go on without the replica, and records made then die with the primary.
        if Duration::from_micros(now() - began) >= (self.lease / 3).min(OPERATION_TIMEOUT / 2) {
            self.history.lock().data_losses.push(began..now());
        }
        pair.replica.run::<()>("REPLICAOF NO ONE").await;
        std::mem::swap(&mut pair.primary, &mut pair.replica);
        self.workers.iter().for_each(|worker| worker.proxies[0].retarget(pair.primary.port));
        let back = now();
        pair.link = Proxy::start(pair.primary.port).await;
        pair.replica = crate::redis::Redis::replica_of(pair.link.port).await;
        self.rejoin(deaf).await;
        back
    }

    /// The shard is that of [`SEAT`], which runs out on the replica before that takes over.
    async fn force_cluster_failover(&self, deaf: usize) -> u64 {
        let Servers::Cluster(cluster) = &self.servers else { unreachable!("it is no cluster") };
        let primary = cluster.primary_of(&format!("lock:{SEAT}")).await;
        let (pair, began) = ([primary, cluster.replica_of(primary).await], now());
        join_all(pair.map(|node| cluster.nodes[node].cut_replication(true))).await;
        sleep(self.lease).await;
        self.workers[deaf].proxies.iter().for_each(|proxy| proxy.set(Network::Silent));
        cluster.promote(pair[1], "FORCE").await;
        let back = now();
        self.history.lock().data_losses.push(began..back);
        self.rejoin(deaf).await;
        join_all(pair.map(|node| cluster.nodes[node].cut_replication(false))).await;
        back
    }

    /// Says when the pause has one lease left, as it has on Redis once the store is back.
    async fn promote_standby(&mut self, deaf: usize, lag: Duration) -> u64 {
        let Servers::Postgres(databases) = &mut self.servers else { unreachable!("it has no standby") };
        // The standby may be behind already.
        let began = now() - self.lease.as_micros() as u64;
        databases.cut_replication();
        sleep(lag).await;
        let route = &self.workers[deaf].proxies[0];
        route.set(Network::Silent);
        databases.fail_over().await;
        self.workers.iter().for_each(|worker| worker.proxies[0].retarget(databases.port()));
        let back = now();
        self.history.lock().data_losses.push(began..back);
        sleep(self.lease / 2).await;
        route.set(Network::Healthy);
        // Copying the database must not take the processor from the write-back.
        sleep(self.lease).await;
        databases.replace_standby().await;
        let healed = back + POSTGRES_PAUSE.saturating_sub(self.lease).as_micros() as u64;
        sleep(Duration::from_micros(healed.saturating_sub(now()))).await;
        healed
    }

    async fn rejoin(&self, deaf: usize) {
        sleep(self.lease / 2).await;
        self.workers[deaf].proxies.iter().for_each(|proxy| proxy.set(Network::Healthy));
    }
}

async fn freeze(process: &crate::process::Process, length: Duration) {
    process.freeze();
    sleep(length).await;
    process.thaw();
}
