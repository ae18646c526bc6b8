//! What a store of idempotency records implements.

use std::time::Duration;

use bytes::Bytes;

use super::{Answer, Owner};
use crate::LockError;

/// A 256-bit cryptographic digest.
pub type Digest = [u8; 32];

/// What is known of one idempotency key.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Record {
    /// The digest of the request that first used the key.
    pub fingerprint: Digest,
    /// How far that request got.
    pub state: RecordState,
}

/// How far the first request with a key got.
#[derive(Clone, PartialEq, Eq)]
pub enum RecordState {
    /// Its runner is alive.
    Running,
    /// Its runner, who had this id, crashed or went silent.
    Unknown(Owner),
    /// It ended with this encoded reply.
    Done(Bytes),
}

/// A reply may hold secrets.
impl std::fmt::Debug for RecordState {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(match self {
            Self::Running => "Running",
            Self::Unknown(_) => "Unknown",
            Self::Done(_) => "Done",
        })
    }
}

/// One attempt to be the only runner of a key.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct ClaimRequest {
    /// The digest of the scope and the key.
    pub key: Digest,
    /// The digest of the request.
    pub fingerprint: Digest,
    /// Tells this attempt from every other.
    pub owner: Owner,
    /// How long the claim counts as running without a renewal.
    pub lease: Duration,
    /// How long the record is kept after its last change.
    pub retention: Duration,
    /// Whether to replace a claim with the same fingerprint whose outcome is unknown.
    pub take_over: bool,
}

/// How a claim ends.
#[derive(Clone, PartialEq, Eq)]
pub enum Ending {
    /// Store this reply.
    Done(Bytes),
    /// Nothing happened, so forget the key.
    Free,
    /// The runner stopped part-way.
    Unknown,
}

impl std::fmt::Debug for Ending {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(match self {
            Self::Done(_) => "Done",
            Self::Free => "Free",
            Self::Unknown => "Unknown",
        })
    }
}

/// Where idempotency records live. Each call is atomic, and harmless when it runs twice.
pub trait RecordStore: Send + Sync + 'static {
    /// Fails if a claim could not even be sent now, which spares it the clean-up after an unknown outcome.
    fn reach(&self, _key: &Digest) -> Result<(), LockError> {
        Ok(())
    }

    /// Records the claim and answers `None`, or answers the record that is in its way.
    fn claim<'a>(&'a self, claim: &'a ClaimRequest) -> Answer<'a, Option<Record>>;

    /// Marks the claim as running for another lease, even if it had lapsed. False if it is not its owner's.
    fn renew<'a>(&'a self, claim: &'a ClaimRequest) -> Answer<'a, bool>;

    /// Ends the claim. False if the record is someone else's, or done with another reply.
    ///
    /// A reply for a key that has no record is stored, since its effect has happened.
    fn end<'a>(&'a self, claim: &'a ClaimRequest, ending: &'a Ending) -> Answer<'a, bool>;

    /// The key's record, if it has one.
    fn get<'a>(&'a self, key: &'a Digest) -> Answer<'a, Option<Record>>;
}
