//! Keeps a session with one primary, through whatever happens to it.

use std::{
    sync::{Arc, atomic::Ordering::SeqCst},
    time::Duration,
};

use futures_util::future::ready;
use tokio::{
    sync::watch,
    time::{Instant, sleep},
};
use tokio_util::task::AbortOnDropHandle;

use super::{
    Config, Session,
    activity::LONGEST_DOZE,
    link::Link,
    replicas,
    restart::{Meeting, Past},
    server::Server,
    session::Trust,
};
use crate::{
    LockError,
    backend::{Address, Answer, BoxFuture, Pauses},
};

/// How soon a dozing client learns of another's lease, or of a restart.
const GLANCE_EVERY: Duration = Duration::from_secs(2);
/// While replicas do not acknowledge, since one of them may be the primary by now.
const ANXIOUS_HEARTBEAT: Duration = Duration::from_millis(50);

/// Where a primary is, as far as those who decide it know.
#[derive(Clone)]
pub(super) struct Primary {
    /// `None` for a pool.
    pub(super) address: Option<Address>,
    /// How many replicas could be promoted. `None` where nobody keeps a list.
    pub(super) replicas: Option<usize>,
    /// On a cluster, the slot of the server's beacon.
    pub(super) home_slot: Option<u16>,
}

/// What all the deciders say of the replicas, and not just a majority.
#[derive(Default)]
pub(super) struct Census {
    /// The most that any of them knows of. `None` unless all have answered.
    pub(super) replicas: Option<usize>,
    pub(super) is_failing_over: bool,
}

/// Whoever decides which server is the primary.
pub(super) trait Locator: Send + Sync + 'static {
    fn locate(&self) -> Answer<'_, Primary>;

    /// Succeeds if a majority of the deciders says, now, that `address` is the primary.
    fn vouch_for<'a>(&'a self, address: &'a Address) -> Answer<'a, ()>;

    fn census(&self) -> BoxFuture<'_, Census> {
        Box::pin(ready(Census::default()))
    }

    /// On a cluster, a slot that the primary serves.
    fn any_slot(&self) -> Option<u16> {
        None
    }
}

/// The user has decided.
pub(super) struct Fixed(pub(super) Option<Address>);

impl Locator for Fixed {
    fn locate(&self) -> Answer<'_, Primary> {
        Box::pin(ready(Ok(Primary { address: self.0.clone(), replicas: None, home_slot: None })))
    }

    fn vouch_for<'a>(&'a self, _: &'a Address) -> Answer<'a, ()> {
        Box::pin(ready(Ok(())))
    }
}

/// `None` until the first attempt to connect has ended.
type State = Option<Result<Arc<Session>, LockError>>;

pub(crate) struct Node {
    state: watch::Receiver<State>,
    pub(super) locator: Arc<dyn Locator>,
    pub(super) trust: Arc<Trust>,
    _keeper: AbortOnDropHandle<()>,
}

impl Node {
    pub(super) fn start(config: &Arc<Config>, locator: Arc<dyn Locator>, past: Past) -> Arc<Self> {
        let (publisher, state) = watch::channel(None);
        let trust = Trust::new(config);
        let keeper = Keeper {
            config: config.clone(),
            locator: locator.clone(),
            past,
            has_signalled_loss: false,
            trust: trust.clone(),
            publisher,
        };
        Arc::new(Self {
            state,
            locator,
            trust,
            _keeper: AbortOnDropHandle::new(config.runtime.spawn(keeper.run())),
        })
    }

    /// Never waits. Once running, whatever keeps a server away is an outage, even a changed password.
    pub(crate) fn session(&self) -> Result<Arc<Session>, LockError> {
        let state = self.state.borrow().clone();
        state
            .unwrap_or_else(|| Err(LockError::unavailable("still connecting")))
            .map_err(LockError::into_outage)
    }

    /// The outcome of the latest attempt to connect, once there has been one.
    pub(super) async fn settled(&self) -> Result<Arc<Session>, LockError> {
        let state = self.state.clone().wait_for(Option::is_some).await.map(|state| state.clone());
        state.ok().flatten().unwrap_or_else(|| Err(LockError::unavailable("the runtime has stopped")))
    }
}

struct Keeper {
    config: Arc<Config>,
    locator: Arc<dyn Locator>,
    past: Past,
    has_signalled_loss: bool,
    trust: Arc<Trust>,
    publisher: watch::Sender<State>,
}

impl Keeper {
    async fn run(mut self) {
        let mut pauses = Pauses::default();
        loop {
            let Err(error) = self.serve().await;
            self.trust.has_session.store(false, SeqCst);
            if let Some(Ok(session)) = self.publisher.send_replace(Some(Err(error.clone()))) {
                tracing::warn!(%error, "connection to Redis lost");
                session.link.close();
                pauses = Pauses::default();
            }
            self.past.note_failure();
            sleep(pauses.draw()).await;
        }
    }

    async fn serve(&mut self) -> Result<std::convert::Infallible, LockError> {
        let (config, locator) = (self.config.clone(), self.locator.clone());
        let place = locator.locate().await?;
        let link = config.dialer.link(&config, place.address.as_ref()).await?;
        let run_id = self.check(&link, &place, true).await?;
        replicas::try_waiting(&config, &link, &self.trust).await?;
        let (session, requests) = Session::new(link, place.address.clone(), run_id, self.trust.clone());
        self.publisher.send_replace(Some(Ok(session.clone())));
        self.trust.has_session.store(true, SeqCst);
        // Again, for Redlock, whose other members may have answered a write-back without this one.
        if std::mem::take(&mut self.has_signalled_loss) {
            config.data_losses.send_replace(());
        }
        config.doubts.send_replace(());
        let closed = || LockError::unavailable(format!("{}: the connection was closed", session.link.name));
        tokio::select! {
            biased;
            failure = self.beat(&session, place) => failure,
            () = session.link.closed() => Err(closed()),
            () = replicas::acknowledge(&config, &session, &*locator, requests) => Err(closed()),
        }
    }

    async fn beat(
        &mut self,
        session: &Session,
        mut place: Primary,
    ) -> Result<std::convert::Infallible, LockError> {
        loop {
            self.trust.is_dozing.send_if_modified(std::mem::take);
            // So that a lagging replica is noticed, and given up, without traffic.
            if self.trust.replicas.lock().matter() {
                drop(session.request_acknowledgement());
            }
            let is_anxious = self.trust.replicas.lock().outage().is_some();
            sleep(if is_anxious {
                ANXIOUS_HEARTBEAT.min(self.config.heartbeat())
            } else {
                self.config.heartbeat()
            })
            .await;
            if self.config.is_idle() {
                self.doze(&session.link).await?;
            }
            // Sentinels that cannot be reached are no reason to leave a healthy primary.
            place = self.locator.locate().await.unwrap_or(place);
            if place.address != session.address
                || self.check(&session.link, &place, false).await? != session.run_id
            {
                return Err(LockError::unavailable(format!("{} has been replaced", session.link.name)));
            }
        }
    }

    async fn doze(&mut self, link: &Link) -> Result<(), LockError> {
        self.trust.is_dozing.send_replace(true);
        let began = Instant::now();
        loop {
            self.config.doze(GLANCE_EVERY).await;
            if !self.config.is_idle()
                || began.elapsed() > LONGEST_DOZE
                || self.past.has_news(&self.config, link).await?
            {
                return Ok(());
            }
        }
    }

    /// Brings the trust up to date with the server, and gives its run id if it has one.
    async fn check(
        &mut self,
        link: &Link,
        place: &Primary,
        is_new_link: bool,
    ) -> Result<Option<String>, LockError> {
        let (config, trust) = (&*self.config, &*self.trust);
        if !config.reads_info {
            return link.ask(&redis::cmd("PING")).await.map(|_| None);
        }
        let server = Server::examine(config, link).await?;
        let verdict =
            self.past.meet(&Meeting { config, trust, link, place, server: &server, is_new_link }).await?;
        trust.pause_for_at_least(verdict.pause);
        // Before the session is published, so that whoever finds a lock missing there knows why.
        if verdict.may_lack_data {
            self.has_signalled_loss = is_new_link;
            config.data_losses.send_replace(());
            config.doubts.send_replace(());
        }
        let has_lost_one = trust.replicas.lock().observe(config, &server, place, verdict.is_new_server);
        if has_lost_one && let Some(count) = self.locator.census().await.replicas {
            trust.replicas.lock().promotable = count.max(server.replicas_online);
        }
        Ok((!server.is_anonymous()).then_some(server.run_id))
    }
}
