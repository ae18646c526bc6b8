//! A session, the nodes that it has made, and its replacement when it ends.

use std::{collections::HashMap, sync::Arc, time::Duration};

use parking_lot::Mutex;
use tokio::{runtime::Handle, sync::watch, time::Instant};
use zookeeper_client::{
    Acls, Client, CreateMode, CreateOptions, Error, MultiWriteResult, SessionState, Stat, StateWatcher,
};

use super::{
    dial::Dialer,
    errors::{applied, failure, found},
    heartbeat::{Heartbeat, beat},
    node_data::NodeData,
    ownership::Ownership,
    removal::Removals,
    renewals::Renewals,
};
use crate::{
    LockError,
    backend::{Grant, Owner, Request},
};

pub(super) struct Sessions {
    pub(super) dialer: Dialer,
    latest: Mutex<Option<Arc<Session>>>,
    dialing: tokio::sync::Mutex<()>,
    doubts: watch::Sender<()>,
}

impl Sessions {
    pub(super) fn new(dialer: Dialer) -> Self {
        Self { dialer, latest: Mutex::default(), dialing: Default::default(), doubts: watch::Sender::new(()) }
    }

    pub(super) fn doubts(&self) -> watch::Receiver<()> {
        self.doubts.subscribe()
    }

    /// The session, connected or not, unless it has ended.
    pub(super) fn current(&self) -> Option<Arc<Session>> {
        self.latest.lock().clone().filter(|session| !session.has_ended())
    }

    /// A session that can be used now, which is a new one if the last has ended.
    pub(super) async fn connected(&self) -> Result<Arc<Session>, LockError> {
        let session = match self.current() {
            Some(session) => session,
            None => Box::pin(self.replace()).await?,
        };
        session.require_link()?;
        Ok(session)
    }

    async fn replace(&self) -> Result<Arc<Session>, LockError> {
        let _turn = self.dialing.lock().await;
        if let Some(session) = self.current() {
            return Ok(session);
        }
        let heartbeat = Heartbeat::new(Instant::now());
        let client = self.dialer.dial().await?;
        let (linked, link) = watch::channel(true);
        tokio::spawn(follow(client.state_watcher(), linked, self.doubts.clone()));
        let (nodes, ownership, removals, renewals) = Default::default();
        let (acls, runtime) = (self.dialer.acls, Handle::current());
        let session = Arc::new(Session {
            client,
            acls,
            runtime,
            link,
            heartbeat,
            nodes,
            ownership,
            removals,
            renewals,
        });
        tokio::spawn(beat(Arc::downgrade(&session), session.link.clone()));
        Ok(self.latest.lock().insert(session).clone())
    }
}

/// Holds no client, so that dropping the last one closes the session.
async fn follow(mut states: StateWatcher, linked: watch::Sender<bool>, doubts: watch::Sender<()>) {
    let mut state = states.state();
    while !state.is_terminated() {
        let connected = state == SessionState::SyncConnected;
        linked.send_replace(connected);
        if connected {
            doubts.send_replace(());
        }
        state = states.changed().await;
    }
    tracing::debug!(%state, "the ZooKeeper session has ended");
    drop(linked);
    doubts.send_replace(());
}

/// A node that this session is known to have made.
#[derive(Clone)]
pub(super) struct Node {
    pub(super) path: String,
    /// The transaction that made it.
    pub(super) created: i64,
    /// It was made together with its parent.
    pub(super) founder: bool,
}

impl Node {
    pub(super) fn new(path: String, stat: &Stat) -> Self {
        Self { path, created: stat.czxid, founder: false }
    }
}

pub(super) struct Session {
    pub(super) client: Client,
    acls: Acls<'static>,
    /// The one that serves the client.
    pub(super) runtime: Handle,
    /// Whether it is connected. Closed when the session ends, or the runtime that served it.
    pub(super) link: watch::Receiver<bool>,
    pub(super) heartbeat: Heartbeat,
    /// `None` from when a create is sent until its outcome is known.
    pub(super) nodes: Mutex<HashMap<Owner, Option<Node>>>,
    pub(super) ownership: Mutex<Ownership>,
    pub(super) removals: Removals,
    renewals: Renewals,
}

impl Session {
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
        let timeout = self.client.session_timeout();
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

    pub(super) fn note(&self, owner: Owner, node: Option<Node>) {
        self.nodes.lock().insert(owner, node);
    }

    pub(super) fn forget(&self, owner: Owner) {
        self.nodes.lock().remove(&owner);
    }

    /// The grant that a write sent at `sent`, and answered with `stat`, has made.
    pub(super) fn grant(&self, request: &Request, node: Node, sent: Instant, stat: &Stat) -> Grant {
        self.note(request.owner, Some(node));
        let (sent, lease) = self.vouched(sent);
        Grant { token: stat.mzxid.cast_unsigned(), sent, lease }
    }

    /// Turns what a read has shown into a grant, unless the node has gone. It takes a write, since a
    /// follower that is cut off from the leader still answers reads.
    pub(super) async fn confirm(&self, request: &Request, node: Node) -> Result<Option<Grant>, LockError> {
        let sent = Instant::now();
        let stat = found(self.client.set_data(&node.path, &NodeData::live(request), None).await)?;
        let stat = stat.filter(|stat| stat.czxid == node.created);
        Ok(stat.map(|stat| self.grant(request, node, sent, &stat)))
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

/// A create inside a transaction answers with no stat, so ours end with a `set_data`, which does.
pub(super) fn final_stat(results: &[MultiWriteResult]) -> Result<Stat, Error> {
    match results.last() {
        Some(MultiWriteResult::SetData { stat }) => Ok(*stat),
        _ => Err(Error::UnexpectedError("a transaction's reply lacks its stat".into())),
    }
}
