use std::{pin::pin, sync::Arc, time::Duration};

use bytes::Bytes;
use futures_util::FutureExt;
use tokio::{task::JoinHandle, time::timeout};

use super::{Ending, RecordId, run::Run};
use crate::{
    backend::{BARRED_FOR, LARGE_REPLY},
    lock::time_limit::limited,
};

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
    pub fn protect<F: Future>(&self, work: F) -> impl Future<Output = Option<F::Output>> + use<F> {
        match self.run.limit {
            // Boxed, to keep the future of the common case small.
            Some(limit) => Box::pin(limited(limit, work)).left_future(),
            None => work.map(Some).right_future(),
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
            let (bytes, workload) = (ending.reply_bytes(), self.run.records.shared.locker.workload());
            let Some(_room) =
                (bytes <= LARGE_REPLY).then(|| workload.inline_replies.try_enter(bytes)).flatten()
            else {
                self.ending.take();
                _ = Box::pin(timeout(self.run.records.timeout(), self.deliver_in_background(ending))).await;
                return;
            };
            if self.run.end(&ending).await.is_ok() {
                self.ending.take();
            }
        }
    }

    fn deliver_in_background(&self, ending: Ending) -> JoinHandle<()> {
        let (run, locker) = (self.run.clone(), &self.run.records.shared.locker);
        let is_reply = matches!(ending, Ending::Done(_));
        let counted = is_reply.then(|| locker.workload().count_pending_reply(ending.reply_bytes()));
        let awaited = locker.tasks().token();
        locker.own_runtime().spawn(async move {
            let mut delivery = pin!(run.deliver(&ending));
            if timeout(HOLDS_UP_SHUTDOWN, &mut delivery).await.is_err() {
                drop(awaited);
                let id = RecordId(run.request.key);
                tracing::error!(%id, ?ending, "the store has not taken the end of an idempotency claim for a minute");
                _ = timeout(BARRED_FOR, delivery).await;
                run.stop_renewing();
            }
            drop(counted);
        })
    }
}

impl Drop for Claim {
    fn drop(&mut self) {
        let Some(ending) = self.ending.take() else { return };
        if !self.is_concluded {
            self.run.conclude(&ending, None);
        }
        self.deliver_in_background(ending);
    }
}
