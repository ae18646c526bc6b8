use std::{
    sync::{Arc, atomic::AtomicBool},
    time::Duration,
};

use tokio::time::Instant;

use super::{Holder, Identity, Owner, SILENCE, Settings};
use crate::LockError;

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
    pub(crate) marks: Marks,
}

/// What the wait loop tells the rest of core about a request.
#[derive(Debug, Default)]
pub(crate) struct Marks {
    /// Set while it waits in the process, and so has nothing in the store to release.
    pub(crate) is_held_back: AtomicBool,
    /// Set once it has found the key held, and so may have a place in a line.
    pub(crate) has_waited: AtomicBool,
    /// Set while `contend` keeps it to its deadline, which spares core a timer of its own.
    pub(crate) is_timed: AtomicBool,
    /// Whether it asks for all of a key's callers by turns. A crowd must not send it to the back each time.
    pub(crate) is_proxy: bool,
}

impl Request {
    /// A request that begins now, with the default settings, for a store's own tests.
    pub fn new(key: impl Into<String>, shape: Shape) -> Self {
        let (Settings { lease, wait, timeout, .. }, started) = (Settings::default(), Instant::now());
        let (owner, identity) = (Owner::random(), Arc::new(Identity::of_this_process()));
        Self {
            key: key.into(),
            owner,
            shape,
            lease,
            identity,
            started,
            deadline: Some(started + wait),
            timeout,
            marks: Default::default(),
        }
    }

    /// The same request, asked by a proxy with another deadline.
    pub(crate) fn until(&self, deadline: Option<Instant>) -> Self {
        let (key, identity) = (self.key.clone(), self.identity.clone());
        Self { key, identity, deadline, marks: Marks { is_proxy: true, ..Marks::default() }, ..*self }
    }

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
    pub fn last_moment(&self) -> Option<Instant> {
        self.deadline.map(|deadline| deadline.max(self.started + self.timeout))
    }

    /// When a first attempt that begins at `began` must have had its answer. In a call on several keys,
    /// one that is granted at the last moment leaves the rest a little time.
    pub(crate) fn first_answer_by(&self, began: Instant) -> Instant {
        // A proxy asks for callers that came after the one whose deadline it has, and that may be long past.
        let last = self.last_moment().map(|at| if self.marks.is_proxy { at.max(began) } else { at });
        last.map_or(began + self.timeout, |at| (at + SILENCE).min(began + self.timeout))
    }
}
