//! Waiting on a watch, for `sequential` and `watch`.

use std::{sync::Arc, time::Duration};

use tokio::{sync::watch, time::Instant};
use tokio_util::task::AbortOnDropHandle;
use zookeeper_client::OneshotWatcher;

use super::{ZooKeeper, session::Session};
use crate::{
    LockError,
    backend::{Contender, Grant, Request, SILENCE, contend, until},
};

/// How long before its deadline a waiter has the server probed, so that silence is not taken for a busy lock.
const PROBE_LEAD: Duration = SILENCE.saturating_add(Duration::from_millis(250));

pub(super) enum Step {
    Granted(Grant),
    /// With what to wait for, unless the request does not wait.
    Blocked(Option<OneshotWatcher>),
}

/// Repeats `attempt` whenever its watch fires, and after every reconnection or expiry.
pub(super) async fn wait<F>(
    store: &ZooKeeper,
    request: &Request,
    attempt: impl FnMut(Arc<Session>) -> F + Send,
) -> Result<Grant, LockError>
where
    F: Future<Output = Result<Step, LockError>> + Send,
{
    let probe_at = request.deadline.and_then(|deadline| deadline.checked_sub(PROBE_LEAD));
    contend(request, Waiter { store, attempt, probe_at, watcher: None, doubts: store.sessions.doubts() })
        .await
}

struct Waiter<'a, A> {
    store: &'a ZooKeeper,
    attempt: A,
    probe_at: Option<Instant>,
    /// Dropping it removes the watch from the server.
    watcher: Option<(OneshotWatcher, Arc<Session>)>,
    doubts: watch::Receiver<()>,
}

impl<A, F> Contender for Waiter<'_, A>
where
    A: FnMut(Arc<Session>) -> F + Send,
    F: Future<Output = Result<Step, LockError>> + Send,
{
    async fn attempt(&mut self) -> Result<Option<Grant>, LockError> {
        self.doubts.mark_unchanged();
        let session = self.store.sessions.connected().await?;
        match (self.attempt)(session.clone()).await? {
            Step::Granted(grant) => return Ok(Some(grant)),
            Step::Blocked(watcher) => self.watcher = watcher.map(|watcher| (watcher, session)),
        }
        Ok(None)
    }

    async fn pause(&mut self) -> Option<Grant> {
        let (watcher, session) = self.watcher.take()?;
        // A watcher panics if it outlives the session's runtime, so it is awaited there.
        let mut fired = AbortOnDropHandle::new(session.runtime.spawn(watcher.changed()));
        let woken = async {
            let probe_at = self.probe_at.filter(|at| *at > Instant::now());
            let outcome = match until(probe_at, &mut fired).await {
                Some(outcome) => outcome,
                None => {
                    session.heartbeat.hasten();
                    fired.await
                }
            };
            if outcome.is_err() {
                // The runtime is stopping. Once the link has closed, the next attempt dials anew.
                _ = session.link.clone().wait_for(|_| false).await;
            }
        };
        tokio::select! {
            () = woken => None,
            _ = self.doubts.changed() => None,
        }
    }

    fn outage(&self) -> Option<LockError> {
        match self.store.sessions.current() {
            Some(session) => session
                .require_link()
                .err()
                .or_else(|| session.heartbeat.is_silent().then(LockError::no_answer)),
            None => Some(LockError::unavailable("the ZooKeeper session has expired")),
        }
    }
}
