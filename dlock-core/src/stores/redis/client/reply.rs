//! What a server answers, as values and as errors.

use std::{sync::Arc, time::Duration};

use redis::{FromRedisValue, ServerError, Value};
use tokio::time::Instant;

use super::Session;
use crate::LockError;

#[derive(Clone)]
pub(crate) struct Reply {
    pub(crate) value: Value,
    pub(crate) sent: Instant,
    pub(crate) session: Arc<Session>,
}

impl Reply {
    pub(crate) fn read<T: FromRedisValue>(&self) -> Result<T, LockError> {
        read(&self.value)
    }

    /// Reads a yes or no to a renewal. A yes counts once the replicas have it.
    pub(crate) async fn renewal(&self, lease: Duration) -> Result<Option<Duration>, LockError> {
        if self.read()? { self.session.replicated().await.map(|()| Some(lease)) } else { Ok(None) }
    }
}

/// Sorts a server's error into those that pass and those that do not.
pub(super) fn refusal(error: &ServerError) -> LockError {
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
