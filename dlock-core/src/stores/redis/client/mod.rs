//! Reaching the right Redis server, and knowing when its word can be trusted.
//!
//! A [`Client`] routes each command to a [`Node`], which keeps a [`Session`] with whichever
//! server is its primary. Nothing here resends after a failure: that is core's decision.

mod acknowledgement;
mod activity;
#[cfg(feature = "cluster")]
mod cluster;
mod config;
mod dial;
mod durability;
mod epoch;
mod link;
mod login;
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
mod succession;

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
    login::Login,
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

/// What is sent together with a command.
#[derive(Clone, Copy, Default)]
pub(crate) struct Framing {
    /// A command that goes just before it, and whose reply is dropped.
    pub(crate) preface: Option<&'static str>,
    /// Whether the wait for the replicas follows it, which saves a round trip and stalls the connection meanwhile.
    /// The command must write.
    pub(crate) is_acknowledged: bool,
}

impl Framing {
    pub(crate) const ACKNOWLEDGED: Self = Self { preface: None, is_acknowledged: true };
}

#[derive(Clone)]
pub(crate) struct Client {
    config: Arc<Config>,
    route: Route,
    lane: Lane,
    /// Whether its commands keep the `Locker` from dozing.
    is_work: bool,
}

#[derive(Clone)]
enum Route {
    One(Arc<Node>),
    #[cfg(feature = "cluster")]
    Cluster(Arc<cluster::Cluster>),
}

impl Client {
    fn new(config: Arc<Config>, route: Route) -> Self {
        Self { config, route, lane: Lane::Caller, is_work: true }
    }

    /// The same client, on connections where a slow transfer holds up no lock.
    pub(super) fn for_payloads(&self) -> Self {
        Self { lane: Lane::Payloads, ..self.clone() }
    }

    pub(super) fn for_chores(&self) -> Self {
        Self { is_work: false, ..self.clone() }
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
        // Ids may be missing or all alike, so each server is asked to take one new key.
        let key = config.keys.helper(None, "probe", &config.id);
        let take = redis::cmd("SET").arg(&key).arg(("", "NX", "PX", 1000)).take();
        let takes: Vec<_> = sessions.iter().map(|session| session.link.ask(&take)).collect();
        let (taken, give_back) = (join_all(takes).await, redis::cmd("DEL").arg(&key).take());
        join_all(sessions.iter().map(|session| session.link.ask(&give_back)).collect::<Vec<_>>()).await;
        if taken.contains(&Ok(Value::Nil)) {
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

    /// With each primary that is up.
    pub(super) fn sessions(&self) -> Vec<Arc<Session>> {
        self.primaries().iter().filter_map(|node| node.session().ok()).collect()
    }

    pub(super) fn is_connected(&self) -> bool {
        self.primaries().iter().all(|node| node.session().is_ok())
    }

    /// Whether a grant needs no confirming, whichever primary has made it.
    pub(super) fn every_word_counts(&self) -> bool {
        self.primaries().iter().all(|node| node.session().is_ok_and(|session| session.counts(false)))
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
        match &self.route {
            Route::One(node) if node.trust.is_granting() => Ok(()),
            _ => self.session(|| self.keys().lock(name))?.may_grant(),
        }
    }

    /// The lowest token that can follow those seen, even if a server has lost its counter and its clock is behind.
    pub(crate) fn token_floor(&self) -> u64 {
        self.config.last_token.load(Relaxed) + 1
    }

    /// For a yes that counts, and was asked for at `sent`.
    pub(crate) fn grant(&self, request: &Request, token: u64, sent: Instant) -> Grant {
        self.saw_token(token);
        Grant { token, sent, lease: request.lease.min(self.config.trusted_lease()) }
    }

    pub(crate) fn saw_token(&self, token: u64) {
        // A read first, since threads that all write to it slow each other down.
        if self.config.last_token.load(Relaxed) < token {
            self.config.last_token.fetch_max(token, Relaxed);
        }
    }

    /// How much of a renewal for `lease` may be counted on.
    pub(crate) fn renewed(&self, request: &Request, lease: Duration) -> Duration {
        // Any other length is for a lock that is kept past its guard, which nobody trusts.
        let counted = if lease == request.lease { lease.min(self.config.trusted_lease()) } else { lease };
        self.config.stay_awake(counted);
        counted
    }

    pub(crate) async fn health(&self) -> Result<(), LockError> {
        let check = |node: Arc<Node>| async move {
            let session = node.session()?;
            // A write, since a full server answers a `PING`. A slot that has moved says nothing of health.
            let probe = self.keys().helper(node.locator.any_slot(), "probe", "");
            let write = redis::cmd("SET").arg(probe).arg("").arg("PX").arg(1).take();
            let link = session.link_for(self.lane, &self.config).await?;
            if let Value::ServerError(error) = link.send(write).await?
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
        self.exchange(Framing::default(), key, |_, _| command.clone()).await
    }

    /// Runs a script. `arguments` adds the count of keys and all after it, anew for each sending.
    pub(super) async fn eval(
        &self,
        framing: Framing,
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
        self.exchange(framing, key, build).await
    }

    /// [`eval`](Self::eval) with arguments that do not change.
    pub(super) async fn eval_with(&self, script: &Script, key: &[u8], rest: Cmd) -> Result<Reply, LockError> {
        let append = |_: &Session, command: &mut Cmd| {
            script::arguments(&rest).for_each(|bytes| _ = command.arg(bytes))
        };
        self.eval(Framing::default(), script, key, append).await
    }

    /// Sends again only where the server says that it did not run the command.
    async fn exchange(
        &self,
        mut framing: Framing,
        key: &[u8],
        mut build: impl FnMut(&Session, bool) -> Cmd,
    ) -> Result<Reply, LockError> {
        if self.is_work {
            self.config.stay_awake(Duration::ZERO);
        }
        let mut session = self.session(|| key)?;
        let mut lacks_script = false;
        for _ in 0..MAX_REDIRECTS {
            if self.is_work && *session.trust.is_dozing.borrow() {
                Box::pin(session.awake()).await;
            }
            let link = session.link_for(self.lane, &self.config).await?;
            let command = build(&session, lacks_script);
            let sent = Instant::now();
            let (value, is_acknowledged) = if framing.preface.is_none() && !framing.is_acknowledged {
                (link.send(command).await?, false)
            } else {
                Box::pin(session.send_framed(&self.config, &link, framing, command)).await?
            };
            let Value::ServerError(error) = value else {
                let counts = session.counts(is_acknowledged);
                return Ok(Reply { value, sent, session, counts });
            };
            if error.code() == "NOSCRIPT" {
                lacks_script = true;
            } else {
                framing.preface = (error.code() == "ASK").then_some("ASKING");
                session = Box::pin(self.redirect(&session, &error)).await?;
            }
        }
        Err(LockError::unavailable("the cluster's nodes keep redirecting"))
    }

    async fn redirect(&self, from: &Session, error: &redis::ServerError) -> Result<Arc<Session>, LockError> {
        #[cfg(feature = "cluster")]
        if let Route::Cluster(cluster) = &self.route
            && matches!(error.code(), "MOVED" | "ASK")
        {
            return cluster.follow(from, error.details().unwrap_or_default(), error.code() == "MOVED").await;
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
