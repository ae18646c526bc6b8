//! Which strategy runs on which servers.

use super::planted::Flaw;

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Topology {
    Memory,
    Redis,
    /// One server with a memory limit and `volatile-lru`.
    Evicting,
    /// A primary and a replica behind one name, which an operator moves.
    Replicated,
    Sentinel,
    Cluster,
    Redlock,
    Tair,
    ZooKeeper,
    Ensemble,
    /// A primary and an asynchronous standby behind one name.
    Postgres,
    /// The same, behind transaction pooling.
    PgBouncer,
}

#[derive(Debug, Clone, Copy)]
pub struct Scenario {
    pub name: &'static str,
    pub topology: Topology,
    /// The query of the store's URL.
    pub options: &'static str,
    /// Whether most callers wait by turns.
    pub by_turns: bool,
    pub flaw: Option<Flaw>,
}

pub const fn scenario(name: &'static str, topology: Topology, options: &'static str) -> Scenario {
    Scenario { name, topology, options, by_turns: false, flaw: None }
}

const fn by_turns(name: &'static str, topology: Topology, options: &'static str) -> Scenario {
    Scenario { by_turns: true, ..scenario(name, topology, options) }
}

/// Polling is quicker than by default, for more grants in the same time. Heavy and light ones are mixed.
pub const SCENARIOS: [Scenario; 23] = [
    scenario("sentinel-queue", Topology::Sentinel, "strategy=queue"),
    scenario("cluster-queue", Topology::Cluster, "strategy=queue"),
    scenario("postgres", Topology::Postgres, ""),
    by_turns("replicated-turns", Topology::Replicated, "strategy=queue"),
    scenario("redis-queue", Topology::Redis, "strategy=queue"),
    scenario("redlock", Topology::Redlock, "backoff=10ms"),
    scenario("sentinel-poll", Topology::Sentinel, "strategy=poll&backoff=5ms"),
    scenario("cluster-timestamp", Topology::Cluster, "strategy=timestamp&backoff=5ms"),
    scenario("pgbouncer", Topology::PgBouncer, ""),
    scenario("zookeeper-poll", Topology::ZooKeeper, "strategy=poll&backoff=10ms"),
    scenario("redis-poll", Topology::Redis, "strategy=poll&backoff=5ms"),
    scenario("tair", Topology::Tair, "backoff=5ms"),
    by_turns("cluster-turns", Topology::Cluster, "strategy=queue"),
    by_turns("postgres-turns", Topology::Postgres, ""),
    by_turns("redlock-turns", Topology::Redlock, "backoff=10ms"),
    scenario("zookeeper-sequential", Topology::ZooKeeper, "strategy=sequential"),
    scenario("redis-timestamp", Topology::Redis, "strategy=timestamp&backoff=5ms"),
    by_turns("sentinel-turns", Topology::Sentinel, "strategy=queue"),
    scenario("evicting-queue", Topology::Evicting, "strategy=queue"),
    scenario("ensemble-sequential", Topology::Ensemble, "strategy=sequential"),
    scenario("replicated-queue", Topology::Replicated, "strategy=queue"),
    scenario("memory", Topology::Memory, ""),
    scenario("ensemble-watch", Topology::Ensemble, "strategy=watch"),
];

impl Scenario {
    pub fn named(name: &str) -> Option<Self> {
        SCENARIOS.into_iter().find(|scenario| scenario.name == name)
    }

    pub(super) fn has_shapes(&self) -> bool {
        [Topology::Memory, Topology::Postgres, Topology::PgBouncer].contains(&self.topology)
            || ["strategy=queue", "strategy=sequential"].contains(&self.options)
    }
}
