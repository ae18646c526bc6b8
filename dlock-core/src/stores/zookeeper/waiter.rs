//! Waiting on a watch, for `sequential` and `watch`.

use std::{sync::Arc, time::Duration};

use tokio::{
    sync::watch,
    time::{Instant, sleep},
};
use zookeeper_client::OneshotWatcher;

use super::{ZooKeeper, session::Session};
use crate::{
    LockError,
    backend::{Contender, Grant, Request, SILENCE, until},
};

/// How long before its deadline a waiter has the server probed, so that silence is not taken for a busy lock.
const PROBE_LEAD: Duration = SILENCE.saturating_add(Duration::from_millis(250));

pub(super) enum Step {
    Granted(Grant),
    /// With what to wait for, unless the request does not wait.
    Blocked(Option<OneshotWatcher>),
    /// Its turn has come, but a holder that has left keeps the lock. Another look is due after this time.
    Kept(Duration),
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
    let waiter = Waiter { store, request, attempt, probe_at, blocked: None, doubts: store.sessions.doubts() };
    store.crowds.contend(request, waiter).await
}

struct Waiter<'a, A> {
    store: &'a ZooKeeper,
    request: &'a Request,
    attempt: A,
    probe_at: Option<Instant>,
    /// Dropping a watcher removes its watch from the server.
    blocked: Option<(Step, Arc<Session>)>,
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
        let _in_flight = session.admit(self.request).await?;
        match (self.attempt)(session.clone()).await? {
            Step::Granted(grant) => return Ok(Some(grant)),
            step => self.blocked = Some((step, session.clone())),
        }
        Ok(None)
    }

    async fn pause(&mut self) -> Option<Grant> {
        let (step, session) = self.blocked.take()?;
        let woken = async {
            let mut fired = match step {
                Step::Blocked(Some(watcher)) => Box::pin(watcher.changed()),
                Step::Kept(delay) => return sleep(delay).await,
                _ => return,
            };
            if until(self.probe_at.filter(|at| *at > Instant::now()), &mut fired).await.is_none() {
                session.heartbeat.hasten();
                fired.await;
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
