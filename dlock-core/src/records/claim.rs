use std::{sync::Arc, time::Duration};

use bytes::Bytes;
use futures_util::future::BoxFuture;
use tokio::{
    runtime::Handle,
    sync::Mutex,
    time::{Instant, sleep, timeout},
};

use super::{ClaimRequest, Ending, Records};
use crate::{
    LockError,
    backend::{count_failure, retry},
    runtime::renewal::{Renewable, retry_pause},
};

/// How long an ending is retried in the background, and so how long it can hold up `shutdown`.
const PERSISTENCE: Duration = Duration::from_secs(60);

/// The right to run a key, renewed while this lives. Dropping it marks the outcome as unknown.
#[derive(Debug)]
#[must_use = "dropping a claim marks its key as \"outcome unknown\""]
pub struct Claim {
    running: Arc<Running>,
    /// What the store is still to be told.
    ending: Option<Ending>,
    runtime: Handle,
}

#[derive(Debug)]
struct Running {
    records: Records,
    request: ClaimRequest,
    started: Instant,
    /// Locked while a renewal is under way, since one that followed the end could write the claim back.
    is_given_up: Mutex<bool>,
}

impl Claim {
    pub(super) fn unsent(records: &Records, request: ClaimRequest) -> Self {
        let running = Arc::new(Running {
            records: records.clone(),
            request,
            started: Instant::now(),
            is_given_up: Mutex::new(false),
        });
        Self { running, ending: None, runtime: Handle::current() }
    }

    /// Until it is confirmed nothing has run, so dropping it frees the key.
    pub(super) fn may_be_stored(&mut self) {
        self.ending = Some(Ending::Free);
    }

    pub(super) fn confirm(&mut self) {
        self.ending = Some(Ending::Unknown);
        let Running { records, request, started, .. } = &*self.running;
        records.locker.renewer().add(request.owner, self.running.clone(), *started + request.lease / 3);
    }

    pub(super) fn dismiss(&mut self) {
        self.ending = None;
    }

    /// Stores the reply. If the store does not take it in time, it is retried in the background.
    ///
    /// # Cancel safety
    ///
    /// Dropping this future, polled or not, still stores the reply.
    pub fn complete(self, reply: Bytes) -> impl Future<Output = ()> + Send + 'static {
        self.end(Ending::Done(reply))
    }

    /// Forgets the key, because nothing happened. Failure and cancellation are as for `complete`.
    pub fn free(self) -> impl Future<Output = ()> + Send + 'static {
        self.end(Ending::Free)
    }

    fn end(mut self, ending: Ending) -> impl Future<Output = ()> + Send + 'static {
        self.ending = Some(ending.clone());
        async move {
            if self.running.end(&ending).await.is_ok() {
                self.dismiss();
            }
        }
    }
}

impl Drop for Claim {
    fn drop(&mut self) {
        let Some(ending) = self.ending.take() else { return };
        let running = self.running.clone();
        // Only a reply is large enough to count against the limit on detached work.
        let counted =
            matches!(ending, Ending::Done(_)).then(|| running.records.locker.workload().count_detached());
        let persist = async move {
            let give_up = Instant::now() + PERSISTENCE;
            while let Err(error) = running.end(&ending).await {
                if Instant::now() >= give_up {
                    tracing::error!(%error, ?ending, "could not end an idempotency claim");
                    break;
                }
                sleep(retry_pause(running.request.lease)).await;
            }
            running.stop_renewing();
            drop(counted);
        };
        let runtime = Handle::try_current().unwrap_or_else(|_| self.runtime.clone());
        self.running.records.locker.tasks().spawn_on(persist, &runtime);
    }
}

impl Running {
    /// Fails only if trying again could help.
    async fn end(&self, ending: &Ending) -> Result<(), LockError> {
        // A claim whose reply is on its way stays "running". Any other must not be kept alive.
        if !matches!(ending, Ending::Done(_)) {
            self.stop_renewing();
            *self.is_given_up.lock().await = true;
        }
        let end = || self.records.store.end(&self.request, ending);
        match retry("complete", self.records.timeout(), end).await {
            Err(error) if error.is_outage() => return Err(error),
            Err(error) => tracing::error!(%error, "the store refused to end an idempotency claim"),
            Ok(false) if matches!(ending, Ending::Done(_)) => {
                tracing::warn!("a reply was not stored, because its key had been settled or taken over");
            }
            Ok(_) => {}
        }
        self.stop_renewing();
        Ok(())
    }

    fn stop_renewing(&self) {
        self.records.locker.renewer().remove(self.request.owner);
    }
}

/// Unlike a lock, a claim that lapsed is still renewed: nobody else runs in its place.
impl Renewable for Running {
    fn tend(self: Arc<Self>) -> BoxFuture<'static, Option<Instant>> {
        Box::pin(async move {
            let _renewing = Some(self.is_given_up.lock().await).filter(|is_given_up| !**is_given_up)?;
            let sent = Instant::now();
            let answer = timeout(self.records.timeout(), self.records.store.renew(&self.request)).await;
            match answer.unwrap_or_else(|_| Err(LockError::no_answer())) {
                Ok(ours) => ours.then(|| sent + self.request.lease / 3),
                Err(error) => {
                    count_failure("renew", &error);
                    Some(Instant::now() + retry_pause(self.request.lease))
                }
            }
        })
    }
}
