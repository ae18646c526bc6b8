//! A write counts once every replica that could be promoted has it.
//!
//! `WAIT` stalls its connection, so it runs on a second one, behind a write of its own: replicas
//! apply writes in order, so one that has that write has all earlier ones.

use std::{convert::Infallible, time::Duration};

use redis::Value;
use tokio::{
    sync::mpsc,
    time::{Instant, sleep},
};

use super::{
    Config, Session,
    link::Link,
    millis,
    node::{Locator, Place},
    read,
    server::Server,
    session::{Acknowledgement, Trust},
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
    /// How many the server has just heard from. More than `needed` means that one may have caught up.
    lively: usize,
    short_since: Option<Instant>,
    is_fixed: bool,
    /// Some hosted servers have replicas but no `WAIT`. The pause after a failover then stands alone.
    cannot_wait: bool,
    /// Why the latest round failed.
    failure: Option<LockError>,
}

impl Replicas {
    pub(super) fn new(config: &Config) -> Self {
        Self { needed: config.replicas.unwrap_or(0), is_fixed: config.replicas.is_some(), ..Self::default() }
    }

    pub(super) fn matter(&self) -> bool {
        self.needed > 0 || self.promotable > 0
    }

    pub(super) fn outage(&self) -> Option<LockError> {
        self.failure.clone().filter(|_| self.matter())
    }

    /// A replica that drops off the server's list can still be promoted, so counts only rise here.
    pub(super) fn observe(&mut self, config: &Config, server: &Server, place: &Place, is_new_server: bool) {
        if is_new_server {
            *self = Self { cannot_wait: self.cannot_wait, ..Self::new(config) };
        }
        if !self.is_fixed && !self.cannot_wait {
            if is_new_server {
                self.needed = place.replicas.map_or(0, |listed| listed.healthy);
            }
            if server.replicas_online > self.online {
                self.needed = self.needed.max(server.replicas_online);
            }
            self.lively = server.replicas_lively;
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

/// Finds out whether the server has `WAIT`, which answers at once when it is asked for no replica.
pub(super) async fn try_waiting(config: &Config, link: &Link, trust: &Trust) -> Result<(), LockError> {
    if !config.replicas.map_or(config.reads_info, |count| count > 0) {
        return Ok(());
    }
    let cannot_wait = match link.ask(redis::cmd("WAIT").arg(0).arg(1)).await {
        Err(error) if error.is_outage() => return Err(error),
        Err(error) if config.replicas.is_some() => {
            let reason =
                format!("`replicas` needs the WAIT command; allow it, or leave the option out ({error})");
            return Err(LockError::config(reason));
        }
        outcome => outcome.is_err(),
    };
    let mut replicas = trust.replicas.lock();
    replicas.cannot_wait = cannot_wait;
    if cannot_wait {
        tracing::info!("{} has no WAIT, so writes count before its replicas have them", link.name);
        (replicas.needed, replicas.lively) = (0, 0);
    }
    Ok(())
}

/// Answers the session's requests for acknowledgement, all that are waiting with one `WAIT`.
pub(super) async fn acknowledge(
    config: &Config,
    session: &Session,
    locator: &dyn Locator,
    mut requests: mpsc::UnboundedReceiver<Acknowledgement>,
) {
    let start = || Rounds { config, session, locator, link: None };
    let answer = async {
        let (mut rounds, mut waiting) = (start(), Vec::new());
        while requests.recv_many(&mut waiting, usize::MAX).await > 0 {
            let outcome = rounds.run().await;
            session.trust.replicas.lock().failure = outcome.clone().err();
            for request in waiting.drain(..) {
                _ = request.send(outcome.clone());
            }
        }
    };
    tokio::select! {
        () = answer => {}
        never = start().take_back() => match never {},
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
        let needed = replicas.lock().needed;
        let acknowledged = if needed == 0 { 0 } else { self.wait_for(needed, self.longest_wait()).await? };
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

    /// Tries the replicas that were given up, on a connection of its own so that no grant waits for them.
    /// They get half the usual time, or one that only just keeps up would stop grants again and again.
    async fn take_back(mut self) -> Infallible {
        let replicas = &self.session.trust.replicas;
        loop {
            sleep(self.config.heartbeat()).await;
            let (needed, lively) = {
                let replicas = replicas.lock();
                (replicas.needed, replicas.lively)
            };
            if lively <= needed {
                self.link = None;
            } else if let Ok(acknowledged) = self.wait_for(lively, self.longest_wait() / 2).await
                && acknowledged > needed
            {
                let mut replicas = replicas.lock();
                replicas.needed = replicas.needed.max(acknowledged);
            }
        }
    }

    fn longest_wait(&self) -> Duration {
        (self.config.patience() / 2).min(self.config.lease / 8)
    }

    async fn wait_for(&mut self, wanted: usize, longest: Duration) -> Result<usize, LockError> {
        let link = match self.link.take().filter(|link| !link.is_closed()) {
            Some(link) => link,
            None => self.session.open_another(self.config, self.config.patience()).await?,
        };
        let link = self.link.insert(link);
        let mut commands = redis::pipe();
        if self.config.keys.is_clustered() {
            commands.cmd("ASKING");
        }
        let marker = self.config.keys.helper(self.locator.any_slot(), "replicated", "");
        commands.cmd("EVAL").arg(MARK).arg(1).arg(marker);
        commands.cmd("WAIT").arg(wanted).arg(millis(longest));
        let replies = link.send_all(&commands).await?;
        for reply in &replies {
            if let Value::ServerError(error) = reply {
                return Err(self.session.link.refused(error));
            }
        }
        read(replies.last().unwrap_or(&Value::Nil))
    }
}
