//! A session, and the nodes that it has made.

use std::{collections::HashMap, time::Duration};

use parking_lot::Mutex;
use tokio::{
    runtime::Handle,
    sync::{Semaphore, SemaphorePermit, watch},
    time::{Instant, timeout},
};
use zookeeper_client::{Acls, Client, CreateMode, CreateOptions, Error, MultiWriteResult, Stat};

use super::{
    errors::{applied, failure, found},
    heartbeat::Heartbeat,
    kept::{Notes, OwnNote},
    line::Place,
    listings::Listings,
    node_data::NodeData,
    ownership::Ownership,
    removal::Removals,
    renewals::Renewals,
    waiter::Step,
};
use crate::{
    LockError,
    backend::{Grant, Owner, Request},
};

/// The server answers a session in order, so this bounds what a renewal can find ahead of it.
const MAX_IN_FLIGHT: usize = 256;

/// A node that this session is known to have made.
#[derive(Clone)]
pub(super) struct Node {
    pub(super) path: String,
    /// The transaction that made it.
    pub(super) created: i64,
    /// It was made together with its parent.
    pub(super) founder: bool,
    /// The server's clock at a write to it, in milliseconds, and a moment no later than that write.
    written: (i64, Instant),
    pub(super) note: Option<OwnNote>,
}

impl Node {
    pub(super) fn new(path: String, stat: &Stat) -> Self {
        Self { path, created: stat.czxid, founder: false, written: (stat.mtime, Instant::now()), note: None }
    }

    /// For a node that has been granted, no earlier than the server's clock.
    pub(super) fn server_time(&self) -> i64 {
        self.written.0 + self.written.1.elapsed().as_millis() as i64 + 1
    }
}

pub(super) struct Session {
    pub(super) client: Client,
    acls: Acls<'static>,
    /// The `Locker`'s own.
    pub(super) runtime: Handle,
    /// Whether it is connected. Closed when the session ends.
    pub(super) link: watch::Receiver<bool>,
    pub(super) heartbeat: Heartbeat,
    /// `None` from when a create is sent until its outcome is known.
    pub(super) nodes: Mutex<HashMap<Owner, Option<Node>>>,
    pub(super) ownership: Mutex<Ownership>,
    pub(super) removals: Removals,
    pub(super) listings: Listings,
    renewals: Renewals,
    /// Each attempt and removal holds one while it has requests under way.
    pub(super) in_flight: Semaphore,
    /// When it last looked for notes that have ended.
    pub(super) swept: Mutex<Option<Instant>>,
}

impl Session {
    pub(super) fn new(
        client: Client,
        acls: Acls<'static>,
        link: watch::Receiver<bool>,
        dialed: Instant,
    ) -> Self {
        let (nodes, ownership, removals, listings, renewals, swept) = Default::default();
        let (runtime, in_flight) = (Handle::current(), Semaphore::new(MAX_IN_FLIGHT));
        let heartbeat = Heartbeat::new(dialed, client.session_timeout());
        Self {
            client,
            acls,
            runtime,
            link,
            heartbeat,
            nodes,
            ownership,
            removals,
            listings,
            renewals,
            in_flight,
            swept,
        }
    }

    /// Waits until an attempt may send its requests. Only one that has no node yet can be refused.
    pub(super) async fn admit(&self, request: &Request) -> Result<SemaphorePermit<'_>, LockError> {
        match self.node(request.owner) {
            Some(_) => self.in_flight.acquire().await.map_err(LockError::unavailable),
            None => self.room(request.timeout).await,
        }
    }

    /// Refuses in time for the caller to hear why.
    pub(super) async fn room(&self, operation_timeout: Duration) -> Result<SemaphorePermit<'_>, LockError> {
        match timeout(operation_timeout * 3 / 4, self.in_flight.acquire()).await {
            Ok(Ok(permit)) => Ok(permit),
            _ if self.heartbeat.is_silent() => Err(LockError::no_answer()),
            _ => Err(LockError::Overloaded("calls come faster than ZooKeeper answers them".into())),
        }
    }

    pub(super) fn has_ended(&self) -> bool {
        self.link.has_changed().is_err()
    }

    /// The client would queue requests without limit while it reconnects.
    pub(super) fn require_link(&self) -> Result<(), LockError> {
        if *self.link.borrow() && !self.has_ended() {
            return Ok(());
        }
        Err(LockError::unavailable("the connection to ZooKeeper is lost"))
    }

    /// From when, and for how long, a write sent at `sent` that passed the quorum vouches for the session.
    ///
    /// The leader's countdown may have begun well before the write, which the untrusted part of the
    /// session allows for. After a gap in the heartbeat it does not, so the time counts from earlier.
    fn vouched(&self, sent: Instant) -> (Instant, Duration) {
        let timeout = self.heartbeat.session_timeout();
        let lease = timeout * 3 / 5;
        (sent.min(self.heartbeat.heard_before(sent) + (timeout - lease)), lease)
    }

    /// How long from this call the node may be trusted, unless it is gone or revoked.
    pub(super) async fn renew(&self, request: &Request, node: Node) -> Result<Option<Duration>, LockError> {
        let (sent, path) = (Instant::now(), node.path.clone());
        let Some((record, version)) = self.renewals.check(&self.client, node).await? else { return Ok(None) };
        if record.owner == request.owner {
            if record.revoked {
                return Ok(None);
            }
        } else if self.node(request.owner).is_some() {
            // A revocation meant for the holder before us.
            applied(self.client.set_data(&path, &NodeData::live(request), Some(version)).await)?;
        }
        let (from, lease) = self.vouched(sent);
        Ok(Some(lease.saturating_sub(sent - from)))
    }

    pub(super) fn options(&self, mode: CreateMode) -> CreateOptions<'static> {
        mode.with_acls(self.acls)
    }

    pub(super) fn owns(&self, stat: &Stat) -> bool {
        stat.ephemeral_owner == self.client.session_id().0
    }

    pub(super) fn node(&self, owner: Owner) -> Option<Node> {
        self.nodes.lock().get(&owner).cloned().flatten()
    }

    pub(super) fn remember(&self, owner: Owner, node: Option<Node>) {
        self.nodes.lock().insert(owner, node);
    }

    pub(super) fn forget(&self, owner: Owner) {
        self.nodes.lock().remove(&owner);
    }

    pub(super) fn attach(&self, owner: Owner, note: &OwnNote) {
        if let Some(Some(node)) = self.nodes.lock().get_mut(&owner) {
            node.note = Some(note.clone());
        }
    }

    /// Turns a write to a node that has reached the front into a grant, unless notes are in its way.
    pub(super) fn grant(&self, request: &Request, node: Node, write: Write, ahead: &[Place]) -> Step {
        let Write { sent, stat, notes } = write;
        self.remember(request.owner, Some(Node { written: (stat.mtime, sent), ..node }));
        if let Some(delay) = notes.delay(self, stat.mtime, request.shape, ahead) {
            return Step::Kept(delay);
        }
        let (sent, lease) = self.vouched(sent);
        Step::Granted(Grant { token: stat.mzxid.cast_unsigned(), sent, lease })
    }

    /// Turns what a read has shown into a grant, unless the node has gone. It takes a write, since a
    /// follower that is cut off from the leader still answers reads.
    pub(super) async fn confirm(
        &self,
        request: &Request,
        lock: &str,
        node: Node,
        ahead: &[Place],
    ) -> Result<Option<Step>, LockError> {
        let sent = Instant::now();
        let (stat, notes) =
            (self.client.set_data(&node.path, &NodeData::live(request), None), Notes::read(self, lock));
        let Some(stat) = found(stat.await)?.filter(|stat| stat.czxid == node.created) else {
            return Ok(None);
        };
        Ok(Some(self.grant(request, node, Write { sent, stat, notes: notes.await.map_err(failure)? }, ahead)))
    }

    /// Sends `read` so that it sees every write that the leader has accepted.
    pub(super) async fn caught_up<F: Future>(
        &self,
        read: impl FnOnce() -> F,
    ) -> Result<F::Output, LockError> {
        let (synced, read) = (self.client.sync("/"), read());
        synced.await.map_err(failure)?;
        Ok(read.await)
    }

    pub(super) async fn make_root(&self, root: &str) -> Result<(), LockError> {
        self.client.mkdir(root, &self.options(CreateMode::Persistent)).await.map_err(failure)
    }
}

/// A write that would grant a lock, and the lock's notes as they were just after it.
pub(super) struct Write {
    pub(super) sent: Instant,
    pub(super) stat: Stat,
    pub(super) notes: Notes,
}

/// A create inside a transaction answers with no stat, so ours end with a `set_data`, which does.
pub(super) fn final_stat(results: &[MultiWriteResult]) -> Result<Stat, Error> {
    match results.last() {
        Some(MultiWriteResult::SetData { stat }) => Ok(*stat),
        _ => Err(Error::UnexpectedError("a transaction's reply lacks its stat".into())),
    }
}
