//! From a caller and a key to the id of a record. A change here is a change of format.

use super::Digest;

/// Hashes a list of parts. Each has its length in front, so different lists never give the same input.
#[derive(Clone)]
pub struct Hasher(blake3::Hasher);

impl Hasher {
    /// Digests made for different purposes never meet.
    #[inline]
    pub fn new(purpose: &str) -> Self {
        let mut hasher = Self(blake3::Hasher::new());
        hasher.part(purpose);
        hasher
    }

    /// Adds one part.
    pub fn part(&mut self, part: impl AsRef<[u8]>) -> &mut Self {
        let part = part.as_ref();
        self.0.update(&(part.len() as u64).to_be_bytes()).update(part);
        self
    }

    /// The digest of the parts so far.
    pub fn finish(&self) -> Digest {
        self.0.finalize().into()
    }
}

impl std::fmt::Debug for Hasher {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Hasher").finish_non_exhaustive()
    }
}

/// What a key stands for. Kinds are kept apart, or a caller named like a webhook's scope could take
/// an event's key first.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum KeyKind {
    /// A client's idempotency key.
    Request,
    /// The id of an event that a webhook delivers.
    Webhook,
    /// The id of a message or a job, outside HTTP.
    Job,
}

/// The digest of the values that say who a caller is. They may be secret, and are never stored.
pub fn scope_digest(values: impl IntoIterator<Item: AsRef<str>>) -> Digest {
    let mut hasher = Hasher::new("scope");
    for value in values {
        hasher.part(value.as_ref());
    }
    hasher.finish()
}

/// The id of the record for one caller's key.
///
/// ```
/// use dlock_core::records::{KeyKind, record_id, scope_digest};
///
/// let of = |user| record_id(KeyKind::Request, scope_digest([user]), "key-1");
/// assert_ne!(of("alice"), of("bob"));
/// ```
pub fn record_id(kind: KeyKind, scope: Digest, key: &str) -> Digest {
    let purpose = match kind {
        KeyKind::Request => "record",
        KeyKind::Webhook => "webhook",
        KeyKind::Job => "job",
    };
    Hasher::new(purpose).part(scope).part(key).finish()
}
