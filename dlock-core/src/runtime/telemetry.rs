//! The metrics and warnings of the core. No key is ever a label.

use std::time::Duration;

use metrics::{counter, gauge, histogram};

use crate::LockError;

pub(crate) fn acquire_ended(outcome: &'static str, waited: Duration) {
    counter!("dlock_acquires_total", "outcome" => outcome).increment(1);
    histogram!("dlock_wait_seconds").record(waited);
}

pub(crate) fn hold_began() {
    gauge!("dlock_locks_held").increment(1);
}

pub(crate) fn hold_ended(held: Duration) {
    gauge!("dlock_locks_held").decrement(1);
    histogram!("dlock_hold_seconds").record(held);
}

pub(crate) fn lost(key: &str, reason: &'static str) {
    tracing::warn!(key, reason, "lock lost");
    counter!("dlock_losses_total", "reason" => reason).increment(1);
}

/// An error's reply to a client leaves out the cause, so the log has it.
pub(crate) fn refused(operation: &'static str, error: &LockError) {
    if !matches!(error, LockError::Busy { .. } | LockError::InvalidKey(_)) {
        tracing::warn!(operation, %error, "request refused");
    }
}
