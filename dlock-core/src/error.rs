use std::{
    error::Error,
    fmt::{self, Display},
    ops::Deref,
    sync::Arc,
    time::Duration,
};

/// Why a lock was not granted, or not kept. Neither it nor its source holds a password.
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
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub enum LockError {
    /// Someone else held the lock until the wait ended.
    Busy {
        /// The lock's name.
        key: String,
    },
    /// The store cannot be reached, or cannot grant safely just now.
    Unavailable {
        /// What went wrong.
        reason: Reason,
        /// Set when the store answers but grants are paused, such as after a failover.
        retry_after: Option<Duration>,
    },
    /// The lock could no longer be trusted before the work under it had ended.
    Lost {
        /// The lock's name.
        key: String,
    },
    /// The name is empty or too long, or a value in its template is empty.
    InvalidKey(String),
    /// The URL, a setting, the credentials or the server's configuration is wrong.
    Config(Reason),
    /// The strategy cannot do what was asked.
    Unsupported(String),
    /// Code that runs under a lock asked for the same lock, and would have waited for itself.
    Reentrant {
        /// The lock's name.
        key: String,
    },
    /// Callers disagree on how many permits a name has.
    PermitMismatch {
        /// The lock's name.
        key: String,
        /// The count in this call.
        ours: u32,
        /// The count that the present holders gave.
        theirs: u32,
    },
    /// This process has reached a limit on waiters, detached work or stored records.
    Overloaded(String),
    /// The store holds something that cannot be read, or refuses the command for good.
    Store(Reason),
}

impl LockError {
    /// An outage, for a strategy to report.
    pub fn unavailable(reason: impl Display) -> Self {
        Self::Unavailable { reason: reason.to_string().into(), retry_after: None }
    }

    /// A store that answers, but will not grant before `retry_after` has passed.
    pub fn paused(reason: impl Display, retry_after: Duration) -> Self {
        Self::Unavailable { reason: reason.to_string().into(), retry_after: Some(retry_after) }
    }

    /// A wrong URL, setting, password or server configuration.
    pub fn config(reason: impl Display) -> Self {
        Self::Config(reason.to_string().into())
    }

    /// A refusal that trying again will not change.
    pub fn store(reason: impl Display) -> Self {
        Self::Store(reason.to_string().into())
    }

    /// Gives a variant that has a [`Reason`] its [`source`](Error::source), which must hold no secret.
    #[must_use]
    pub fn caused_by(mut self, source: impl Error + Send + Sync + 'static) -> Self {
        if let Self::Unavailable { reason, .. } | Self::Config(reason) | Self::Store(reason) = &mut self {
            reason.source = Some(Arc::new(source));
        }
        self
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

    pub(crate) fn task_failed(error: tokio::task::JoinError) -> Self {
        Self::unavailable(&error).caused_by(error)
    }

    /// The outage of a store that was silent until its time was up.
    pub fn no_answer() -> Self {
        Self::unavailable("it did not answer in time")
    }

    /// For a running `Locker`, to which whatever keeps a server away is an outage.
    #[must_use]
    pub fn into_outage(self) -> Self {
        if self.is_outage() { self } else { Self::unavailable(&self).caused_by(self) }
    }

    #[allow(dead_code, reason = "no URL needs one when all are on")]
    pub(crate) fn needs_feature(feature: &str) -> Self {
        Self::config(format!("this URL needs the `{feature}` feature of dlock-core"))
    }

    /// Whether this is [`Unavailable`](Self::Unavailable), so that trying again may help.
    pub fn is_outage(&self) -> bool {
        matches!(self, Self::Unavailable { .. })
    }
}

impl Display for LockError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Busy { key } => write!(f, "the lock {key:?} is held by someone else"),
            Self::Unavailable { reason, .. } => write!(f, "the lock store is unavailable: {reason}"),
            Self::Lost { key } => write!(f, "the lock {key:?} was lost"),
            Self::InvalidKey(reason) => write!(f, "invalid lock key: {reason}"),
            Self::Config(reason) => write!(f, "invalid lock configuration: {reason}"),
            Self::Unsupported(reason) => write!(f, "unsupported: {reason}"),
            Self::Reentrant { key } => {
                write!(f, "the lock {key:?} is already held by the caller, and locks are not reentrant")
            }
            Self::PermitMismatch { key, ours, theirs } => {
                write!(f, "{key:?} is in use with {theirs} permits, but {ours} were asked for")
            }
            Self::Overloaded(reason) => write!(f, "overloaded: {reason}"),
            Self::Store(reason) => write!(f, "the lock store refused: {reason}"),
        }
    }
}

impl Error for LockError {
    fn source(&self) -> Option<&(dyn Error + 'static)> {
        match self {
            Self::Unavailable { reason, .. } | Self::Config(reason) | Self::Store(reason) => {
                reason.source.as_deref().map(|source| source as _)
            }
            _ => None,
        }
    }
}

/// The words of a [`LockError`], and the error behind them. It dereferences to the words, and only
/// they are compared.
#[derive(Clone)]
pub struct Reason {
    text: String,
    source: Option<Arc<dyn Error + Send + Sync>>,
}

impl From<String> for Reason {
    fn from(text: String) -> Self {
        Self { text, source: None }
    }
}

impl From<&str> for Reason {
    fn from(text: &str) -> Self {
        text.to_owned().into()
    }
}

impl Deref for Reason {
    type Target = str;

    fn deref(&self) -> &str {
        &self.text
    }
}

impl PartialEq for Reason {
    fn eq(&self, other: &Self) -> bool {
        self.text == other.text
    }
}

impl Eq for Reason {}

impl Display for Reason {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.text)
    }
}

impl fmt::Debug for Reason {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Debug::fmt(&self.text, f)
    }
}
