//! Reaching the right Redis server, and knowing when its word can be trusted.
//!
//! A [`Client`] routes each command to a [`Node`], which keeps a [`Session`] with whichever
//! server is its primary. Nothing here resends after a failure: that is core's decision.

#[cfg(feature = "cluster")]
mod cluster;
mod config;
mod dial;
mod durability;
mod epoch;
mod link;
mod long_lease;
mod node;
#[cfg(any(feature = "cluster", feature = "sentinel"))]
mod peer;
mod replicas;
mod reply;
mod restart;
mod script;
#[cfg(feature = "sentinel")]
mod sentinel;
mod server;
mod session;
mod side_link;

use std::{
    sync::{Arc, atomic::Ordering::Relaxed},
    time::Duration,
};

use futures_util::future::{join_all, try_join_all};
use redis::{Cmd, Value};
use tokio::{sync::watch, time::Instant};

pub(crate) use self::{
    config::Config,
    dial::Dialer,
    epoch::Epoch,
    node::Node,
    reply::{Reply, read},
    script::Script,
    session::Session,
};
use self::{node::Fixed, restart::Past, side_link::Lane};
use super::keys::Keys;
use crate::{
    LockError,
    backend::{Address, Grant, Request, retry},
};

const MAX_REDIRECTS: usize = 6;

/// Rounded up, so that the store never keeps a lock for less than its holder counts on.
pub(crate) fn millis(duration: Duration) -> u64 {
    duration.as_micros().div_ceil(1000) as u64
}

#[derive(Clone)]
pub(crate) struct Client {
    config: Arc<Config>,
    route: Route,
    lane: Lane,
}

#[derive(Clone)]
enum Route {
    One(Arc<Node>),
    #[cfg(feature = "cluster")]
    Cluster(Arc<cluster::Cluster>),
}

impl Client {
    fn new(config: Arc<Config>, route: Route) -> Self {
        Self { config, route, lane: Lane::Caller }
    }

    /// The same client, on connections where a slow transfer holds up no lock.
    pub(super) fn for_payloads(&self) -> Self {
        Self { lane: Lane::Payloads, ..self.clone() }
    }

    /// `None` is the address of a pool.
    pub(super) async fn single(config: Arc<Config>, address: Option<Address>) -> Result<Self, LockError> {
        Self::through(Node::start(&config, Arc::new(Fixed(address)), Past::Nothing), config).await
    }

    async fn through(node: Arc<Node>, config: Arc<Config>) -> Result<Self, LockError> {
        retry("connect", config.timeout, || node.settled()).await?;
        Ok(Self::new(config, Route::One(node)))
    }

    /// One client for each address, of which a majority must be up and none misconfigured.
    pub(super) async fn independent(
        config: Arc<Config>,
        addresses: Vec<Address>,
    ) -> Result<Vec<Self>, LockError> {
        let start = |address| Node::start(&config, Arc::new(Fixed(Some(address))), Past::NothingYet);
        let nodes: Vec<_> = addresses.into_iter().map(start).collect();
        let sessions = retry("connect", config.timeout, || settle(&nodes, nodes.len() / 2 + 1)).await?;
        let mut servers: Vec<_> = sessions.iter().filter_map(|session| session.run_id.as_ref()).collect();
        servers.sort_unstable();
        if servers.windows(2).any(|pair| pair[0] == pair[1]) {
            return Err(LockError::config("two of the hosts are the same server"));
        }
        Ok(nodes.into_iter().map(|node| Self::new(config.clone(), Route::One(node))).collect())
    }

    pub(super) fn config(&self) -> &Arc<Config> {
        &self.config
    }

    pub(crate) fn timeout(&self) -> Duration {
        self.config.timeout
    }

    pub(crate) fn keys(&self) -> &Keys {
        &self.config.keys
    }

    pub(crate) fn epoch(&self) -> &Epoch {
        &self.config.epoch
    }

    pub(crate) fn doubts(&self) -> watch::Receiver<()> {
        self.config.doubts.subscribe()
    }

    pub(crate) fn data_losses(&self) -> watch::Receiver<()> {
        self.config.data_losses.subscribe()
    }

    pub(super) fn primaries(&self) -> Vec<Arc<Node>> {
        match &self.route {
            Route::One(node) => vec![node.clone()],
            #[cfg(feature = "cluster")]
            Route::Cluster(cluster) => cluster.primaries(),
        }
    }

    pub(super) fn is_connected(&self) -> bool {
        self.primaries().iter().all(|node| node.session().is_ok())
    }

    #[cfg_attr(not(feature = "cluster"), allow(unused_variables))]
    pub(super) fn session<K: AsRef<[u8]>>(&self, key: impl FnOnce() -> K) -> Result<Arc<Session>, LockError> {
        match &self.route {
            Route::One(node) => node.session(),
            #[cfg(feature = "cluster")]
            Route::Cluster(cluster) => cluster.session(key().as_ref()),
        }
    }

    /// Fails while the server of this lock is unreachable, or may have lost locks that are still held.
    pub(crate) fn may_grant(&self, name: &str) -> Result<(), LockError> {
        self.session(|| self.keys().lock(name))?.may_grant()
    }

    /// The lowest token that can follow those seen, even if a server has lost its counter and its clock is behind.
    pub(crate) fn token_floor(&self) -> u64 {
        self.config.last_token.load(Relaxed) + 1
    }

    /// For a yes that counts, and was asked for at `sent`.
    pub(crate) fn grant(&self, request: &Request, token: u64, sent: Instant) -> Grant {
        self.config.last_token.fetch_max(token, Relaxed);
        Grant { token, sent, lease: self.begin_holding(request) }
    }

    pub(crate) async fn health(&self) -> Result<(), LockError> {
        let check = |node: Arc<Node>| async move {
            let session = node.session()?;
            // A write, since a full server answers a `PING`. A slot that has moved says nothing of health.
            let probe = self.keys().helper(node.locator.any_slot(), "probe", "");
            let write = redis::cmd("SET").arg(probe).arg("").arg("PX").arg(1).take();
            let link = session.link_for(self.lane, &self.config).await?;
            if let Value::ServerError(error) = link.send(None, write).await?
                && !matches!(error.code(), "MOVED" | "ASK")
            {
                return Err(session.link.refused(&error));
            }
            session.may_grant()?;
            session.replicated().await
        };
        try_join_all(self.primaries().into_iter().map(check)).await.map(drop)
    }

    /// Sends one command to the server of `key`.
    pub(crate) async fn ask(&self, key: &[u8], command: &Cmd) -> Result<Reply, LockError> {
        self.exchange(None, key, |_, _| command.clone()).await
    }

    /// Runs a script. `arguments` adds the count of keys and all after it, anew for each sending.
    /// `preface` is a command that goes just before it, and whose reply is dropped.
    pub(super) async fn eval(
        &self,
        preface: Option<&str>,
        script: &Script,
        key: &[u8],
        mut arguments: impl FnMut(&Session, &mut Cmd),
    ) -> Result<Reply, LockError> {
        let build = |session: &Session, lacks_script: bool| {
            let (with_source, spares_keys) =
                (lacks_script || self.config.send_script_source, self.config.spares_keys());
            let mut command = if spares_keys { Cmd::new() } else { script.start(with_source) };
            arguments(session, &mut command);
            if spares_keys { script.sparing(with_source, self.keys(), &command) } else { command }
        };
        self.exchange(preface, key, build).await
    }

    /// [`eval`](Self::eval) with arguments that do not change.
    pub(super) async fn eval_with(&self, script: &Script, key: &[u8], rest: Cmd) -> Result<Reply, LockError> {
        let append = |_: &Session, command: &mut Cmd| {
            script::arguments(&rest).for_each(|bytes| _ = command.arg(bytes))
        };
        self.eval(None, script, key, append).await
    }

    /// Sends again only where the server says that it did not run the command.
    async fn exchange(
        &self,
        mut preface: Option<&str>,
        key: &[u8],
        mut build: impl FnMut(&Session, bool) -> Cmd,
    ) -> Result<Reply, LockError> {
        let mut session = self.session(|| key)?;
        let mut lacks_script = false;
        for _ in 0..MAX_REDIRECTS {
            let link = session.link_for(self.lane, &self.config).await?;
            let command = build(&session, lacks_script);
            let sent = Instant::now();
            let error = match link.send(preface, command).await? {
                Value::ServerError(error) => error,
                value => return Ok(Reply { value, sent, session }),
            };
            if error.code() == "NOSCRIPT" {
                lacks_script = true;
            } else {
                preface = (error.code() == "ASK").then_some("ASKING");
                session = self.redirect(&session, &error).await?;
            }
        }
        Err(LockError::unavailable("the cluster's nodes keep redirecting"))
    }

    async fn redirect(&self, from: &Session, error: &redis::ServerError) -> Result<Arc<Session>, LockError> {
        #[cfg(feature = "cluster")]
        if let Route::Cluster(cluster) = &self.route
            && matches!(error.code(), "MOVED" | "ASK")
        {
            return cluster.follow(from, error.details().unwrap_or_default()).await;
        }
        Err(from.link.refused(error))
    }
}

/// The sessions of the nodes that are up, if there are `needed` of them and no node is misconfigured.
async fn settle(nodes: &[Arc<Node>], needed: usize) -> Result<Vec<Arc<Session>>, LockError> {
    let (mut sessions, mut outage) = (Vec::new(), None);
    for outcome in join_all(nodes.iter().map(|node| node.settled())).await {
        match outcome {
            Ok(session) => sessions.push(session),
            Err(error) if error.is_outage() => outage = Some(error),
            Err(error) => return Err(error),
        }
    }
    outage.filter(|_| sessions.len() < needed).map_or(Ok(sessions), Err)
}
