//! Work under a guard, and what becomes of the lock for each way in which the work can end.

use std::panic::{AssertUnwindSafe, resume_unwind};

use futures_util::FutureExt;

use super::Guard;
use crate::{LockError, runtime::LockObserver};

pub(crate) async fn run<F: Future>(
    guard: Guard,
    body: F,
    on_cancel: fn(Guard),
) -> Result<F::Output, LockError> {
    let held = guard.held();
    let mut running = Running { guard: Some(guard), on_cancel };
    let outcome = AssertUnwindSafe(held.protect(body)).catch_unwind().await;
    let guard = running.guard.take().expect("only this line and the drop take it");
    match outcome {
        Ok(Ok(output)) => {
            // The work has ended, so its result stands even if the lock has lapsed.
            if let Err(error) = LockObserver::ignore(guard.release()).await {
                tracing::warn!(key = held.key(), %error, "the work is done, but its release failed");
            }
            Ok(output)
        }
        // The body was stopped part-way, and may have a write in flight.
        Ok(Err(lost)) => {
            guard.run_out();
            Err(lost)
        }
        Err(panic) => resume_unwind(panic),
    }
}

/// Decides the fate of the lock if the body is dropped before its end.
struct Running {
    guard: Option<Guard>,
    on_cancel: fn(Guard),
}

impl Drop for Running {
    fn drop(&mut self) {
        if let Some(guard) = self.guard.take() {
            (self.on_cancel)(guard);
        }
    }
}
