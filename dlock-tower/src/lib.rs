//! Tower layers that stop a request from running twice, or beside its rival, across processes.
//!
//! | Layer | Stops | Needs from the client |
//! |---|---|---|
//! | [`LockLayer::new`] | two requests working on one thing at once | nothing |
//! | [`LockLayer::duplicates`] | a double click | nothing |
//! | [`IdempotencyLayer`] | a retry, which gets the first answer | an `Idempotency-Key` header |
//! | `IdempotencyLayer::transactional` | a retry, even after a crash, since its record commits with its writes | the same |
//!
//! The last needs the feature `postgres` or `sqlite`, as does `TransactionLayer`, which fences a route that has no key.
//!
//! ```
//! # fn main() -> Result<(), dlock_core::LockError> {
//! use axum::{Router, routing::post};
//! use dlock_tower::{IdempotencyLayer, Key, LockLayer, Scope};
//!
//! # async fn handler() {}
//! let locker = dlock_core::Locker::memory();
//! // A trusted gateway must set this header, or a client could pose as another.
//! let user = Scope::header("x-user-id");
//! let stock = Key::fixed("stock").and(Key::path("sku"));
//! let app: Router = Router::new()
//!     .route("/stock/{sku}", post(handler).route_layer(LockLayer::new(&locker, stock)))
//!     .route("/checkout", post(handler).route_layer(LockLayer::duplicates(&locker, user.clone())))
//!     .route("/orders", post(handler).route_layer(IdempotencyLayer::new(&locker, user)?));
//! # Ok(())
//! # }
//! ```
//!
//! The layers take requests and responses with any body of `Bytes`, so they work with any tower
//! server. They hand on a [`Body`], and keep the inner service's error type.

mod buffered;
mod canonical;
mod digest;
mod effect;
mod extract;
mod grpc;
mod idempotency;
mod incoming;
mod inner;
mod key;
mod lock;
mod media_type;
mod options;
mod reject;
mod relay;
mod retry;
mod service;

#[doc(no_inline)]
pub use axum::body::Body;
#[doc(no_inline)]
pub use dlock_core::Problem;
#[cfg(any(feature = "postgres", feature = "sqlite"))]
#[doc(no_inline)]
pub use dlock_core::records::sql::Tx;
pub use extract::{HeldLock, IdempotencyKey, NothingHappened};
#[cfg(any(feature = "postgres", feature = "sqlite"))]
pub use idempotency::transactional::{ExactlyOnceLayer, KeepReply, TransactionLayer, TransactionService};
pub use idempotency::{IdempotencyLayer, IdempotencyService, Outcome};
pub use key::{Key, Scope};
pub use lock::{Duplicates, Keyed, LockLayer, LockService};
