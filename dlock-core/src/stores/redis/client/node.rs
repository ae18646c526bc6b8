//! Keeps a session with one primary, through whatever happens to it.

use std::sync::Arc;

use futures_util::future::ready;
use tokio::{
    sync::watch,
    time::{Instant, sleep},
};
use tokio_util::task::AbortOnDropHandle;

use super::{
    Config, Session,
    link::Link,
    replicas::{self, Replicas},
    restart::Past,
    server::Server,
    session::Trust,
};
use crate::{
    LockError,
    backend::{Address, Answer, Pauses},
};

/// Where a primary is, as far as those who decide it know.
#[derive(Clone)]
pub(super) struct Place {
    /// `None` for a pool.
    pub(super) address: Option<Address>,
    /// `None` where nobody keeps a list.
    pub(super) replicas: Option<Listed>,
    /// On a cluster, the slot of the server's beacon.
    pub(super) home_slot: Option<u16>,
}

#[derive(Clone, Copy)]
pub(super) struct Listed {
    pub(super) healthy: usize,
    pub(super) all: usize,
}

/// Whoever decides which server is the primary.
pub(super) trait Locator: Send + Sync + 'static {
    fn locate(&self) -> Answer<'_, Place>;

    /// Succeeds if a majority of the deciders says, now, that `address` is the primary.
    fn vouch_for<'a>(&'a self, address: &'a Address) -> Answer<'a, ()>;

    /// On a cluster, a slot that the primary serves.
    fn any_slot(&self) -> Option<u16> {
        None
    }
}

/// The user has decided.
pub(super) struct Fixed(pub(super) Option<Address>);

impl Locator for Fixed {
    fn locate(&self) -> Answer<'_, Place> {
        Box::pin(ready(Ok(Place { address: self.0.clone(), replicas: None, home_slot: None })))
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
    _keeper: AbortOnDropHandle<()>,
}

impl Node {
    pub(super) fn start(config: &Arc<Config>, locator: Arc<dyn Locator>, past: Past) -> Arc<Self> {
        let (publisher, state) = watch::channel(None);
        let trust = Arc::new(Trust {
            quiet_until: None.into(),
            replicas: Replicas::new(config).into(),
            announcement: Default::default(),
        });
        let keeper = Keeper { config: config.clone(), locator: locator.clone(), past, trust, publisher };
        Arc::new(Self { state, locator, _keeper: AbortOnDropHandle::new(config.runtime.spawn(keeper.run())) })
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
    trust: Arc<Trust>,
    publisher: watch::Sender<State>,
}

impl Keeper {
    async fn run(mut self) {
        let mut pauses = Pauses::default();
        loop {
            let Err(error) = self.serve().await;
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
        let run_id = self.check(&link, &place).await?;
        replicas::try_waiting(&config, &link, &self.trust).await?;
        let (session, requests) = Session::new(link, place.address.clone(), run_id, self.trust.clone());
        self.publisher.send_replace(Some(Ok(session.clone())));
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
        mut place: Place,
    ) -> Result<std::convert::Infallible, LockError> {
        loop {
            // So that a lagging replica is noticed, and given up, without traffic.
            if self.trust.replicas.lock().matter() {
                drop(session.request_acknowledgement());
            }
            sleep(self.config.heartbeat()).await;
            // Sentinels that cannot be reached are no reason to leave a healthy primary.
            place = self.locator.locate().await.unwrap_or(place);
            if place.address != session.address || self.check(&session.link, &place).await? != session.run_id
            {
                return Err(LockError::unavailable(format!("{} has been replaced", session.link.name)));
            }
        }
    }

    /// Brings the trust up to date with the server, and gives its run id.
    async fn check(&mut self, link: &Link, place: &Place) -> Result<Option<String>, LockError> {
        if !self.config.reads_info {
            return link.ask(&redis::cmd("PING")).await.map(|_| None);
        }
        let server = Server::examine(&self.config, link).await?;
        let verdict =
            self.past.meet(&self.config, link, &server, place.home_slot, &self.trust.announcement).await?;
        self.trust.replicas.lock().observe(&self.config, &server, place, verdict.is_new_server);
        let mut quiet_until = self.trust.quiet_until.lock();
        *quiet_until = Some(verdict.quiet_until).max(*quiet_until).filter(|until| *until > Instant::now());
        // Before the session is published, so that whoever finds a lock missing there knows why.
        if verdict.may_lack_data {
            self.config.data_losses.send_replace(());
            self.config.doubts.send_replace(());
        }
        Ok(Some(server.run_id))
    }
}
