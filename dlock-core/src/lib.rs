//! Distributed locks for async Rust, on Redis, ZooKeeper or Tair.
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
//! | `macros` | yes | `#[distributed_lock]` and `key!` |
//! | `axum` | yes | [`LockError`] as an axum response |
//! | `cluster`, `sentinel` | | `redis+cluster://`, `redis+sentinel://` |
//! | `zookeeper` | | `zookeeper://` |
//! | `tls` | | `rediss://` and `?tls=true` |
//! | `http` | with `axum` | `Problem`, an error as an `http` response |
//! | `suite` | | the behaviour suite, for authors of a strategy |

mod acquire;
pub mod backend;
mod builder;
mod cleanup;
mod detach;
mod error;
mod guard;
mod hold;
mod inspect;
mod key;
mod locked;
mod locker;
#[cfg(feature = "macros")]
#[doc(hidden)]
pub mod macro_support;
mod nesting;
#[cfg(feature = "http")]
mod problem;
#[cfg(test)]
mod properties;
pub mod records;
mod renewal;
mod retry;
mod stores;
#[cfg(feature = "suite")]
pub mod suite;
mod telemetry;
mod url;

pub use acquire::Acquire;
pub use builder::Builder;
pub use detach::Detached;
#[cfg(feature = "macros")]
pub use dlock_macros::{distributed_lock, key};
pub use error::LockError;
pub use guard::{Guard, Held};
pub use inspect::{Holder, List, LockInfo, Page};
pub use key::KeyBuilder;
pub use locker::Locker;
#[cfg(feature = "http")]
pub use problem::{LockFailure, Problem};
