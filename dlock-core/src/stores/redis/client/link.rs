//! One connection, which is given up as soon as it breaks or falls silent.

use std::{
    pin::{Pin, pin},
    sync::{
        Arc, Weak,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    time::Duration,
};

use redis::{Cmd, Pipeline, RedisResult, ServerError, Value, aio::MultiplexedConnection};
use tokio::{sync::Mutex, time::sleep};
use tokio_util::{sync::CancellationToken, task::AbortOnDropHandle};

use super::{
    Config, Epoch,
    reply::{broken, code, refusal},
};
use crate::LockError;

/// Silence is counted in several sleeps, so that a stall of our own runtime is not blamed on the server.
const LAPS: u32 = 5;

pub(crate) struct Link {
    connection: MultiplexedConnection,
    pub(super) name: String,
    liveness: Arc<Liveness>,
    /// Each caller holds a clone while it waits for a reply.
    callers: Arc<()>,
    /// Held by the one caller whose `WAIT` may stall this connection.
    pub(super) stall: Mutex<()>,
    _watchdog: AbortOnDropHandle<()>,
}

struct Liveness {
    /// A slow reply behind a long backlog is not silence, so any reply on the connection counts.
    has_heard: AtomicBool,
    has_ever_heard: AtomicBool,
    fell_silent: AtomicBool,
    closed: CancellationToken,
    epoch: Arc<Epoch>,
}

impl Liveness {
    /// In this order, so that nothing with the new epoch is sent here.
    fn close(&self) {
        if !self.closed.is_cancelled() {
            self.closed.cancel();
            self.epoch.advance();
        }
    }
}

/// One task for each link spares every command a timer.
async fn close_when_silent(liveness: Arc<Liveness>, callers: Weak<()>, patience: Duration) {
    let mut silent_laps = 0;
    while silent_laps < LAPS {
        sleep(patience / LAPS).await;
        let is_well = liveness.has_heard.swap(false, Relaxed) || callers.strong_count() == 1;
        silent_laps = if is_well { 0 } else { silent_laps + 1 };
    }
    liveness.fell_silent.store(true, Relaxed);
    liveness.close();
}

impl Link {
    pub(super) fn new(
        connection: MultiplexedConnection,
        name: String,
        config: &Config,
        patience: Duration,
    ) -> Self {
        let (has_heard, has_ever_heard, fell_silent, closed) = Default::default();
        let liveness = Arc::new(Liveness {
            has_heard,
            has_ever_heard,
            fell_silent,
            closed,
            epoch: config.epoch.clone(),
        });
        let callers = Arc::new(());
        let watchdog = tokio::spawn(close_when_silent(liveness.clone(), Arc::downgrade(&callers), patience));
        let _watchdog = AbortOnDropHandle::new(watchdog);
        Self { connection, name, liveness, callers, stall: Mutex::default(), _watchdog }
    }

    pub(crate) fn close(&self) {
        self.liveness.close();
    }

    pub(crate) fn is_closed(&self) -> bool {
        self.liveness.closed.is_cancelled()
    }

    pub(super) fn fell_silent(&self) -> bool {
        self.liveness.fell_silent.load(Relaxed)
    }

    pub(super) fn hung_up_at_once(&self) -> bool {
        !self.liveness.has_ever_heard.load(Relaxed) && !self.fell_silent()
    }

    pub(crate) async fn closed(&self) {
        self.liveness.closed.cancelled().await;
    }

    pub(crate) async fn ask(&self, command: &Cmd) -> Result<Value, LockError> {
        let mut connection = self.connection.clone();
        match self.watch(pin!(connection.send_packed_command(command))).await? {
            Value::ServerError(error) => Err(self.refused(&error)),
            value => Ok(value),
        }
    }

    /// The server's own errors come back as values.
    pub(super) async fn send(&self, command: Cmd) -> Result<Value, LockError> {
        let mut connection = self.connection.clone();
        self.watch(pin!(connection.send_packed_command(&command))).await
    }

    pub(crate) async fn send_all(&self, commands: &Pipeline) -> Result<Vec<Value>, LockError> {
        let mut connection = self.connection.clone();
        self.watch(pin!(connection.send_packed_commands(commands, 0, commands.len()))).await
    }

    pub(super) fn refused(&self, error: &ServerError) -> LockError {
        if code(error) == "READONLY" {
            self.close();
        }
        refusal(error)
    }

    /// `reply` is large, and would be copied at each level if it were passed whole.
    async fn watch<T>(&self, reply: Pin<&mut impl Future<Output = RedisResult<T>>>) -> Result<T, LockError> {
        let _waiting = self.callers.clone();
        let reason = match self.liveness.closed.run_until_cancelled(reply).await {
            Some(Ok(reply)) => {
                self.liveness.has_heard.store(true, Relaxed);
                self.liveness.has_ever_heard.store(true, Relaxed);
                return Ok(reply);
            }
            Some(Err(error)) => {
                self.close();
                return Err(broken(LockError::unavailable(format!("{}: {error}", self.name)), error));
            }
            None if self.fell_silent() => "it stopped answering",
            None => "the connection was closed",
        };
        self.close();
        Err(LockError::unavailable(format!("{}: {reason}", self.name)))
    }
}
