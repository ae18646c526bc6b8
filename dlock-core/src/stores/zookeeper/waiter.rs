//! Waiting on a watch, for `sequential` and `watch`.

use std::sync::Arc;

use tokio::sync::watch;
use zookeeper_client::OneshotWatcher;

use super::{ZooKeeper, session::Session};
use crate::{
    LockError,
    backend::{Contender, Grant, Request, contend},
};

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
    contend(request, Waiter { store, attempt, watcher: None, doubts: store.sessions.doubts() }).await
}

struct Waiter<'a, A> {
    store: &'a ZooKeeper,
    attempt: A,
    /// Dropping it removes the watch from the server.
    watcher: Option<OneshotWatcher>,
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
        match (self.attempt)(session).await? {
            Step::Granted(grant) => return Ok(Some(grant)),
            Step::Blocked(watcher) => self.watcher = watcher,
        }
        Ok(None)
    }

    async fn pause(&mut self) -> Option<Grant> {
        tokio::select! {
            _ = self.watcher.take()?.changed() => None,
            _ = self.doubts.changed() => None,
        }
    }

    fn outage(&self) -> Option<LockError> {
        match self.store.sessions.current() {
            Some(session) => session.require_link().err(),
            None => Some(LockError::unavailable("the ZooKeeper session has expired")),
        }
    }
}
