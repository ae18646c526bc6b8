//! A `Locker` that holds, awaits and remembers nothing dozes: it leaves its servers almost alone, and
//! checks each again before it next sends it a command.

use std::{
    sync::atomic::{AtomicU64, Ordering::SeqCst},
    time::Duration,
};

use tokio::{
    sync::Notify,
    time::{Instant, sleep, timeout},
};

use super::Config;

/// After its last command, or its lease if that is longer.
const IDLE_AFTER: Duration = Duration::from_secs(10);

/// Short enough to keep a connection through a load balancer.
pub(super) const LONGEST_DOZE: Duration = Duration::from_secs(30);

pub(super) struct Activity {
    origin: Instant,
    /// In whole seconds from `origin`, so that it is seldom written.
    busy_until: AtomicU64,
    woken: Notify,
}

impl Default for Activity {
    fn default() -> Self {
        Self { origin: Instant::now(), busy_until: IDLE_AFTER.as_secs().into(), woken: Notify::new() }
    }
}

impl Config {
    /// For a command, and for as long as what it stores would have to be written back.
    pub(crate) fn stay_awake(&self, length: Duration) {
        let Activity { origin, busy_until, woken } = &self.activity;
        let until = (origin.elapsed() + length.max(self.trusted_lease()).max(IDLE_AFTER)).as_secs() + 1;
        if busy_until.load(SeqCst) < until {
            busy_until.fetch_max(until, SeqCst);
            woken.notify_waiters();
        }
    }

    pub(crate) fn is_idle(&self) -> bool {
        self.activity.origin.elapsed().as_secs() >= self.activity.busy_until.load(SeqCst)
    }

    /// Resolves once there is work, and after `longest` at the latest.
    pub(crate) async fn doze(&self, longest: Duration) {
        let woken = self.activity.woken.notified();
        if self.is_idle() {
            _ = timeout(longest, woken).await;
        }
    }

    /// The time between two checks of a connection.
    pub(crate) async fn rest(&self) {
        sleep(self.heartbeat()).await;
        self.doze(LONGEST_DOZE).await;
    }
}
