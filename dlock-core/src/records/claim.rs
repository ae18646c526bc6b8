use std::{sync::Arc, time::Duration};

use bytes::Bytes;
use tokio::time::{sleep, timeout};

use super::{Ending, RecordId, run::Run};
use crate::{backend::BARRED_FOR, lock::time_limit::limited, runtime::renewal::retry_pause};

/// How long an ending that the store has not taken can hold up `shutdown`.
const HOLDS_UP_SHUTDOWN: Duration = Duration::from_secs(60);

/// The right to run a key, renewed while this lives. Dropping it marks the outcome as unknown.
#[derive(Debug)]
#[must_use = "dropping a claim marks its key as \"outcome unknown\""]
pub struct Claim {
    pub(super) run: Arc<Run>,
    /// What the store is still to be told.
    pub(super) ending: Option<Ending>,
    is_concluded: bool,
}

impl Claim {
    pub(super) fn unsent(run: Arc<Run>) -> Self {
        Self { run, ending: None, is_concluded: false }
    }

    /// Runs `work`, and stops it with `None` at the `Locker`'s `max_hold`, if it has one. The outcome is
    /// then unknown. A locked function that it has called stops too, and a wait for a lock ends in time.
    pub async fn protect<F: Future>(&self, work: F) -> Option<F::Output> {
        match self.run.limit {
            Some(limit) => limited(limit, work).await,
            None => Some(work.await),
        }
    }

    /// Stores the reply. If the store does not take it in time, it is retried in the background.
    ///
    /// # Cancel safety
    ///
    /// Dropping this future, polled or not, still stores the reply.
    pub fn complete(self, reply: Bytes) -> impl Future<Output = ()> + Send + 'static {
        self.end(Ending::Done(reply), None)
    }

    /// [`complete`](Self::complete), with a few bytes to write back in place of the reply if the store
    /// loses it and this process has no room for it. Without them, the outcome is then unknown.
    pub fn complete_with_summary(
        self,
        reply: Bytes,
        summary: Bytes,
    ) -> impl Future<Output = ()> + Send + 'static {
        self.end(Ending::Done(reply), Some(summary))
    }

    /// Forgets the key, because nothing happened. Failure and cancellation are as for `complete`.
    pub fn free(self) -> impl Future<Output = ()> + Send + 'static {
        self.end(Ending::Free, None)
    }

    fn end(mut self, ending: Ending, summary: Option<Bytes>) -> impl Future<Output = ()> + Send + 'static {
        self.run.conclude(&ending, summary);
        (self.ending, self.is_concluded) = (Some(ending.clone()), true);
        async move {
            if self.run.end(&ending).await.is_ok() {
                self.ending.take();
            }
        }
    }
}

impl Drop for Claim {
    fn drop(&mut self) {
        let Some(ending) = self.ending.take() else { return };
        if !self.is_concluded {
            self.run.conclude(&ending, None);
        }
        let (run, locker) = (self.run.clone(), &self.run.records.locker);
        // Only a reply is large enough to count against the limit on detached work.
        let counted = matches!(ending, Ending::Done(_)).then(|| locker.workload().count_detached());
        let awaited = locker.tasks().token();
        let persist = async move {
            let deliver = async || {
                while run.end(&ending).await.is_err() {
                    sleep(retry_pause(run.request.lease)).await;
                }
            };
            if timeout(HOLDS_UP_SHUTDOWN, deliver()).await.is_err() {
                drop(awaited);
                let id = RecordId(run.request.key);
                tracing::error!(%id, ?ending, "the store has not taken the end of an idempotency claim for a minute");
                _ = timeout(BARRED_FOR, deliver()).await;
            }
            run.stop_renewing();
            drop(counted);
        };
        locker.own_runtime().spawn(persist);
    }
}
