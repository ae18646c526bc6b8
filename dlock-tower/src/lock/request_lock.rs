//! How a request's lock ends.

use std::{
    task::{Context, Poll},
    time::Duration,
};

use dlock_core::{Guard, Held, LockError, LockObserver};
use futures_util::future::BoxFuture;
use http::{StatusCode, response::Parts};

use crate::{
    effect::{self, Effect},
    grpc,
    relay::{Cover, End},
    retry,
};

pub(super) struct RequestLock {
    held: Held,
    /// Taken when the lock ends.
    guard: Option<Guard>,
    window: Duration,
    timed_out: bool,
    lost: Option<BoxFuture<'static, ()>>,
}

impl RequestLock {
    pub(super) fn new(guard: Guard, window: Duration) -> Self {
        Self { held: guard.held(), guard: Some(guard), window, timed_out: false, lost: None }
    }

    pub(super) fn held(&self) -> &Held {
        &self.held
    }

    /// Decides from the reply's head how the lock is to end.
    pub(super) fn answered(&mut self, head: &mut Parts, effect: Effect) {
        let status = grpc::status(head);
        self.timed_out = effect != Effect::None
            && matches!(status, StatusCode::REQUEST_TIMEOUT | StatusCode::GATEWAY_TIMEOUT);
        match effect {
            Effect::None => self.window = Duration::ZERO,
            Effect::AsAnswered { .. } if status.is_client_error() && !self.timed_out => {
                self.window = Duration::ZERO
            }
            Effect::UpToRefusal | Effect::Unknown if !self.window.is_zero() => {
                if effect == Effect::UpToRefusal {
                    effect::warn_of_final_refusal();
                }
                // A retry that outwaited the window would repeat what was done so far.
                retry::mark_final(&mut head.headers);
            }
            _ => {}
        }
    }

    /// For work that was cut short, and may still have a write in flight.
    pub(super) fn run_out(&mut self) {
        if let Some(guard) = self.start_window() {
            guard.run_out();
        }
    }

    fn start_window(&mut self) -> Option<Guard> {
        let mut guard = self.guard.take()?;
        if !self.window.is_zero() {
            guard.keep_for(self.window);
        }
        Some(guard)
    }
}

impl Cover for RequestLock {
    fn poll_lost(&mut self, context: &mut Context<'_>) -> Poll<LockError> {
        let lost = self.lost.get_or_insert_with(|| {
            let held = self.held.clone();
            Box::pin(async move { held.lost().await })
        });
        // The clock is asked too: after a freeze, the lock's timer may not have fired yet.
        if self.held.is_lost() || lost.as_mut().poll(context).is_ready() {
            return Poll::Ready(LockError::Lost { key: self.held.key().into() });
        }
        Poll::Pending
    }

    fn end(mut self, end: End) -> impl Future<Output = ()> + Send + 'static {
        if end == End::Cut || self.timed_out {
            self.run_out();
        }
        let guard = self.start_window();
        async move {
            if let Some(guard) = guard
                && let Err(error) = LockObserver::ignore(guard.release()).await
            {
                tracing::warn!(%error, "the reply stands, but its lock did not end cleanly");
            }
        }
    }
}

/// After a panic, duplicates are refused for the window all the same.
impl Drop for RequestLock {
    fn drop(&mut self) {
        drop(self.start_window());
    }
}
