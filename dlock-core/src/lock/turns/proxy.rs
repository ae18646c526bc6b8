//! The request that stands for a line in the store.
//!
//! It is no caller's own, so it keeps its place when callers leave. It asks only until the earliest of their
//! deadlines, and then asks again. So each caller is refused as if it had asked for itself.

use std::sync::{Arc, atomic::Ordering::Relaxed};

use tokio::time::{Instant, sleep};

use super::{
    super::{cleanup::Cleanup, overdue::GRACE},
    Turn,
    line::Line,
};
use crate::{
    LockError, Locker,
    backend::{Grant, Owner, Pauses, Request, SILENCE, until},
};

pub(super) struct Proxy {
    locker: Locker,
    key: String,
    pub(super) line: Arc<Line>,
    /// The store has said that the key is held since the callers with lower tickets came.
    told_below: u64,
}

/// If a store panics, later callers must not join a line that nobody stands for.
impl Drop for Proxy {
    fn drop(&mut self) {
        self.locker.lines().remove(&self.key, &self.line);
        self.line.refuse(|_, _| true, &LockError::no_answer());
        self.line.end();
    }
}

impl Proxy {
    pub(super) fn new(locker: &Locker, key: String) -> Self {
        Self { locker: locker.for_a_lease(), key, line: Arc::new(Line::new(locker)), told_below: 0 }
    }

    /// Ends when the line is empty.
    pub(super) async fn stand(mut self) {
        let locker = self.locker.for_a_lease();
        while let Some(first) = locker.lines().first_or_end(&self.key, &self.line) {
            let request =
                Arc::new(Request { owner: Owner::random(), started: Instant::now(), ..first.until(None) });
            let cleanup = Cleanup::new(&locker, &request);
            if let Some(grant) = self.acquire(&request).await {
                Turn::begin(&locker, &self.line, request, grant, cleanup);
            }
        }
    }

    /// `None` once the line is empty.
    async fn acquire(&mut self, request: &Request) -> Option<Grant> {
        let mut pauses = Pauses::default();
        loop {
            let changed = self.line.changed.notified();
            let asking = Arc::new(request.until(self.line.begin_asking()?));
            let cut_off = asking.last_moment().map(|at| at.max(Instant::now()) + SILENCE + GRACE);
            let answer = tokio::select! {
                biased;
                answer = until(cut_off, self.locker.backend().acquire(&asking)) => {
                    Some(answer.unwrap_or_else(|| Err(LockError::no_answer())))
                }
                () = changed => None,
            };
            if asking.marks.has_waited.load(Relaxed) {
                self.told_below = self.line.next_ticket();
            }
            match answer {
                None => {}
                Some(Ok(grant)) => return Some(grant),
                Some(Err(error)) => {
                    self.refuse(&error, asking.deadline);
                    if error.is_outage() {
                        sleep(pauses.draw().min(GRACE / 2)).await;
                    }
                }
            }
        }
    }

    /// Refuses the callers whom `contend` would have refused.
    fn refuse(&self, error: &LockError, asked_until: Option<Instant>) {
        let now = Instant::now();
        match (error, asked_until) {
            (LockError::Busy { .. }, Some(asked_until)) => {
                self.line.refuse_until(asked_until.max(now), error)
            }
            (LockError::Unavailable { retry_after, .. }, _) => {
                let gives_up = |ticket, request: &Request| match retry_after {
                    Some(_) => request.last_moment(),
                    None if ticket < self.told_below => request.deadline,
                    None => Some(request.started + request.timeout),
                };
                let resume = now + retry_after.unwrap_or(GRACE);
                self.line.refuse(
                    |ticket, request| gives_up(ticket, request).is_some_and(|at| at <= resume),
                    error,
                );
            }
            _ => self.line.refuse(|_, _| true, error),
        }
    }
}
