//! The times and limits of one `Locker`.

use std::{ops::RangeInclusive, time::Duration};

use humantime::format_duration;

use crate::LockError;

/// The longest time that a lock can be kept after its guard is gone.
pub(crate) const LONGEST_KEEP: Duration = Duration::from_secs(366 * 24 * 3600);

const MILLISECOND: Duration = Duration::from_millis(1);
const HOUR: Duration = Duration::from_secs(3600);

/// What a store is told of its `Locker` when it connects.
#[derive(Debug, Clone, Copy)]
#[non_exhaustive]
pub struct Settings {
    /// How long a lock outlives a crashed holder.
    pub lease: Duration,
    /// How long a call waits for a holder, unless it says otherwise.
    pub wait: Duration,
    /// How long one operation may take, retries included.
    pub timeout: Duration,
    pub(crate) max_hold: Option<Duration>,
    pub(crate) max_waiters: usize,
    pub(crate) max_detached: usize,
    pub(crate) max_pending_bytes: usize,
    pub(crate) write_back_bytes: usize,
    pub(crate) kept_lock_bytes: usize,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            lease: Duration::from_secs(10),
            wait: Duration::from_secs(5),
            timeout: Duration::from_secs(2),
            max_hold: None,
            max_waiters: 100_000,
            max_detached: 10_000,
            max_pending_bytes: 64 << 20,
            write_back_bytes: 64 << 20,
            kept_lock_bytes: 32 << 20,
        }
    }
}

impl Settings {
    pub(crate) fn validate(&self) -> Result<(), LockError> {
        within("the lease", self.lease, 100 * MILLISECOND..=HOUR)?;
        within("the wait", self.wait, Duration::ZERO..=LONGEST_KEEP)?;
        within("the operation timeout", self.timeout, 10 * MILLISECOND..=HOUR)?;
        if let Some(longest) = self.max_hold {
            within("`max_hold`", longest, MILLISECOND..=LONGEST_KEEP)?;
        }
        if self.max_waiters == 0 || self.max_detached == 0 || self.max_pending_bytes == 0 {
            return Err(LockError::config(
                "`max_waiters`, `max_detached` and `max_pending_bytes` must not be zero",
            ));
        }
        Ok(())
    }
}

pub(crate) fn within(name: &str, value: Duration, range: RangeInclusive<Duration>) -> Result<(), LockError> {
    if range.contains(&value) {
        return Ok(());
    }
    let [least, most, value] = [*range.start(), *range.end(), value].map(format_duration);
    Err(LockError::config(format!("{name} must be {least} to {most}, not {value}")))
}
