//! `LockLayer`: a lock around a request, named by a key or by the request itself.

mod holding;
mod layer;
mod service;

pub use layer::{Duplicates, Keyed, LockLayer};
pub use service::LockService;
