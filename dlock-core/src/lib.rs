//! Distributed locks for async Rust, on Redis, PostgreSQL, ZooKeeper or Tair.
//!
//! A [`Locker`] hands out [`Guard`]s. A guard's lease is renewed while it lives, it carries a
//! fencing token, it tells its holder when it can no longer be trusted, and dropping it releases.
//!
//! ```
//! # #[tokio::main(flavor = "current_thread")]
//! # async fn main() -> Result<(), dlock_core::LockError> {
//! use dlock_core::{LockError, Locker};
//!
//! let locker = Locker::connect("memory://").await?; // or "redis://127.0.0.1"
//! let guard = locker.lock("order:42").await?;
//! assert!(matches!(locker.try_lock("order:42").await, Err(LockError::Busy { .. })));
//! guard.release().await?;
//! # Ok(())
//! # }
//! ```
//!
//! # Features
//!
//! | Feature | Default | Gives |
//! |---|---|---|
//! | `redis` | yes | `redis://`, `redlock://`, `tair://` |
//! | `deadpool-redis` | yes | `Locker::from_pool` |
//! | `macros` | yes | `#[distributed_lock]` and `key!` |
//! | `axum` | yes | [`LockError`] as an axum response |
//! | `cluster`, `sentinel` | | `redis+cluster://`, `redis+sentinel://` |
//! | `postgres` | | `postgres://`, `Builder::from_pg_pool` |
//! | `sqlite`, and `postgres` too | | `records::sql`, for exactly-once transactions. Both need Rust 1.94 |
//! | `zookeeper` | | `zookeeper://` |
//! | `tls` | | `rediss://` and `?tls=true` |
//! | `http` | with `axum` | `Problem`, an error as an `http` response |
//! | `suite` | | the behaviour suite, for authors of a strategy |
//! | `testing` | | `TestStore`, which fails on command, and a default `Locker` for each test |

mod connect;
#[path = "backend/mod.rs"]
mod contract;
mod error;
#[cfg(feature = "http")]
mod http;
mod key;
mod lock;
#[cfg(test)]
mod properties;
pub mod records;
mod runtime;
mod stores;
#[cfg(feature = "suite")]
pub mod suite;
#[cfg(feature = "testing")]
pub mod testing;

/// What a strategy implements, and the parts that it is built from.
///
/// Core owns time: deadlines, retries, renewal, the loss signal and clean-up after cancellation.
/// A strategy owns the wire. It implements [`Backend`](backend::Backend), usually with
/// [`poll`](backend::poll) or [`contend`](backend::contend) as its way of waiting, and is used
/// through [`Locker::from_backend`].
pub mod backend {
    pub use crate::{contract::*, stores::memory::MemoryBackend};
}

#[cfg(feature = "macros")]
pub use dlock_macros::distributed_lock;

#[cfg(feature = "http")]
pub use self::http::{LockFailure, Problem};
#[cfg(feature = "macros")]
#[doc(hidden)]
pub use self::lock::macro_support;
#[cfg(feature = "postgres")]
pub use self::stores::postgres::POSTGRES_MIGRATION;
pub use self::{
    backend::{Holder, LockInfo, Page},
    connect::Builder,
    error::{LockError, Reason},
    key::KeyBuilder,
    lock::{Acquire, Guard, Held, List, Locker},
    runtime::{Detached, LockObserver, Observed},
};
