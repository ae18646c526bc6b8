//! What everything that keeps tables in SQL shares: making them, and telling failures apart.
//!
//! An [`sqlx::Error`] converts into the [`LockError`](crate::LockError) of its cause:
//!
//! | Cause | Error |
//! |---|---|
//! | The database is down, read-only, full or out of connections; a deadlock; a serialisation failure | `Unavailable` |
//! | A wrong URL, password or certificate; a missing database, table or right | `Config` |
//! | Anything else | `Store` |

mod errors;
mod tables;

#[cfg(feature = "postgres")]
pub use tables::Schema;
pub use tables::Tables;
