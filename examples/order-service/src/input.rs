//! Values from a request, checked before a handler sees them.

use std::fmt;

use axum::{
    Json,
    extract::{FromRequest, FromRequestParts, Request},
    http::request::Parts,
    response::{IntoResponse, Response},
};
use serde::{Deserialize, de::DeserializeOwned};
use tokio::time::timeout;

use crate::{App, db::Db, error::AppError};

pub(crate) const USER_HEADER: &str = "x-user-id";
const MAX_SKU_BYTES: usize = 200;
const MAX_QUANTITY: u32 = 1_000_000;

/// A stand-in for authentication: callers are whoever they say they are.
pub(crate) struct User(pub(crate) String);

impl<S: Sync> FromRequestParts<S> for User {
    type Rejection = AppError;

    async fn from_request_parts(head: &mut Parts, _: &S) -> Result<Self, AppError> {
        let name = head.headers.get(USER_HEADER).and_then(|name| str::from_utf8(name.as_bytes()).ok());
        name.filter(|name| !name.is_empty()).map(|name| Self(name.into())).ok_or(AppError::NoUser)
    }
}

/// `Json` with a deadline, so that a stalled client cannot hold up a shutdown.
pub(crate) struct TimelyJson<T>(pub(crate) T);

impl<T: DeserializeOwned, DB: Db> FromRequest<App<DB>> for TimelyJson<T> {
    type Rejection = Response;

    async fn from_request(request: Request, app: &App<DB>) -> Result<Self, Response> {
        match timeout(app.body_timeout, Json::from_request(request, app)).await {
            Ok(Ok(Json(value))) => Ok(Self(value)),
            Ok(Err(rejection)) => Err(rejection.into_response()),
            Err(_) => Err(AppError::BodyTimeout.into_response()),
        }
    }
}

#[derive(Deserialize)]
pub(crate) struct NewOrder {
    pub(crate) sku: Sku,
    pub(crate) quantity: AtLeast<1>,
}

/// Trimmed here, so that the lock and the database agree on what one sku is.
#[derive(Clone, Deserialize)]
#[serde(try_from = "String")]
pub(crate) struct Sku(pub(crate) String);

impl TryFrom<String> for Sku {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        let sku = text.trim();
        if !(1..=MAX_SKU_BYTES).contains(&sku.len()) || sku.contains(char::is_control) {
            return Err(format!("a sku is 1 to {MAX_SKU_BYTES} bytes of printable text"));
        }
        Ok(Self(sku.into()))
    }
}

impl fmt::Display for Sku {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

#[derive(Clone, Copy, Deserialize)]
#[serde(try_from = "serde_json::Value")]
pub(crate) struct AtLeast<const LEAST: u32>(pub(crate) i64);

impl<const LEAST: u32> TryFrom<serde_json::Value> for AtLeast<LEAST> {
    type Error = String;

    fn try_from(value: serde_json::Value) -> Result<Self, String> {
        // Some languages write every number as `2.0`.
        let range = f64::from(LEAST)..=f64::from(MAX_QUANTITY);
        match value.as_f64() {
            Some(quantity) if quantity.fract() == 0.0 && range.contains(&quantity) => {
                Ok(Self(quantity as i64))
            }
            _ => Err(format!("write a whole number from {LEAST} to {MAX_QUANTITY}, without quotes")),
        }
    }
}
