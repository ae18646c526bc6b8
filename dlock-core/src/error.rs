use std::{fmt::Display, time::Duration};

/// Why a lock was not granted, or not kept. No variant holds a password.
///
/// ```
/// # #[tokio::main(flavor = "current_thread")]
/// # async fn main() {
/// use dlock_core::{LockError, Locker};
///
/// match Locker::memory().try_lock("report").await {
///     Ok(guard) => println!("token {}", guard.token()),
///     Err(LockError::Busy { .. }) => println!("someone else is on it"),
///     Err(error) => panic!("{error}"),
/// }
/// # }
/// ```
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum LockError {
    /// Someone else held the lock until the wait ended.
    #[error("the lock {key:?} is held by someone else")]
    Busy {
        /// The lock's name.
        key: String,
    },
    /// The store cannot be reached, or cannot grant safely just now.
    #[error("the lock store is unavailable: {reason}")]
    Unavailable {
        /// What went wrong.
        reason: String,
        /// Set when the store answers but grants are paused, such as after a failover.
        retry_after: Option<Duration>,
    },
    /// The lock could no longer be trusted before the work under it had ended.
    #[error("the lock {key:?} was lost")]
    Lost {
        /// The lock's name.
        key: String,
    },
    /// The name is empty or too long, or a value in its template is empty.
    #[error("invalid lock key: {0}")]
    InvalidKey(String),
    /// The URL, a setting, the credentials or the server's configuration is wrong.
    #[error("invalid lock configuration: {0}")]
    Config(String),
    /// The strategy cannot do what was asked.
    #[error("unsupported: {0}")]
    Unsupported(String),
    /// Code that runs under a lock asked for the same lock, and would have waited for itself.
    #[error("the lock {key:?} is already held by the caller, and locks are not reentrant")]
    Reentrant {
        /// The lock's name.
        key: String,
    },
    /// Callers disagree on how many permits a name has.
    #[error("{key:?} is in use with {theirs} permits, but {ours} were asked for")]
    PermitMismatch {
        /// The lock's name.
        key: String,
        /// The count in this call.
        ours: u32,
        /// The count that the present holders gave.
        theirs: u32,
    },
    /// This process has reached a limit on waiters, detached work or stored records.
    #[error("overloaded: {0}")]
    Overloaded(String),
    /// The store holds something that cannot be read, or refuses the command for good.
    #[error("the lock store refused: {0}")]
    Store(String),
}

impl LockError {
    /// An outage, for a strategy to report.
    pub fn unavailable(reason: impl Display) -> Self {
        Self::Unavailable { reason: reason.to_string(), retry_after: None }
    }

    /// A stable name for the variant, as used in metrics and problem types.
    pub fn code(&self) -> &'static str {
        match self {
            Self::Busy { .. } => "busy",
            Self::Unavailable { .. } => "unavailable",
            Self::Lost { .. } => "lost",
            Self::InvalidKey(_) => "invalid-key",
            Self::Config(_) => "config",
            Self::Unsupported(_) => "unsupported",
            Self::Reentrant { .. } => "reentrant",
            Self::PermitMismatch { .. } => "permit-mismatch",
            Self::Overloaded(_) => "overloaded",
            Self::Store(_) => "store",
        }
    }

    pub(crate) fn no_answer() -> Self {
        Self::unavailable("it did not answer in time")
    }

    /// For a running `Locker`, to which whatever keeps a server away is an outage.
    #[cfg(feature = "redis")]
    pub(crate) fn into_outage(self) -> Self {
        if self.is_outage() { self } else { Self::unavailable(self) }
    }

    pub(crate) fn is_outage(&self) -> bool {
        matches!(self, Self::Unavailable { .. })
    }
}
