//! One connection, which is given up as soon as it breaks or falls silent.

use std::{pin::pin, time::Duration};

use parking_lot::Mutex;
use redis::{Cmd, FromRedisValue, Pipeline, RedisResult, ServerError, Value, aio::MultiplexedConnection};
use tokio::time::{Instant, sleep};
use tokio_util::sync::CancellationToken;

use crate::LockError;

/// Silence is counted in several sleeps, so that a stall of our own runtime is not blamed on the server.
const LAPS: u32 = 4;

pub(crate) struct Link {
    connection: MultiplexedConnection,
    pub(super) name: String,
    patience: Duration,
    heard: Mutex<Instant>,
    closed: CancellationToken,
}

impl Link {
    pub(super) fn new(connection: MultiplexedConnection, name: String, patience: Duration) -> Self {
        Self { connection, name, patience, heard: Instant::now().into(), closed: CancellationToken::new() }
    }

    pub(crate) fn close(&self) {
        self.closed.cancel();
    }

    pub(crate) fn is_closed(&self) -> bool {
        self.closed.is_cancelled()
    }

    pub(crate) async fn closed(&self) {
        self.closed.cancelled().await;
    }

    pub(super) fn last_heard(&self) -> Instant {
        *self.heard.lock()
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

    /// A slow reply behind a long backlog is not silence, so any reply on the connection counts.
    async fn watch<T>(&self, reply: impl Future<Output = RedisResult<T>>) -> Result<T, LockError> {
        let mut reply = pin!(reply);
        let (mut since, mut silent_laps) = (Instant::now(), 0);
        let reason = loop {
            tokio::select! {
                biased;
                () = self.closed() => break "the connection was closed".into(),
                reply = &mut reply => match reply {
                    Ok(reply) => {
                        *self.heard.lock() = Instant::now();
                        return Ok(reply);
                    }
                    Err(error) => break error.to_string(),
                },
                () = sleep(self.patience / LAPS) => match self.last_heard() {
                    heard if heard > since => (since, silent_laps) = (heard, 0),
                    _ if silent_laps + 1 == LAPS => break "it stopped answering".into(),
                    _ => silent_laps += 1,
                },
            }
        };
        self.close();
        Err(LockError::unavailable(format!("{}: {reason}", self.name)))
    }
}

/// Sorts a server's error into those that pass and those that do not.
pub(crate) fn refusal(error: &ServerError) -> LockError {
    let details = error.details().unwrap_or_default();
    let reason = format!("{} {details}", error.code());
    match error.code() {
        "NOAUTH" => LockError::Config("the server wants a password, and the URL has none".into()),
        "NOPERM" | "WRONGPASS" => LockError::Config(reason),
        "ERR" if details.contains("can't run this command") || details.contains("ACL failure") => {
            LockError::Config(reason)
        }
        "ERR" if details.starts_with("max number of clients") || details.contains("non local key") => {
            LockError::unavailable(reason)
        }
        "WRONGTYPE" => LockError::Store("the key holds a value of the wrong type (WRONGTYPE)".into()),
        "ERR" | "CROSSSLOT" => LockError::Store(reason),
        _ => LockError::unavailable(reason),
    }
}

/// The error leaves out the value, which may be a stored reply.
pub(crate) fn read<T: FromRedisValue>(value: &Value) -> Result<T, LockError> {
    if let Value::ServerError(error) = value {
        return Err(refusal(error));
    }
    T::from_redis_value_ref(value)
        .map_err(|_| LockError::Store("the server's reply has an unexpected form".into()))
}
