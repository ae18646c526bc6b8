//! ZooKeeper, against Curator and against zookeeper-client's own lock.

use dlock_tests::zookeeper::ZooKeeper;
use zookeeper_client::{Acls, Client, CreateMode, LockOptions, LockPrefix};

use crate::{
    curator::Curator,
    measure::{Rounds, median, new_key},
    report::Report,
    throughput::{dlock, four_lockers, one_key, rate},
};

async fn built_in(client: Client) -> Client {
    let path = format!("/{}", new_key());
    let parents = CreateMode::Container.with_acls(Acls::anyone_all());
    let options = LockOptions::new(Acls::anyone_all()).with_ancestor_options(parents).unwrap();
    // It has no release to await, so its cycle ends once the delete is queued.
    drop(client.lock(LockPrefix::new_curator(&path, "lock-").unwrap(), b"", options).await.unwrap());
    client
}

pub async fn run(report: &mut Report, rounds: Rounds) {
    // As in production, writes are synced to disk.
    let server = ZooKeeper::with("forceSync=yes\npreAllocSize=65536").await;
    let (lockers, client) = (four_lockers(&server.url()).await, server.client().await);
    let mut curator = Curator::start(server.port);
    let mut run = async |contestant| match contestant {
        0 => rate(256, rounds.length, &lockers[0], dlock).await,
        1 => curator.rate("new", rounds.length).await,
        2 => rate(256, rounds.length, &client, built_in).await,
        3 => one_key(&lockers, rounds.length).await,
        _ => curator.rate("hot", rounds.length).await,
    };
    let _warm_up: [_; 5] = Rounds { count: 4, ..rounds }.alternate(&mut run).await;
    let [ours, curators, built_in, ours_hot, curators_hot] = rounds.alternate(run).await.map(median);
    report.add("256 tasks, new keys, ZooKeeper", "cycles/s", ours, Some(("Curator", curators)));
    report.add("256 tasks, new keys, ZooKeeper", "cycles/s", ours, Some(("zookeeper-client", built_in)));
    report.add("One key, no hold, ZooKeeper", "cycles/s", ours_hot, Some(("Curator", curators_hot)));
}
