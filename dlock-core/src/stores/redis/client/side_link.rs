//! A session's further connections, which keep callers and large replies away from the one that renews.

use std::{
    sync::{Arc, OnceLock},
    time::Duration,
};

use parking_lot::Mutex;
use tokio::{runtime::Handle, task::JoinHandle};
use tokio_util::{sync::CancellationToken, task::AbortOnDropHandle};

use super::{Config, Session, link::Link, server::Server};
use crate::{LockError, backend::PerRuntime};

/// How much longer the link for payloads may be silent: the time for 4 MiB at 1 MiB a second.
const PAYLOAD_PATIENCE: Duration = Duration::from_secs(4);

/// Which of a session's connections a command takes.
#[derive(Clone, Copy)]
pub(super) enum Lane {
    /// The calling runtime's, so that no call hops to another thread. The `Locker`'s runtime has the first.
    Caller,
    Payloads,
}

#[derive(Default)]
pub(super) struct SideLinks {
    callers: PerRuntime<SideLink>,
    payloads: Mutex<SideLink>,
}

/// Opened when it is first needed, and again after it has failed.
#[derive(Default)]
struct SideLink {
    latest: Option<(Arc<Opening>, AbortOnDropHandle<()>)>,
    /// How many before the latest were given up as silent.
    silences: u32,
}

#[derive(Default)]
struct Opening {
    outcome: OnceLock<Result<Arc<Link>, LockError>>,
    /// Wakes those who wait in the order they came, which keeps their commands in order.
    ended: CancellationToken,
}

impl Session {
    pub(super) async fn link_for(
        self: &Arc<Self>,
        lane: Lane,
        config: &Arc<Config>,
    ) -> Result<Arc<Link>, LockError> {
        let opening = match lane {
            Lane::Caller if config.is_on_own_runtime() => return Ok(self.link.clone()),
            Lane::Caller => self.side_links.callers.with(SideLink::default, |side| {
                side.get(|opening, _| tokio::spawn(self.keep(config, config.patience(), opening)))
            }),
            Lane::Payloads => self.side_links.payloads.lock().get(|opening, silences| {
                // It doubles, so that a reply which takes longer than that gets through in the end.
                let patience = (config.patience() + PAYLOAD_PATIENCE) * (1 << silences.min(3));
                config.runtime.spawn(self.keep(config, patience, opening))
            }),
        };
        if opening.outcome.get().is_none() {
            Box::pin(opening.ended.cancelled()).await;
        }
        opening
            .outcome
            .get()
            .cloned()
            .unwrap_or_else(|| Err(LockError::unavailable("the runtime has stopped")))
    }

    /// A task, so that a caller who leaves does not undo the opening. The link ends with it, or with the session.
    fn keep(
        self: &Arc<Self>,
        config: &Arc<Config>,
        patience: Duration,
        opening: Arc<Opening>,
    ) -> impl Future<Output = ()> + use<> {
        let (session, first, config) = (self.clone(), self.link.clone(), config.clone());
        let has_ended = opening.ended.clone().drop_guard();
        async move {
            let outcome = tokio::select! {
                link = session.open_another(&config, patience) => link.map(Arc::new),
                () = first.closed() => Err(LockError::unavailable(format!("{}: the connection was closed", first.name))),
            };
            let link = opening.outcome.get_or_init(|| outcome).clone().map(ClosedOnDrop);
            drop((session, has_ended));
            if let Ok(ClosedOnDrop(link)) = &link {
                let beat = async {
                    loop {
                        config.rest().await;
                        _ = link.ask(&redis::cmd("PING")).await;
                    }
                };
                tokio::select! {
                    () = first.closed() => return,
                    () = link.closed() => {}
                    () = beat => {}
                }
            }
            // The server may have gone, and holders should learn that now and not at their next renewal.
            _ = first.ask(&redis::cmd("PING")).await;
        }
    }

    /// What is known of the session's server holds for another link only if it leads to the same process.
    pub(crate) async fn open_another(&self, config: &Config, patience: Duration) -> Result<Link, LockError> {
        let open = async {
            let link = config.dialer.patient_link(config, self.address.as_ref(), patience).await?;
            match &self.run_id {
                // This fails if the server has restarted.
                None => drop(self.link.ask(&redis::cmd("PING")).await?),
                Some(run_id) if *run_id == Server::examine(config, &link).await?.run_id => {}
                Some(_) => {
                    self.link.close();
                    return Err(LockError::unavailable(format!("{} is now another server", link.name)));
                }
            }
            Ok(link)
        };
        open.await.map_err(LockError::into_outage)
    }
}

impl SideLink {
    fn get(&mut self, start: impl FnOnce(Arc<Opening>, u32) -> JoinHandle<()>) -> Arc<Opening> {
        if let Some((opening, _)) = &self.latest {
            match opening.outcome.get() {
                Some(Ok(link)) if link.is_closed() => self.silences += u32::from(link.fell_silent()),
                Some(Err(_)) => {}
                Some(Ok(_)) | None => return opening.clone(),
            }
        }
        let opening = Arc::<Opening>::default();
        self.latest = Some((opening.clone(), AbortOnDropHandle::new(start(opening.clone(), self.silences))));
        opening
    }
}

/// Closing advances the epoch, so what a runtime had sent before it ended cannot undo later messages.
struct ClosedOnDrop(Arc<Link>);

impl Drop for ClosedOnDrop {
    fn drop(&mut self) {
        self.0.close();
    }
}

impl Config {
    pub(crate) fn is_on_own_runtime(&self) -> bool {
        Handle::current().id() == self.runtime.id()
    }
}
