use std::{fmt, sync::Arc, time::Duration};

use tokio::time::Instant;

use super::wait::SILENCE;
use crate::{Holder, LockError};

/// The random id of one attempt to lock or claim, minted before anything is sent.
///
/// It displays as 32 hex digits.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Owner(pub u128);

impl Owner {
    pub(crate) fn random() -> Self {
        Self(rand::random())
    }

    pub(crate) fn digits(self) -> [u8; 32] {
        hex(self.0)
    }
}

pub(crate) fn hex(number: u128) -> [u8; 32] {
    std::array::from_fn(|index| b"0123456789abcdef"[(number >> (124 - 4 * index)) as usize & 15])
}

impl fmt::Display for Owner {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(str::from_utf8(&self.digits()).map_err(|_| fmt::Error)?)
    }
}

/// Who may hold a key together.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum Shape {
    /// One holder.
    Exclusive,
    /// Any number of readers.
    Shared,
    /// At most this many holders.
    Permits(u32),
}

/// Who is asking, as [`Locker::inspect`](crate::Locker::inspect) shows it.
///
/// It displays as `process|host|label`, which [`Identity::parse`] reads back.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Identity {
    /// The machine's host name.
    pub host: String,
    /// The process id.
    pub process: u32,
    /// The user's label, which may be empty.
    pub label: String,
}

impl Identity {
    pub(crate) const MAX_LABEL_BYTES: usize = 256;

    pub(crate) fn of_this_process() -> Self {
        let host = gethostname::gethostname().to_string_lossy().replace('|', "_");
        Self { host, process: std::process::id(), label: String::new() }
    }

    pub(crate) fn labelled(&self, label: String) -> Result<Self, LockError> {
        if label.len() > Self::MAX_LABEL_BYTES {
            return Err(LockError::Config(format!(
                "the label is longer than {} bytes",
                Self::MAX_LABEL_BYTES
            )));
        }
        Ok(Self { host: self.host.clone(), process: self.process, label })
    }

    /// Reads the displayed form.
    pub fn parse(text: &str) -> Option<Self> {
        let (process, rest) = text.split_once('|')?;
        let (host, label) = rest.split_once('|')?;
        Some(Self { host: host.into(), process: process.parse().ok()?, label: label.into() })
    }
}

impl fmt::Display for Identity {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}|{}|{}", self.process, self.host, self.label)
    }
}

/// One attempt to lock one key. The same request is later renewed and released.
#[derive(Debug)]
#[non_exhaustive]
pub struct Request {
    /// The lock's name: 1 to 1,024 bytes, without the store's prefix.
    pub key: String,
    /// Tells this request's lock from every other.
    pub owner: Owner,
    /// A shape that the strategy [supports](super::Backend::supports).
    pub shape: Shape,
    /// The lease to ask for.
    pub lease: Duration,
    /// The holder's details, to be stored with the lock.
    pub identity: Arc<Identity>,
    /// When the caller began.
    pub started: Instant,
    /// When waiting for a holder ends, or `None` for never.
    pub deadline: Option<Instant>,
    /// How long one operation on the store may take, retries included.
    pub timeout: Duration,
}

impl Request {
    /// False for a request that makes one attempt and takes no place in line.
    pub fn waits(&self) -> bool {
        self.deadline.is_none_or(|deadline| deadline > self.started)
    }

    /// The error for a lock that stayed held.
    pub fn busy(&self) -> LockError {
        LockError::Busy { key: self.key.clone() }
    }

    /// The error for a name whose holders gave another count of permits.
    pub fn permit_mismatch(&self, theirs: u32) -> LockError {
        let ours = if let Shape::Permits(count) = self.shape { count } else { 1 };
        LockError::PermitMismatch { key: self.key.clone(), ours, theirs }
    }

    /// This request as a holder, for a store that keeps requests whole.
    pub fn as_holder(&self, held_for: Duration, lease_left: Duration) -> Holder {
        Holder {
            owner: Some(self.owner),
            identity: Some(Identity::clone(&self.identity)),
            held_for: Some(held_for),
            lease_left: Some(lease_left),
        }
    }

    /// The later of the deadline and the time that one operation may take.
    pub(crate) fn last_moment(&self) -> Option<Instant> {
        self.deadline.map(|deadline| deadline.max(self.started + self.timeout))
    }

    /// When a call on several keys ends. One that is granted at the last moment leaves the rest time for an answer.
    pub(crate) fn cut_off(&self) -> Option<Instant> {
        self.last_moment().map(|at| at + SILENCE)
    }
}
