//! How long planned maintenance stalls a default `Locker`.

use std::{
    cell::Cell,
    time::{Duration, Instant},
};

use dlock_core::{
    LockError, Locker,
    records::{Claimed, Records},
};
use dlock_tests::redis::{Cluster, Redis, Sentinel};

use crate::{crowd::new_id, measure::Rounds, report::Report, topologies::replica_of};

/// The longest request in ms, and how many were refused.
type Stall = (f64, usize);

async fn request(locker: &Locker) -> Result<(), LockError> {
    locker.lock("{order}").await?.release().await?;
    if let Claimed::New(claim) = Records::new(locker)?.claim(new_id(), [0; 32]).await? {
        claim.complete("paid".into()).await;
    }
    Ok(())
}

/// Sends one request after another, until a second after `maintenance` has ended.
async fn through(url: String, maintenance: impl Future<Output = ()>) -> Stall {
    let (locker, mut stall) = (Locker::connect(url).await.unwrap(), (0.0_f64, 0));
    let is_over = Cell::new(false);
    let maintain = async {
        maintenance.await;
        tokio::time::sleep(Duration::from_secs(1)).await;
        is_over.set(true);
    };
    let work = async {
        while !is_over.get() {
            let started = Instant::now();
            stall.1 += usize::from(request(&locker).await.is_err());
            stall.0 = stall.0.max(started.elapsed().as_secs_f64() * 1e3);
        }
    };
    tokio::join!(maintain, work);
    stall
}

async fn cluster() -> Stall {
    let cluster = Cluster::with(6, |_| "cluster-replica-validity-factor 0".into()).await;
    let primary = cluster.primary_of("{order}").await;
    cluster.nodes[primary].until_replicas_online(1).await;
    through(cluster.url(), cluster.promote(primary + 3, "")).await
}

async fn sentinel() -> Stall {
    let group = Sentinel::start().await;
    through(group.url(), group.fail_over()).await
}

async fn replica() -> Stall {
    let primary = Redis::start().await;
    let mut replica = replica_of(&primary).await;
    let restart = async {
        replica.restart().await;
        primary.until_replicas_online(1).await;
    };
    through(primary.url(), restart).await
}

pub async fn run(report: &mut Report, rounds: Rounds) {
    let run = async |kind| match kind {
        0 => cluster().await,
        1 => sentinel().await,
        _ => replica().await,
    };
    let stalls: [_; 3] = rounds.alternate(run).await;
    for (work, stalls) in
        ["`CLUSTER FAILOVER`", "`SENTINEL FAILOVER`", "A replica restarts"].iter().zip(stalls)
    {
        report.add(work, "longest request, ms", stalls.iter().map(|stall| stall.0).fold(0.0, f64::max), None);
        report.add(work, "refused", stalls.iter().map(|stall| stall.1).sum::<usize>() as f64, None);
    }
}
