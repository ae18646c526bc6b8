//! `IdempotencyLayer`: a key runs once, and its retries get the stored reply.

mod admission;
mod header;
mod layer;
mod recording;
mod replay;
mod service;
mod settle;
#[cfg(any(feature = "postgres", feature = "sqlite"))]
pub(crate) mod transactional;
mod turned_away;

pub use layer::IdempotencyLayer;
pub use service::IdempotencyService;
pub use settle::Outcome;
