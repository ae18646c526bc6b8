//! Deletes that go on until they are done, since a node outlives any lease while its session does.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use futures_util::{
    FutureExt,
    future::{BoxFuture, Shared, join_all},
};
use parking_lot::Mutex;
use tokio::time::{Instant, sleep};

use super::{
    kept, sequential,
    session::{Node, Session},
    single,
};
use crate::{
    LockError,
    backend::{Owner, Pauses, Request, count_failure},
};

/// A note is written a moment after core has worked out its length, and so ends that much after the release.
const ROUNDING: Duration = Duration::from_millis(50);

type Outcome = Shared<BoxFuture<'static, Result<(), LockError>>>;

/// The removals under way, by key. An owner has one at most, so its deletes never race each other.
#[derive(Default)]
pub(super) struct Removals(Mutex<BTreeMap<(String, Owner), Outcome>>);

impl Removals {
    /// Waits for those that have begun on `key`.
    pub(super) async fn of_key(&self, key: &str) {
        let range = (key.to_owned(), Owner(0))..=(key.to_owned(), Owner(u128::MAX));
        let pending: Vec<_> = self.0.lock().range(range).map(|(_, outcome)| outcome.clone()).collect();
        join_all(pending).await;
    }
}

/// Sends the first request before it returns, if the session has room. The rest does not depend on the future being polled.
pub(super) fn start(
    session: Arc<Session>,
    request: &Request,
    lock: String,
    in_line: bool,
) -> impl Future<Output = Result<(), LockError>> + use<> {
    let id = (request.key.clone(), request.owner);
    let mut removals = session.removals.0.lock();
    let node = session.nodes.lock().remove(&request.owner);
    let (outcome, work) = match node {
        None => (removals.get(&id).cloned(), None),
        Some(node) => {
            let (done, result) = tokio::sync::oneshot::channel();
            let stopped = |_| Err(LockError::unavailable("the runtime has stopped"));
            let outcome = result.map(move |result| result.unwrap_or_else(stopped)).boxed().shared();
            removals.insert(id.clone(), outcome.clone());
            let session = session.clone();
            let work = async move {
                let result = persist(&session, id.1, node, &lock, in_line).await;
                session.removals.0.lock().remove(&id);
                _ = done.send(result);
            };
            (Some(outcome), Some(Box::pin(work)))
        }
    };
    drop(removals);
    // The caller's runtime may end before the session does.
    let _context = session.runtime.enter();
    if let Some(mut work) = work
        && work.as_mut().now_or_never().is_none()
    {
        tokio::spawn(work);
    }
    async move {
        let Some(outcome) = outcome else { return Ok(()) };
        outcome.await
    }
}

async fn persist(
    session: &Session,
    owner: Owner,
    node: Option<Node>,
    lock: &str,
    in_line: bool,
) -> Result<(), LockError> {
    let mut pauses = Pauses::default();
    loop {
        let in_flight = session.in_flight.acquire().await;
        if let Some(note) = node.as_ref().and_then(|node| node.note.as_ref())
            && note.ends < Instant::now() + ROUNDING
        {
            kept::remove(session, &note.path);
        }
        let result = match in_line {
            true => sequential::remove(session, owner, node.as_ref(), lock).await,
            false => single::remove(session, owner, node.as_ref(), lock).await,
        };
        drop(in_flight);
        match result {
            Err(error) if error.is_outage() => count_failure("release", &error),
            result => return result,
        }
        sleep(pauses.draw()).await;
        if session.link.clone().wait_for(|linked| *linked).await.is_err() || session.has_ended() {
            return Ok(());
        }
    }
}
