//! What a store tells an operator about its idempotency records.

use std::{fmt, str::FromStr, sync::Arc, time::SystemTime};

use super::{Digest, Identity};
use crate::LockError;

/// Where a record came from, for a person who must settle it. It has nothing of the caller's scope.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct Origin {
    /// The key as the caller chose it, cut to 1,024 bytes.
    pub key: String,
    /// What was asked for, such as `POST /orders/{id}/pay`, cut to 256 bytes.
    pub route: String,
    /// When the run began, by the runner's clock. Stores keep whole milliseconds.
    pub started: SystemTime,
    /// The process that ran it.
    pub runner: Arc<Identity>,
}

impl Origin {
    /// An origin with these fields.
    pub fn new(
        key: impl Into<String>,
        route: impl Into<String>,
        started: SystemTime,
        runner: Arc<Identity>,
    ) -> Self {
        Self { key: cut(key.into(), 1024), route: cut(route.into(), 256), started, runner }
    }
}

fn cut(mut text: String, bytes: usize) -> String {
    text.truncate((0..=bytes.min(text.len())).rfind(|&end| text.is_char_boundary(end)).unwrap_or(0));
    text
}

/// A record's state, without its details.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum Progress {
    /// Its runner is alive.
    Running,
    /// Its runner stopped part-way or went silent.
    Unknown,
    /// It has a reply.
    Done,
}

/// The id of a record. It displays as the 64 hex digits that logs show, and parses from them.
#[derive(Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct RecordId(pub Digest);

impl FromStr for RecordId {
    type Err = LockError;

    fn from_str(text: &str) -> Result<Self, LockError> {
        let digest = hex::FromHex::from_hex(text.trim().trim_matches(['"', '\'']));
        digest.map(Self).map_err(|_| LockError::InvalidKey("a record's id is 64 hex digits".into()))
    }
}

impl fmt::Display for RecordId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&hex::encode(self.0))
    }
}

impl fmt::Debug for RecordId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

/// One record in a listing.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct RecordInfo {
    /// What settles it.
    pub id: RecordId,
    /// How far its request got.
    pub progress: Progress,
    /// `None` for a record of format version 1.
    pub origin: Option<Origin>,
}

impl RecordInfo {
    /// An entry with these fields.
    pub fn new(id: RecordId, progress: Progress, origin: Option<Origin>) -> Self {
        Self { id, progress, origin }
    }
}

/// One page of records.
#[derive(Debug, Clone, PartialEq, Eq, Default)]
#[non_exhaustive]
pub struct RecordPage {
    /// The records. A page can be short or empty though more follow.
    pub records: Vec<RecordInfo>,
    /// The cursor for the next page, or `None` on the last.
    pub next: Option<String>,
}

impl RecordPage {
    /// A page with these fields.
    pub fn new(records: Vec<RecordInfo>, next: Option<String>) -> Self {
        Self { records, next }
    }
}
