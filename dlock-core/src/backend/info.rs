//! What a store tells an operator about its locks.

use std::time::Duration;

use super::{Identity, Owner, Shape};

/// The state of one lock.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct LockInfo {
    /// The lock's name.
    pub key: String,
    /// How it is held.
    pub shape: Shape,
    /// Empty between one holder and the next.
    pub holders: Vec<Holder>,
    /// How many wait in line, or `None` for a strategy without a line.
    pub waiters: Option<usize>,
}

impl LockInfo {
    /// A lock with these fields.
    pub fn new(key: impl Into<String>, shape: Shape, holders: Vec<Holder>, waiters: Option<usize>) -> Self {
        Self { key: key.into(), shape, holders, waiters }
    }
}

/// One holder of a lock. What the store does not know is `None`, as for another library's lock.
#[derive(Debug, Clone, PartialEq, Eq, Default)]
#[non_exhaustive]
pub struct Holder {
    /// Tells this hold from every other.
    pub owner: Option<Owner>,
    /// The holder's host, process and label.
    pub identity: Option<Identity>,
    /// The time since the grant.
    pub held_for: Option<Duration>,
    /// When the lock would run out without another renewal.
    pub lease_left: Option<Duration>,
}

/// One page of [`Locker::list`](crate::Locker::list).
#[derive(Debug, Clone, PartialEq, Eq, Default)]
#[non_exhaustive]
pub struct Page {
    /// The locks. A page can be short or empty though more follow.
    pub locks: Vec<LockInfo>,
    /// The cursor for [`List::after`](crate::List::after), or `None` on the last page.
    pub next: Option<String>,
}

impl Page {
    /// A page with these fields.
    pub fn new(locks: Vec<LockInfo>, next: Option<String>) -> Self {
        Self { locks, next }
    }
}

/// Whether a server could lose a write that it has answered. What it does not tell is `None`.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct ServerInfo {
    /// Its address, or other words for it.
    pub name: String,
    /// Whether each write is on disk before it is answered.
    pub is_durable: Option<bool>,
    /// Whether it has a replica that writes can wait for.
    pub is_replicated: Option<bool>,
}

impl ServerInfo {
    /// A server with these fields.
    pub fn new(name: impl Into<String>, is_durable: Option<bool>, is_replicated: Option<bool>) -> Self {
        Self { name: name.into(), is_durable, is_replicated }
    }
}
