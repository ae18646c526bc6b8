//! ZooKeeper's errors as ours.

use zookeeper_client::Error;

use crate::LockError;

pub(super) fn failure(error: impl Into<Error>) -> LockError {
    match error.into() {
        // Silence and resets arrive as `Custom`.
        error @ (Error::Custom(_)
        | Error::ConnectionLoss
        | Error::Timeout
        | Error::NoHosts
        | Error::SessionExpired
        | Error::SessionMoved
        | Error::ClientClosed
        | Error::Throttled
        | Error::NotReadOnly) => LockError::unavailable(format!("ZooKeeper: {error}")).caused_by(error),
        // The client's words for a request that was cut short by the end of its runtime.
        Error::UnexpectedError(text) if text.ends_with("but got none") => {
            LockError::unavailable("the runtime of the ZooKeeper session has stopped")
        }
        Error::NoAuth | Error::AuthFailed | Error::InvalidAcl => LockError::config(
            "ZooKeeper refused access: the user or password is wrong or missing, or an ACL forbids it",
        ),
        error => LockError::store(format!("ZooKeeper: {error}")).caused_by(error),
    }
}

/// `None` for a node that is not there.
pub(super) fn found<T>(result: Result<T, impl Into<Error>>) -> Result<Option<T>, LockError> {
    match result.map_err(Into::into) {
        Ok(value) => Ok(Some(value)),
        Err(Error::NoNode) => Ok(None),
        Err(error) => Err(failure(error)),
    }
}

/// False for a conditional write that found the node gone or changed.
pub(super) fn applied<T>(result: Result<T, impl Into<Error>>) -> Result<bool, LockError> {
    match result.map_err(Into::into) {
        Err(Error::BadVersion | Error::NotEmpty | Error::NoChildrenForEphemerals) => Ok(false),
        result => Ok(found(result)?.is_some()),
    }
}

pub(super) fn not_a_lock(path: &str) -> LockError {
    LockError::store(format!("the znode {path:?} is not a lock of this strategy"))
}
