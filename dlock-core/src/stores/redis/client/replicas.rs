//! A write counts once every replica that could be promoted has it.
//!
//! `WAIT` stalls its connection, so it runs on a second one, behind a write of its own: replicas
//! apply writes in order, so one that has that write has all earlier ones.

use std::time::Duration;

use redis::Value;
use tokio::{sync::mpsc, time::Instant};

use super::{
    Config, Session,
    link::Link,
    millis,
    node::{Locator, Place},
    read,
    server::Server,
    session::Acknowledgement,
};
use crate::LockError;

/// The `DEL` gets the `SET` past a server that is full, where held locks must still be renewed.
const MARK: &str = "redis.call('DEL', KEYS[1]) redis.call('SET', KEYS[1], '', 'PX', 1)";

#[derive(Default)]
pub(super) struct Replicas {
    /// How many must acknowledge.
    needed: usize,
    /// How many the sentinels or the cluster could promote. With fewer acknowledgements than this,
    /// they are asked whether the server is still the primary.
    promotable: usize,
    online: usize,
    /// How many to wait for once, to see whether one that was given up has come back.
    hoped: usize,
    short_since: Option<Instant>,
    is_fixed: bool,
    /// Why the latest round failed.
    failure: Option<LockError>,
}

impl Replicas {
    pub(super) fn new(config: &Config) -> Self {
        Self { needed: config.replicas.unwrap_or(0), is_fixed: config.replicas.is_some(), ..Self::default() }
    }

    pub(super) fn matter(&self) -> bool {
        self.needed > 0 || self.promotable > 0 || self.hoped > 0
    }

    pub(super) fn outage(&self) -> Option<LockError> {
        self.failure.clone().filter(|_| self.matter())
    }

    /// A replica that drops off the server's list can still be promoted, so counts only rise here.
    pub(super) fn observe(&mut self, config: &Config, server: &Server, place: &Place, is_new_server: bool) {
        if is_new_server {
            *self = Self::new(config);
        }
        if !self.is_fixed {
            if is_new_server {
                self.needed = place.replicas.map_or(0, |listed| listed.healthy);
            }
            if server.replicas_online > self.online {
                self.needed = self.needed.max(server.replicas_online);
            }
            self.hoped = server.replicas_lively;
        }
        self.online = server.replicas_online;
        if let Some(listed) = place.replicas.filter(|_| config.replicas != Some(0)) {
            self.promotable = self.promotable.max(listed.all).max(self.online);
        }
    }

    /// Replicas that lag for a third of a lease are given up, in time to save the held locks.
    /// Should one of them be promoted after all, the pause after a failover covers what it lacks.
    fn count(&mut self, config: &Config, acknowledged: usize, began: Instant) -> Result<(), LockError> {
        let waited = self.short_since.get_or_insert(began).elapsed();
        if acknowledged < self.needed {
            if self.is_fixed || waited < config.lease / 3 {
                let reason = format!("only {acknowledged} of {} replicas acknowledged", self.needed);
                return Err(LockError::paused(reason, Duration::from_millis(10)));
            }
            tracing::warn!(acknowledged, needed = self.needed, "going on without the replicas that lag");
        }
        if !self.is_fixed {
            self.needed = acknowledged;
        }
        self.short_since = None;
        Ok(())
    }
}

/// Answers the session's requests for acknowledgement, all that are waiting with one `WAIT`.
pub(super) async fn acknowledge(
    config: &Config,
    session: &Session,
    locator: &dyn Locator,
    mut requests: mpsc::UnboundedReceiver<Acknowledgement>,
) {
    let mut rounds = Rounds { config, session, locator, link: None };
    let mut waiting = Vec::new();
    while requests.recv_many(&mut waiting, usize::MAX).await > 0 {
        let outcome = rounds.run().await;
        session.trust.replicas.lock().failure = outcome.clone().err();
        for request in waiting.drain(..) {
            _ = request.send(outcome.clone());
        }
    }
}

struct Rounds<'a> {
    config: &'a Config,
    session: &'a Session,
    locator: &'a dyn Locator,
    link: Option<Link>,
}

impl Rounds<'_> {
    async fn run(&mut self) -> Result<(), LockError> {
        let (replicas, began) = (&self.session.trust.replicas, Instant::now());
        let wanted = {
            let mut replicas = replicas.lock();
            replicas.needed.max(std::mem::take(&mut replicas.hoped))
        };
        let acknowledged = if wanted == 0 { 0 } else { self.wait_for(wanted).await? };
        let promotable = {
            let mut replicas = replicas.lock();
            replicas.count(self.config, acknowledged, began)?;
            replicas.promotable
        };
        match &self.session.address {
            Some(address) if acknowledged < promotable => self.locator.vouch_for(address).await,
            _ => Ok(()),
        }
    }

    async fn wait_for(&mut self, wanted: usize) -> Result<usize, LockError> {
        let link = match self.link.take().filter(|link| !link.is_closed()) {
            Some(link) => link,
            None => self.open().await?,
        };
        let link = self.link.insert(link);
        let mut commands = redis::pipe();
        if self.config.keys.is_clustered() {
            commands.cmd("ASKING");
        }
        let marker = self.config.keys.helper(self.locator.any_slot(), "replicated", "");
        commands.cmd("EVAL").arg(MARK).arg(1).arg(marker);
        let longest = (self.config.patience() / 2).min(self.config.lease / 8);
        commands.cmd("WAIT").arg(wanted).arg(millis(longest));
        let replies = link.send_all(&commands).await?;
        for reply in &replies {
            if let Value::ServerError(error) = reply {
                return Err(self.session.link.refused(error));
            }
        }
        read(replies.last().unwrap_or(&Value::Nil))
    }

    async fn open(&self) -> Result<Link, LockError> {
        let link = self.config.dialer.link(self.config, self.session.address.as_ref()).await;
        let link = link.map_err(LockError::into_outage)?;
        if let Some(run_id) = &self.session.run_id
            && *run_id != Server::examine(self.config, &link).await.map_err(LockError::into_outage)?.run_id
        {
            self.session.link.close();
            return Err(LockError::unavailable(format!("{} is now another server", link.name)));
        }
        Ok(link)
    }
}
