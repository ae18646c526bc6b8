//! Locks as ephemeral znodes. They last as long as the session, so a renewal only proves that it lives.

mod dial;
mod errors;
mod heartbeat;
mod kept;
mod line;
mod listings;
mod node_data;
mod operate;
mod ownership;
mod paths;
mod poll;
mod removal;
mod renewals;
mod sequential;
mod session;
mod sessions;
mod single;
mod waiter;
mod watch;

use std::{sync::Arc, time::Duration};

use tokio::time::Instant;

use self::{dial::Dialer, paths::Paths, sessions::Sessions};
use crate::{
    LockError,
    backend::{
        Answer, Backend, Backoff, Crowds, Grant, LockInfo, Owner, Page, Request, Settings, Shape, StoreUrl,
        retry,
    },
};

pub(crate) async fn connect(mut url: StoreUrl, settings: &Settings) -> Result<Box<dyn Backend>, LockError> {
    let strategy = match url.options.choice("strategy", &["sequential", "watch", "poll"])? {
        "sequential" => Strategy::Sequential,
        "watch" => Strategy::Watch,
        _ => Strategy::Poll(url.options.backoff(poll::BACKOFF)?),
    };
    let paths = Paths::new(&url.path, url.options.prefix())?;
    let dialer = Dialer::new(&mut url, settings)?;
    url.options.finish()?;
    let store = ZooKeeper { sessions: Sessions::new(dialer), paths, strategy, crowds: Crowds::default() };
    match retry("connect", settings.timeout, || store.health()).await {
        Err(error) if error == LockError::no_answer() => Err(store.sessions.dialer.unreachable()),
        outcome => outcome.map(|()| Box::new(store) as _),
    }
}

enum Strategy {
    Sequential,
    Watch,
    Poll(Backoff),
}

struct ZooKeeper {
    sessions: Arc<Sessions>,
    paths: Paths,
    strategy: Strategy,
    crowds: Crowds,
}

impl ZooKeeper {
    fn has_line(&self) -> bool {
        matches!(self.strategy, Strategy::Sequential)
    }

    async fn take(&self, request: &Arc<Request>) -> Result<Grant, LockError> {
        if !request.waits()
            && let Some(session) = self.sessions.current()
        {
            // A guard that was just dropped must not make its key look busy.
            session.removals.of_key(&request.key).await;
        }
        let outcome = match &self.strategy {
            Strategy::Sequential => sequential::acquire(self, request).await,
            Strategy::Watch => watch::acquire(self, request).await,
            Strategy::Poll(backoff) => poll::acquire(self, request, backoff).await,
        };
        match outcome {
            Err(LockError::Busy { .. }) if !request.waits() => self.release(request).await?,
            // Left in line, the wrong count could become the one that others are held to.
            Err(LockError::PermitMismatch { .. }) => self.release(request).await?,
            _ => {}
        }
        outcome
    }
}

impl Backend for ZooKeeper {
    fn acquire<'a>(&'a self, request: &'a Arc<Request>) -> Answer<'a, Grant> {
        Box::pin(self.take(request))
    }

    fn renew<'a>(&'a self, request: &'a Arc<Request>, _: Duration) -> Answer<'a, Option<Duration>> {
        Box::pin(async move {
            let Some(session) = self.sessions.current() else { return Ok(None) };
            let Some(node) = session.node(request.owner) else { return Ok(None) };
            session.require_link()?;
            session.renew(request, node).await
        })
    }

    fn keep<'a>(&'a self, request: &'a Arc<Request>, time: Duration) -> Answer<'a, Option<Duration>> {
        Box::pin(async move {
            let Some(session) = self.sessions.current() else { return Ok(None) };
            let (asked, node) = (Instant::now(), session.node(request.owner));
            let Some((kept, node)) = self.renew(request, time).await?.zip(node) else { return Ok(None) };
            kept::write(&session, request, node, &self.paths.lock(&request.key), asked + time).await?;
            Ok(Some(kept))
        })
    }

    fn release(&self, request: &Arc<Request>) -> Answer<'static, ()> {
        // The nodes of a session that has ended go with it.
        let Some(session) = self.sessions.current() else { return Box::pin(async { Ok(()) }) };
        Box::pin(removal::start(session, request, self.paths.lock(&request.key), self.has_line()))
    }

    fn inspect<'a>(&'a self, key: &'a str) -> Answer<'a, Option<LockInfo>> {
        Box::pin(operate::inspect(self, key))
    }

    fn health(&self) -> Answer<'_, ()> {
        Box::pin(operate::health(self))
    }

    fn list<'a>(&'a self, prefix: &'a str, cursor: Option<&'a str>, limit: usize) -> Answer<'a, Page> {
        Box::pin(operate::list(self, prefix, cursor, limit))
    }

    fn revoke<'a>(&'a self, key: &'a str, owners: &'a [Option<Owner>]) -> Answer<'a, ()> {
        Box::pin(operate::revoke(self, key, owners))
    }

    fn supports(&self, shape: Shape) -> bool {
        self.has_line() || shape == Shape::Exclusive
    }

    fn doubts(&self) -> Option<tokio::sync::watch::Receiver<()>> {
        Some(self.sessions.doubts())
    }
}
