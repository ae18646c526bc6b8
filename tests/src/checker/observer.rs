//! How a worker reports what it sees.

use std::{io::Write, time::Duration};

use dlock_core::Held;
use tokio::time::sleep;

use super::history::{Event, Hold, Role, now};

/// In microseconds.
const LOOK_EVERY: u64 = 4000;

pub(super) fn report(event: &Event) {
    // One write for each event, so that a kill loses none and splits none.
    let line = serde_json::to_string(event).unwrap() + "\n";
    std::io::stdout().write_all(line.as_bytes()).unwrap();
}

/// Watches one guard, and reports for how long it called itself valid.
pub(super) struct Observer<'a> {
    pub(super) held: &'a Held,
    pub(super) keys: &'a [String],
    role: Role,
    from: u64,
}

impl<'a> Observer<'a> {
    pub(super) fn new(held: &'a Held, keys: &'a [String], role: Role) -> Self {
        Self { held, keys, role, from: now() }
    }

    /// The time is read first, so a freeze between the two steps cannot stretch the claim.
    pub(super) fn valid_at(&self) -> Option<u64> {
        Some(now()).filter(|_| !self.held.is_lost())
    }

    pub(super) fn report_interval(&self, until: Option<u64>) {
        let Some(until) = until else { return };
        for key in self.keys {
            let (process, token) = (std::process::id(), self.held.token_of(key).unwrap());
            report(&Event::Held(
                key.clone(),
                Hold { process, role: self.role, token, from: self.from, until },
            ));
        }
    }

    pub(super) async fn stay(&self, duration: Duration) {
        let (mut last_valid, mut reported) = (None, self.from);
        while let Some(moment) = self.valid_at() {
            last_valid = Some(moment);
            if Duration::from_micros(moment - self.from) > duration {
                break;
            }
            if moment > reported + 100_000 {
                reported = moment;
                self.report_interval(last_valid);
            }
            // All of a process's holders look at the same moments, which spares it most wake-ups.
            sleep(duration.min(Duration::from_micros(LOOK_EVERY - moment % LOOK_EVERY))).await;
        }
        self.report_interval(last_valid);
    }
}
