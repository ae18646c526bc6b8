//! A replica and clusters, each as a share of dlock's own rate on one server.

use dlock_tests::redis::{Cluster, Redis};

use crate::{
    delay,
    measure::{Rounds, median},
    report::Report,
    throughput::{dlock, four_lockers, one_key, rate},
};

const NAMES: [&str; 3] = ["A primary with one replica", "A cluster of one node", "A cluster of three shards"];

/// The replica follows over loopback, however far away the clients are.
pub async fn replica_of(primary: &Redis) -> Redis {
    let replica = Redis::replica_of(primary.port).await;
    primary.until_replicas_online(1).await;
    replica
}

pub async fn run(report: &mut Report, rounds: Rounds) {
    let (single, primary) = (Redis::start().await, Redis::start().await);
    let _replica = replica_of(&primary).await;
    let clusters = [Cluster::with(1, |_| String::new()).await, Cluster::start().await];
    compare(report, rounds, [single.url(), primary.url(), clusters[0].url(), clusters[1].url()], "").await;
    let far =
        [delay::url(&single), delay::url(&primary), distant(&clusters[0]).await, distant(&clusters[1]).await];
    compare(report, rounds, far, ", +1 ms").await;
}

async fn distant(cluster: &Cluster) -> String {
    let ports = Vec::from_iter(cluster.nodes.iter().map(|node| delay::start(node.port)));
    for (node, port) in cluster.nodes.iter().zip(&ports) {
        node.run::<()>(&format!("CONFIG SET cluster-announce-port {port}")).await;
    }
    for node in &cluster.nodes {
        dlock_tests::eventually("the proxies are announced", || async {
            let known: String = node.run("CLUSTER NODES").await;
            ports.iter().all(|port| known.contains(&format!(":{port}@")))
        })
        .await;
    }
    format!("redis+cluster://127.0.0.1:{}", ports[0])
}

async fn compare(report: &mut Report, rounds: Rounds, urls: [String; 4], note: &str) {
    let mut lockers = Vec::new();
    for url in &urls {
        lockers.push(four_lockers(url).await);
    }
    // Long enough for a line of 64 to move many times over.
    let rounds = Rounds { count: rounds.count * 4, length: rounds.length / 4, ..rounds };
    let many: [_; 4] =
        rounds.alternate(async |at| rate(256, rounds.length, &lockers[at][0], dlock).await).await;
    let hot: [_; 4] = rounds.alternate(async |at| one_key(&lockers[at], rounds.length).await).await;
    let (many, hot) = (many.map(median), hot.map(median));
    for (name, at) in NAMES.into_iter().zip(1..) {
        let work = format!("{name}{note}");
        report.add(&work, "256 tasks, new keys, cycles/s", many[at], Some(("one server", many[0])));
        report.add(&work, "one key, no hold, cycles/s", hot[at], Some(("one server", hot[0])));
    }
}
