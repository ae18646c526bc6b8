//! What a server answers, as values and as errors.

use std::{iter::repeat, sync::Arc};

use redis::{FromRedisValue, RedisError, ServerError, Value};
use tokio::time::Instant;

use super::Session;
use crate::LockError;

pub(crate) struct Reply {
    pub(crate) value: Value,
    pub(crate) sent: Instant,
    pub(crate) session: Arc<Session>,
    /// Whether a grant in it needed no more confirming when it came.
    pub(crate) counts: bool,
}

impl Reply {
    pub(crate) fn read<T: FromRedisValue>(&self) -> Result<T, LockError> {
        read(&self.value)
    }

    /// The values for a batch's `count` operations. A script answers with a list, unless it ran only one.
    pub(crate) fn take_values(&mut self, count: usize) -> impl Iterator<Item = Value> + use<> {
        let value = std::mem::take(&mut self.value);
        let values = if count == 1 { vec![value] } else { value.into_sequence().unwrap_or_default() };
        values.into_iter().chain(repeat(Value::Nil)).take(count)
    }

    pub(crate) fn split(mut self, count: usize) -> Vec<Self> {
        self.take_values(count).map(|value| Self { value, session: self.session.clone(), ..self }).collect()
    }

    /// Reads a yes or no. A yes counts once the replicas have it.
    pub(crate) async fn replicated_yes(&self) -> Result<bool, LockError> {
        if self.read()? { self.replicated().await.map(|()| true) } else { Ok(false) }
    }

    /// Resolves once the lock that this reply gave may be used.
    pub(crate) async fn confirm_grant(&self) -> Result<(), LockError> {
        if self.counts { Ok(()) } else { self.session.confirm_grants().await }
    }

    pub(crate) async fn replicated(&self) -> Result<(), LockError> {
        if self.counts { Ok(()) } else { self.session.replicated().await }
    }
}

/// Redis 6.2 reports a command that failed in a script as `ERR`, with its own code inside the text.
pub(super) fn code(error: &ServerError) -> &str {
    let wrapped = error.details().filter(|details| details.contains("user_script")).unwrap_or_default();
    let is_inside = |code: &&str| wrapped.split([' ', '-']).any(|word| word == *code);
    ["OOM", "READONLY", "MISCONF", "NOREPLICAS", "WRONGTYPE"]
        .into_iter()
        .find(is_inside)
        .unwrap_or(error.code())
}

/// Sorts a server's error into those that pass and those that do not.
pub(super) fn refusal(error: &ServerError) -> LockError {
    let details = error.details().unwrap_or_default();
    let reason = format!("{} {details}", error.code());
    match code(error) {
        "NOAUTH" => LockError::config("the server wants a password, and the URL has none"),
        "NOPERM" | "WRONGPASS" => LockError::config(reason),
        "ERR" if details.contains("can't run this command") || details.contains("ACL failure") => {
            LockError::config(reason)
        }
        "ERR" if details.starts_with("max number of clients") || details.contains("non local key") => {
            LockError::unavailable(reason)
        }
        "WRONGTYPE" => LockError::store("the key holds a value of the wrong type (WRONGTYPE)"),
        "ERR" | "CROSSSLOT" => LockError::store(reason),
        _ => LockError::unavailable(reason),
    }
}

/// The error leaves out the value, which may be a stored reply.
pub(crate) fn read<T: FromRedisValue>(value: &Value) -> Result<T, LockError> {
    if let Value::ServerError(error) = value {
        return Err(refusal(error));
    }
    T::from_redis_value_ref(value).map_err(|_| LockError::store("the server's reply has an unexpected form"))
}

/// Keeps a failure of the network as the source. A server's own words may repeat a password.
pub(super) fn broken(error: LockError, source: RedisError) -> LockError {
    if source.is_io_error() { error.caused_by(source) } else { error }
}
