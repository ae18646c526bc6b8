//! `IdempotencyLayer`: a key runs once, and its retries get the stored reply.

mod header;
mod layer;
mod recording;
mod service;
mod settle;

pub use layer::IdempotencyLayer;
pub use service::IdempotencyService;
pub use settle::Outcome;
