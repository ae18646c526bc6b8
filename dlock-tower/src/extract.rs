//! What the layers and a handler tell each other, through extensions.

use std::{convert::Infallible, fmt, ops::Deref};

use axum::{
    extract::{FromRequestParts, OptionalFromRequestParts},
    response::{IntoResponseParts, ResponseParts},
};
use dlock_core::{Held, LockError, records::Digest};
use http::request::Parts;

use crate::reject;

/// The lock of the nearest [`LockLayer`](crate::LockLayer): an axum extractor, and a request extension.
///
/// ```
/// async fn reserve(lock: dlock_tower::HeldLock) -> String {
///     format!("{} has the fencing token {}", lock.key(), lock.token())
/// }
/// ```
#[derive(Debug, Clone)]
pub struct HeldLock(pub Held);

impl Deref for HeldLock {
    type Target = Held;

    fn deref(&self) -> &Held {
        &self.0
    }
}

/// The key under which an [`IdempotencyLayer`](crate::IdempotencyLayer) runs this request: an axum
/// extractor, and a request extension. Extract an `Option` of it where the key is optional.
///
/// ```
/// # async fn charge(_: &str) {}
/// async fn pay(key: dlock_tower::IdempotencyKey) {
///     charge(&key.scoped()).await;
/// }
/// ```
#[derive(Debug, Clone)]
pub struct IdempotencyKey {
    pub(crate) text: String,
    pub(crate) record: Digest,
}

impl IdempotencyKey {
    /// The key as the caller chose it, without quotes. Another caller may choose the same.
    pub fn as_str(&self) -> &str {
        &self.text
    }

    /// 64 hex digits that stand for this caller's key alone. This is the one to give a payment provider.
    pub fn scoped(&self) -> String {
        hex::encode(self.record)
    }
}

impl fmt::Display for IdempotencyKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.text)
    }
}

macro_rules! extractor {
    ($type:ty, $missing:literal) => {
        impl<S: Sync> FromRequestParts<S> for $type {
            type Rejection = LockError;

            async fn from_request_parts(head: &mut Parts, _: &S) -> Result<Self, LockError> {
                head.extensions.get().cloned().ok_or_else(|| reject::logged(LockError::config($missing)))
            }
        }

        impl<S: Sync> OptionalFromRequestParts<S> for $type {
            type Rejection = Infallible;

            async fn from_request_parts(head: &mut Parts, _: &S) -> Result<Option<Self>, Infallible> {
                Ok(head.extensions.get().cloned())
            }
        }
    };
}

extractor!(HeldLock, "the handler extracts `HeldLock`, but no `LockLayer` locked this request");
extractor!(IdempotencyKey, "the handler extracts `IdempotencyKey`, but no `IdempotencyLayer` found a key");

/// A response extension that says the request had no effect, so that the same request may run again.
///
/// The reply is not stored, and no duplicates window follows it.
///
/// ```
/// use axum::{http::StatusCode, response::IntoResponse};
///
/// async fn pay() -> impl IntoResponse {
///     (StatusCode::SERVICE_UNAVAILABLE, dlock_tower::NothingHappened, "the bank is closed")
/// }
/// ```
#[derive(Debug, Clone, Copy)]
pub struct NothingHappened;

impl IntoResponseParts for NothingHappened {
    type Error = Infallible;

    fn into_response_parts(self, mut parts: ResponseParts) -> Result<ResponseParts, Infallible> {
        parts.extensions_mut().insert(self);
        Ok(parts)
    }
}
