//! One connection, which is given up as soon as it breaks or falls silent.

use std::{
    sync::{
        Arc, Weak,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    time::Duration,
};

use redis::{Cmd, Pipeline, RedisResult, ServerError, Value, aio::MultiplexedConnection};
use tokio::time::sleep;
use tokio_util::{sync::CancellationToken, task::AbortOnDropHandle};

use super::reply::refusal;
use crate::LockError;

/// Silence is counted in several sleeps, so that a stall of our own runtime is not blamed on the server.
const LAPS: u32 = 5;

pub(crate) struct Link {
    connection: MultiplexedConnection,
    pub(super) name: String,
    pulse: Arc<Pulse>,
    /// Each caller holds a clone while it waits for a reply.
    callers: Arc<()>,
    _watchdog: AbortOnDropHandle<()>,
}

#[derive(Default)]
struct Pulse {
    /// A slow reply behind a long backlog is not silence, so any reply on the connection counts.
    has_heard: AtomicBool,
    fell_silent: AtomicBool,
    closed: CancellationToken,
}

/// One task for each link spares every command a timer.
async fn close_when_silent(pulse: Arc<Pulse>, callers: Weak<()>, patience: Duration) {
    let mut silent_laps = 0;
    while silent_laps < LAPS {
        sleep(patience / LAPS).await;
        let is_well = pulse.has_heard.swap(false, Relaxed) || callers.strong_count() == 1;
        silent_laps = if is_well { 0 } else { silent_laps + 1 };
    }
    pulse.fell_silent.store(true, Relaxed);
    pulse.closed.cancel();
}

impl Link {
    pub(super) fn new(connection: MultiplexedConnection, name: String, patience: Duration) -> Self {
        let (pulse, callers) = (Arc::<Pulse>::default(), Arc::new(()));
        let watchdog = tokio::spawn(close_when_silent(pulse.clone(), Arc::downgrade(&callers), patience));
        Self { connection, name, pulse, callers, _watchdog: AbortOnDropHandle::new(watchdog) }
    }

    pub(crate) fn close(&self) {
        self.pulse.closed.cancel();
    }

    pub(crate) fn is_closed(&self) -> bool {
        self.pulse.closed.is_cancelled()
    }

    pub(crate) async fn closed(&self) {
        self.pulse.closed.cancelled().await;
    }

    pub(crate) async fn ask(&self, command: &Cmd) -> Result<Value, LockError> {
        match self.watch(self.connection.clone().send_packed_command(command)).await? {
            Value::ServerError(error) => Err(self.refused(&error)),
            value => Ok(value),
        }
    }

    /// The server's own errors come back as values. The reply to `preface` is dropped.
    pub(super) async fn send(&self, preface: Option<&str>, command: Cmd) -> Result<Value, LockError> {
        if let Some(preface) = preface {
            let replies = Box::pin(self.send_all(redis::pipe().cmd(preface).add_command(command))).await;
            return Ok(replies?.pop().unwrap_or_default());
        }
        self.watch(self.connection.clone().send_packed_command(&command)).await
    }

    pub(super) async fn send_all(&self, commands: &Pipeline) -> Result<Vec<Value>, LockError> {
        self.watch(self.connection.clone().send_packed_commands(commands, 0, commands.len())).await
    }

    pub(super) fn refused(&self, error: &ServerError) -> LockError {
        if error.code() == "READONLY" {
            self.close();
        }
        refusal(error)
    }

    async fn watch<T>(&self, reply: impl Future<Output = RedisResult<T>>) -> Result<T, LockError> {
        let _waiting = self.callers.clone();
        let reason = match self.pulse.closed.run_until_cancelled(reply).await {
            Some(Ok(reply)) => {
                self.pulse.has_heard.store(true, Relaxed);
                return Ok(reply);
            }
            Some(Err(error)) => error.to_string(),
            None if self.pulse.fell_silent.load(Relaxed) => "it stopped answering".into(),
            None => "the connection was closed".into(),
        };
        self.close();
        Err(LockError::unavailable(format!("{}: {reason}", self.name)))
    }
}
