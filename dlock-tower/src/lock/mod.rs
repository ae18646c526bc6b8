//! `LockLayer`: a lock around a request, named by a key or by the request itself.

mod layer;
mod request_lock;
mod service;

pub use layer::{Duplicates, Keyed, LockLayer};
pub use service::LockService;
