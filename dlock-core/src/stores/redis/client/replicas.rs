//! A write counts once every replica that could be promoted has it.
//!
//! `WAIT` stalls its connection, so it runs on a second one, behind a write of its own: replicas
//! apply writes in order, so one that has that write has all earlier ones.

use std::{convert::Infallible, time::Duration};

use redis::Value;
use tokio::{sync::mpsc, time::Instant};

use super::{
    Client, Config, Reply, Session,
    acknowledgement::{Question, mark},
    link::Link,
    node::{Locator, Primary},
    server::Server,
    session::{Acknowledgement, Trust},
    succession,
};
use crate::{LockError, backend::retry};

#[derive(Default)]
pub(super) struct Replicas {
    /// How many must acknowledge.
    needed: usize,
    /// How many the sentinels or the cluster could promote. With fewer acknowledgements than this,
    /// they are asked whether the server is still the primary.
    pub(super) promotable: usize,
    /// How many the server has just heard from. More than `needed` means that one may have caught up.
    lively: usize,
    short_since: Option<Instant>,
    is_fixed: bool,
    /// Some hosted servers have replicas but no `WAIT`. The pause after a failover then stands alone.
    cannot_wait: bool,
    pub(super) is_tallied: bool,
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

    /// `None` unless one prompt answer could settle it, with no replica to give up and nobody else to ask.
    pub(super) fn quick_question(&self) -> Option<Question> {
        let is_well = self.needed > 0 && self.are_all(self.needed) && self.short_since.is_none();
        is_well.then_some(Question { wanted: self.needed, is_tallied: self.is_tallied })
    }

    pub(super) fn are_all(&self, acknowledged: usize) -> bool {
        acknowledged >= self.needed.max(self.promotable)
    }

    pub(super) fn outage(&self) -> Option<LockError> {
        self.failure.clone().filter(|_| self.matter())
    }

    /// A replica that drops off a list can still be promoted, so the count only rises here. Says whether
    /// one has dropped off.
    pub(super) fn observe(
        &mut self,
        config: &Config,
        server: &Server,
        place: &Primary,
        is_new_server: bool,
    ) -> bool {
        if is_new_server {
            *self = Self { cannot_wait: self.cannot_wait, ..Self::new(config) };
        }
        if !self.is_fixed && !self.cannot_wait {
            // One that comes later is waited for once it has caught up.
            if is_new_server {
                self.needed = server.replicas_online;
            }
            self.lively = server.replicas_lively;
        }
        self.is_tallied = succession::is_tallied(config, place, server);
        let listed = place.replicas.filter(|_| config.replicas != Some(0));
        let listed = listed.map_or(0, |listed| listed.max(server.replicas_online));
        self.promotable = self.promotable.max(listed);
        listed < self.promotable
    }
}

/// Finds out whether the server has `WAIT`, which answers at once when it is asked for no replica.
pub(super) async fn try_waiting(config: &Config, link: &Link, trust: &Trust) -> Result<(), LockError> {
    if !config.replicas.map_or(config.reads_info, |count| count > 0) {
        return Ok(());
    }
    let cannot_wait = match link.ask(redis::cmd("WAIT").arg(0).arg(1)).await {
        Err(error) if error.is_outage() => return Err(error),
        // A primary that has just stepped down refuses it too.
        Err(_) if config.reads_info && Server::examine(config, link).await.is_err() => {
            return Err(LockError::unavailable(format!("{} has stepped down", link.name)));
        }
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
        let acknowledged = loop {
            let needed = replicas.lock().needed;
            let acknowledged = self.wait_for(needed, self.config.longest_wait()).await?;
            if acknowledged >= needed {
                break acknowledged;
            }
            if !self.may_give_up(began).await {
                let reason = format!("only {acknowledged} of {needed} replicas acknowledged");
                return Err(LockError::paused(reason, Duration::from_millis(10)));
            }
            tracing::warn!(acknowledged, needed, "going on without the replicas that lag");
            replicas.lock().needed = acknowledged;
        };
        let promotable = {
            let mut replicas = replicas.lock();
            replicas.short_since = None;
            replicas.promotable
        };
        match &self.session.address {
            Some(address) if acknowledged < promotable => self.locator.vouch_for(address).await,
            _ => Ok(()),
        }
    }

    /// Replicas that lag are given up in time for the callers, and to save the held locks. Should one of them
    /// be promoted after all, the pause after a failover covers what it lacks. So one that is being promoted
    /// is waited for as long as the locks allow.
    async fn may_give_up(&self, began: Instant) -> bool {
        let (is_fixed, waited) = {
            let mut replicas = self.session.trust.replicas.lock();
            (replicas.is_fixed, replicas.short_since.get_or_insert(began).elapsed())
        };
        !is_fixed
            && (waited >= self.config.trusted_lease() / 3
                || waited >= self.config.timeout / 2 && !self.locator.census().await.is_failing_over)
    }

    /// Tries the replicas that are new or were given up, on a connection of its own so that no grant waits for them.
    /// They get half the usual time, or one that only just keeps up would stop grants again and again.
    async fn take_back(mut self) -> Infallible {
        let replicas = &self.session.trust.replicas;
        loop {
            self.config.rest().await;
            let (needed, lively) = {
                let replicas = replicas.lock();
                (replicas.needed, replicas.lively)
            };
            if lively <= needed {
                self.link = None;
            } else if let Ok(acknowledged) = self.wait_for(lively, self.config.longest_wait() / 2).await
                && acknowledged > needed
            {
                let mut replicas = replicas.lock();
                replicas.needed = replicas.needed.max(acknowledged);
            }
        }
    }

    async fn wait_for(&mut self, wanted: usize, longest: Duration) -> Result<usize, LockError> {
        let is_tallied = self.session.trust.replicas.lock().is_tallied;
        if wanted == 0 && !is_tallied {
            return Ok(0);
        }
        let link = match self.link.take().filter(|link| !link.is_closed()) {
            Some(link) => link,
            None => self.session.open_another(self.config, self.config.patience()).await?,
        };
        let link = self.link.insert(link);
        let mut commands = redis::pipe();
        let question = Question { wanted, is_tallied };
        question.ask(self.config, &mut commands, longest, |commands| {
            if self.config.keys.is_clustered() {
                commands.cmd("ASKING");
            }
            mark(self.config, self.locator.any_slot(), commands);
        });
        let replies = link.send_all(&commands).await?;
        // Not every cluster has `ASKING`, which only helps while the marker's slot moves.
        for reply in replies.iter().skip(self.config.keys.is_clustered().into()) {
            if let Value::ServerError(error) = reply {
                return Err(self.session.link.refused(error));
            }
        }
        question.read(&replies)
    }
}

impl Client {
    /// Nobody waits for a release to be replicated. But under Sentinel an old primary still takes releases
    /// that its successor never gets, and no pause may follow in which those locks would run out.
    /// `again` releases, and waits for the replicas.
    pub(crate) fn repeat_release_if_lost<F>(
        &self,
        released: Reply,
        again: impl Fn() -> F + Send + Sync + 'static,
    ) where
        F: Future<Output = Result<(), LockError>> + Send,
    {
        if released.session.is_tallied() {
            let lease = self.config.lease;
            self.config.runtime.spawn(async move {
                if released.session.replicated().await.is_err() {
                    _ = retry("release", lease, again).await;
                }
            });
        }
    }
}
