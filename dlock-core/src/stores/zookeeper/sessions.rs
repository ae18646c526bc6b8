//! A `Locker`'s session, and its replacement when it ends.

use std::sync::{Arc, Weak};

use futures_util::StreamExt;
use parking_lot::Mutex;
use tokio::{runtime::Handle, sync::watch, time::Instant};
use tokio_util::task::AbortOnDropHandle;
use zookeeper_client::{SessionState, StateWatcher};

use super::{dial::Dialer, heartbeat::beat, session::Session};
use crate::LockError;

pub(super) struct Sessions {
    pub(super) dialer: Arc<Dialer>,
    /// The `Locker`'s own, which serves every session.
    runtime: Handle,
    latest: Mutex<Option<Arc<Session>>>,
    dialing: tokio::sync::Mutex<()>,
    doubts: watch::Sender<()>,
}

impl Sessions {
    pub(super) fn new(dialer: Dialer) -> Arc<Self> {
        let (latest, dialing, doubts) = Default::default();
        Arc::new(Self { dialer: Arc::new(dialer), runtime: Handle::current(), latest, dialing, doubts })
    }

    pub(super) fn doubts(&self) -> watch::Receiver<()> {
        self.doubts.subscribe()
    }

    /// The session, connected or not, unless it has ended.
    pub(super) fn current(&self) -> Option<Arc<Session>> {
        self.latest.lock().clone().filter(|session| !session.has_ended())
    }

    /// A session that can be used now, which is a new one if the last has ended.
    pub(super) async fn connected(self: &Arc<Self>) -> Result<Arc<Session>, LockError> {
        let session = match self.current() {
            Some(session) => session,
            None => {
                let replacing = AbortOnDropHandle::new(self.runtime.spawn(self.clone().replace()));
                replacing.await.map_err(LockError::task_failed)??
            }
        };
        session.require_link()?;
        Ok(session)
    }

    async fn replace(self: Arc<Self>) -> Result<Arc<Session>, LockError> {
        let _turn = self.dialing.lock().await;
        if let Some(session) = self.current() {
            return Ok(session);
        }
        let dialed = Instant::now();
        let client = self.dialer.dial().await?;
        let (states, (linked, link)) = (client.state_watcher(), watch::channel(true));
        let session = Arc::new(Session::new(client, self.dialer.acls, link.clone(), dialed));
        let follower = Follower {
            session: Arc::downgrade(&session),
            dialer: self.dialer.clone(),
            doubts: self.doubts.clone(),
        };
        tokio::spawn(follower.follow(states, linked));
        tokio::spawn(beat(Arc::downgrade(&session), link));
        Ok(self.latest.lock().insert(session).clone())
    }
}

/// Holds no client, so that dropping the last one closes the session.
#[derive(Clone)]
struct Follower {
    session: Weak<Session>,
    dialer: Arc<Dialer>,
    doubts: watch::Sender<()>,
}

impl Follower {
    async fn follow(self, mut states: StateWatcher, linked: watch::Sender<bool>) {
        let survey = || AbortOnDropHandle::new(tokio::spawn(self.clone().survey()));
        let mut _survey = self.dialer.has_several_hosts().then(survey);
        let mut state = states.state();
        while !state.is_terminated() {
            let connected = state == SessionState::SyncConnected;
            linked.send_replace(connected);
            if connected {
                self.doubts.send_replace(());
            }
            state = states.changed().await;
            if state == SessionState::SyncConnected {
                _survey = Some(survey());
            }
        }
        tracing::debug!(%state, "the ZooKeeper session has ended");
        drop(linked);
        self.doubts.send_replace(());
    }

    /// A server may shorten a session that moves to it. The client tells neither that nor which server it
    /// is on, so the session is trusted for the shortest time that any of them allows.
    async fn survey(self) {
        let mut timeouts = self.dialer.session_timeouts();
        while let Some(timeout) = timeouts.next().await {
            if let (Some(timeout), Some(session)) = (timeout, self.session.upgrade())
                && session.heartbeat.shorten(timeout)
            {
                tracing::warn!(?timeout, "a ZooKeeper server allows a shorter session than the others");
                self.doubts.send_replace(());
            }
        }
    }
}
