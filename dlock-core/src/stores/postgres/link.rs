//! One connection, replaced when it fails.
//!
//! Its calls take effect in the order in which they were made, or not at all: the server refuses
//! whatever arrives from a connection after its successor has opened.

use std::{sync::Arc, time::Duration};

use parking_lot::{Mutex, MutexGuard};
use sqlx::postgres::PgRow;
use tokio::{
    sync::{mpsc, oneshot},
    time::{Instant, timeout},
};

use super::{
    call::Call,
    server::{Server, Session},
};
use crate::{
    LockError,
    backend::{Pauses, retry},
};

/// After this long, the client's row may be close to being swept, and a firewall to forgetting it.
const IDLE: Duration = Duration::from_secs(20);

pub(super) struct Reply {
    pub(super) rows: Vec<PgRow>,
    pub(super) sent: Instant,
    /// Replies of one generation come from one server.
    pub(super) generation: i64,
}

type Job = (Call, oneshot::Sender<Result<Reply, LockError>>);

/// Its task ends when the last clone is dropped.
#[derive(Clone)]
pub(super) struct Link {
    /// The id of its row in `dlock_clients`.
    pub(super) client: i64,
    jobs: mpsc::UnboundedSender<Job>,
    order: Arc<Mutex<()>>,
    failed_dial: Arc<Mutex<Option<LockError>>>,
}

impl Link {
    /// Fails within the operation timeout, with the cause as it is. Later, a call that takes longer than
    /// `patience` costs the connection.
    pub(super) async fn connect(server: &Arc<Server>, patience: Duration) -> Result<Self, LockError> {
        let mut driver = Driver::new(server, patience);
        let dial = || {
            driver.generation += 1;
            server.dial(driver.client, driver.generation, patience)
        };
        driver.session = Some(retry("connect", server.timeout, dial).await?);
        Ok(driver.spawn())
    }

    /// Fails if the last attempt to connect did.
    pub(super) fn reach(&self) -> Result<(), LockError> {
        self.failed_dial.lock().clone().map_or(Ok(()), Err)
    }

    /// To be held from the decision to make a call until it is made, if no other may come between.
    pub(super) fn hold_order(&self) -> MutexGuard<'_, ()> {
        self.order.lock()
    }

    /// The call has its place in the order before this returns. It is skipped if the future is dropped in time.
    pub(super) fn call(&self, call: Call) -> impl Future<Output = Result<Reply, LockError>> + use<> {
        let (reply, answer) = oneshot::channel();
        _ = self.jobs.send((call, reply));
        async { answer.await.map_err(|_| LockError::unavailable("the runtime has stopped"))? }
    }
}

struct Driver {
    server: Arc<Server>,
    patience: Duration,
    client: i64,
    generation: i64,
    session: Option<Session>,
    last_used: Instant,
    failed_dial: Arc<Mutex<Option<LockError>>>,
    /// Until then calls fail as the last one did, so that they neither pile up here nor flood the server.
    resting: Option<(Instant, LockError)>,
    pauses: Pauses,
}

impl Driver {
    fn new(server: &Arc<Server>, patience: Duration) -> Self {
        Self {
            server: server.clone(),
            patience,
            client: rand::random_range(0..i64::MAX),
            generation: 0,
            session: None,
            last_used: Instant::now(),
            failed_dial: Arc::default(),
            resting: None,
            pauses: Pauses::default(),
        }
    }

    fn spawn(mut self) -> Link {
        let (jobs, mut queue) = mpsc::unbounded_channel::<Job>();
        let link =
            Link { client: self.client, jobs, order: Arc::default(), failed_dial: self.failed_dial.clone() };
        tokio::spawn(async move {
            while let Some((call, reply)) = queue.recv().await {
                if !reply.is_closed() {
                    _ = reply.send(self.serve(call).await);
                }
            }
        });
        link
    }

    async fn serve(&mut self, call: Call) -> Result<Reply, LockError> {
        if let Some((_, error)) = self.resting.as_ref().filter(|(until, _)| Instant::now() < *until) {
            return Err(error.clone());
        }
        let outcome = self.run(call).await;
        match &outcome {
            Ok(_) => self.pauses = Pauses::default(),
            Err(error) => {
                self.resting = Some((Instant::now() + self.pauses.draw(), error.clone().into_outage()))
            }
        }
        outcome
    }

    async fn run(&mut self, call: Call) -> Result<Reply, LockError> {
        let mut session = match self.reuse().await {
            Some(session) => session,
            None => self.dial().await?,
        };
        let sent = Instant::now();
        let rows = timeout(self.patience, session.run(call)).await.map_err(|_| LockError::no_answer())??;
        self.server.note_answer();
        let generation = session.generation;
        (self.session, self.last_used) = (Some(session), sent);
        Ok(Reply { rows, sent, generation })
    }

    async fn reuse(&mut self) -> Option<Session> {
        let mut session = self.session.take().filter(|session| self.server.is_current(session))?;
        if self.last_used.elapsed() > IDLE {
            self.generation += 1;
            timeout(self.patience, self.server.open(&mut session, self.generation)).await.ok()?.ok()?;
        }
        Some(session)
    }

    /// To a running `Locker`, whatever keeps the server away is an outage.
    async fn dial(&mut self) -> Result<Session, LockError> {
        self.generation += 1;
        let dial =
            timeout(self.server.timeout, self.server.dial(self.client, self.generation, self.patience));
        let outcome =
            dial.await.unwrap_or_else(|_| Err(LockError::no_answer())).map_err(LockError::into_outage);
        *self.failed_dial.lock() = outcome.as_ref().err().cloned();
        outcome
    }
}
