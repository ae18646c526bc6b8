//! Repeating one store operation through a passing outage.

use std::time::Duration;

use tokio::time::{Instant, sleep_until, timeout_at};

use crate::LockError;

/// Pauses that double from 5 ms to 200 ms, with jitter so that a fleet does not retry in step.
#[derive(Debug)]
pub struct Pauses(Duration);

impl Default for Pauses {
    fn default() -> Self {
        Self(Duration::from_millis(5))
    }
}

impl Pauses {
    /// How long to wait before the next try.
    pub fn draw(&mut self) -> Duration {
        let pause = rand::random_range(self.0 / 2..=self.0);
        self.0 = (self.0 * 2).min(Duration::from_millis(200));
        pause
    }
}

/// Calls `attempt` until it gives anything but an outage, for at most `patience`.
pub async fn retry<T, F>(
    operation: &'static str,
    patience: Duration,
    mut attempt: impl FnMut() -> F,
) -> Result<T, LockError>
where
    F: Future<Output = Result<T, LockError>>,
{
    let give_up = Instant::now() + patience;
    let mut pauses = Pauses::default();
    let mut failure = None;
    loop {
        let error = match timeout_at(give_up, attempt()).await {
            Ok(Ok(value)) => return Ok(value),
            Ok(Err(error)) => error,
            Err(_) => failure.take().unwrap_or_else(LockError::no_answer),
        };
        count_failure(operation, &error);
        let LockError::Unavailable { retry_after, .. } = error else { return Err(error) };
        let resume = Instant::now() + retry_after.unwrap_or_else(|| pauses.draw());
        if resume >= give_up {
            return Err(error);
        }
        failure = Some(error);
        sleep_until(resume).await;
    }
}

/// Counts a failed call in `dlock_store_errors_total`, if the store was at fault.
pub fn count_failure(operation: &'static str, error: &LockError) {
    if matches!(error, LockError::Unavailable { .. } | LockError::Store(_)) {
        tracing::debug!(operation, %error, "store error");
        metrics::counter!("dlock_store_errors_total", "operation" => operation).increment(1);
    }
}
