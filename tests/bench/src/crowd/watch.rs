//! What a crowd does to everyone else.

use std::time::{Duration, Instant};

use dlock_core::{
    Guard, LockError, Locker,
    records::{Claimed, Records},
};
use dlock_tests::eventually;
use futures_util::future::{join_all, try_join_all};
use tokio::{sync::oneshot, task::JoinHandle};

use super::new_id;
use crate::{
    measure::{memory, new_key, quantile},
    report::Report,
};

/// Each ordinary request's time in milliseconds, and its outcome.
type Trickle = Vec<(f64, Result<(), LockError>)>;

pub struct Watch {
    locker: Locker,
    started: Instant,
    bystanders: Vec<Guard>,
    trickle: JoinHandle<Trickle>,
    stop: oneshot::Sender<()>,
}

/// Takes a lock and, where the store keeps them, a small record.
async fn ordinary_request(locker: &Locker) -> Result<(), LockError> {
    locker.lock(new_key()).await?.release().await?;
    if let Ok(records) = Records::new(locker)
        && let Claimed::New(claim) = records.claim(new_id(), [0; 32]).await?
    {
        claim.complete("ok".into()).await;
    }
    Ok(())
}

/// A request is timed from when it was due, and does not wait for the one before it.
async fn trickle(locker: Locker, mut stop: oneshot::Receiver<()>) -> Trickle {
    let (mut ticks, mut requests) = (tokio::time::interval(Duration::from_millis(10)), Vec::new());
    while requests.is_empty() || stop.try_recv().is_err() {
        let (due, locker) = (ticks.tick().await, locker.clone());
        requests.push(tokio::spawn(async move {
            let outcome = ordinary_request(&locker).await;
            (due.elapsed().as_secs_f64() * 1e3, outcome)
        }));
    }
    join_all(requests).await.into_iter().map(Result::unwrap).collect()
}

impl Watch {
    pub async fn start(locker: &Locker) -> Self {
        let bystanders = try_join_all((0..20).map(|_| locker.lock(new_key()).into_future())).await.unwrap();
        // Resets the kernel's record of the peak.
        std::fs::write("/proc/self/clear_refs", "5").unwrap();
        let (stop, stopped) = oneshot::channel();
        let trickle = tokio::spawn(trickle(locker.clone(), stopped));
        Self { locker: locker.clone(), started: Instant::now(), bystanders, trickle, stop }
    }

    /// Called when the last of the crowd has had its answer.
    pub async fn finish(self, report: &mut Report, work: &str) {
        let (locker, ended) = (&self.locker, Instant::now());
        locker.shutdown().await;
        let is_well = || async {
            locker.health().await.is_ok()
                && ordinary_request(locker).await.is_ok()
                && locker.try_lock("hot").await.is_ok()
        };
        eventually("it has recovered", is_well).await;
        let recovery = ended.elapsed();
        self.stop.send(()).unwrap();
        let requests = self.trickle.await.unwrap();
        let mut times: Vec<_> = requests.iter().map(|(time, _)| *time).collect();
        times.sort_by(f64::total_cmp);
        let refused = requests.iter().filter(|(_, outcome)| outcome.is_err()).count();
        let peak = memory("VmHWM");
        // A lock that went unrenewed shows only when its lease is over.
        tokio::time::sleep_until((self.started + Duration::from_secs(10)).into()).await;
        let lost = self.bystanders.iter().filter(|guard| guard.is_lost()).count();
        report.add(work, "locks lost, of 20", lost as f64, None);
        report.add(work, "ordinary requests, p99 ms", quantile(&times, 0.99), None);
        report.add(work, "ordinary requests refused, %", 100.0 * refused as f64 / times.len() as f64, None);
        report.add(work, "peak process MB", peak / 1e6, None);
        report.add(work, "ms to recover", recovery.as_secs_f64() * 1e3, None);
    }
}
