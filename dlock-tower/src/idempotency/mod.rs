//! `IdempotencyLayer`: a key runs once, and its retries get the stored reply.

mod header;
mod layer;
mod recording;
mod reply;
mod service;
mod settle;

use dlock_core::records::Digest;
pub use layer::IdempotencyLayer;
pub use service::IdempotencyService;
pub use settle::Outcome;

use crate::digest::Hasher;

fn record_key(scope: Digest, key: &str) -> Digest {
    Hasher::new("record").part(scope).part(key).finish()
}
