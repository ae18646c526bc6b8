use std::{error::Error, iter::successors, time::Duration};

use http::{HeaderValue, Response, StatusCode, header};

use crate::LockError;

/// An `application/problem+json` reply (RFC 9457) whose type is `urn:dlock:problem:<code>`.
///
/// ```
/// use dlock_core::{LockError, Problem};
///
/// let problem = Problem::from(&LockError::Busy { key: "order:42".into() });
/// let response: http::Response<String> = problem.to_response();
/// assert_eq!(response.status(), 409);
/// assert!(response.body().contains("urn:dlock:problem:busy"));
/// ```
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct Problem {
    /// The HTTP status.
    pub status: StatusCode,
    /// The stable last part of the problem's type.
    pub code: &'static str,
    /// A summary that is the same for every problem of this type.
    pub title: &'static str,
    /// What went wrong this time. It is shown to the client.
    pub detail: String,
    /// Sent as `Retry-After`, rounded up to whole seconds.
    pub retry_after: Option<Duration>,
    lock_failure: Option<LockFailure>,
}

/// A response extension that says that the reply stands for a [`LockError`].
///
/// A [`Problem`] that was made from a `LockError` adds it. The layers read it, and need it only for a
/// lock that was asked for in a spawned task, where their [`LockObserver`](crate::LockObserver) cannot see.
///
/// ```
/// use dlock_core::{LockError, LockFailure, Problem};
///
/// let response: http::Response<String> = Problem::from(&LockError::Lost { key: "a".into() }).to_response();
/// assert_eq!(response.extensions().get(), Some(&LockFailure::Lost));
/// ```
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum LockFailure {
    /// A lock was not granted. What came before the attempt may have had an effect.
    Refused,
    /// The work under a lock was stopped part-way.
    Lost,
}

impl Problem {
    /// A problem with no `Retry-After`.
    pub fn new(
        status: StatusCode,
        code: &'static str,
        title: &'static str,
        detail: impl Into<String>,
    ) -> Self {
        Self { status, code, title, detail: detail.into(), retry_after: None, lock_failure: None }
    }

    /// The problem for the [`LockError`] that is, or is behind, `error`. With it, an error type that wraps
    /// any error keeps a lock's 409 or 503.
    ///
    /// ```
    /// use dlock_core::{LockError, Problem};
    ///
    /// let error: Box<dyn std::error::Error> = LockError::Busy { key: "order:42".into() }.into();
    /// assert_eq!(Problem::find(&*error).unwrap().status, 409);
    /// ```
    pub fn find(error: &(dyn Error + 'static)) -> Option<Self> {
        successors(Some(error), |&error| error.source())
            .find_map(|error| error.downcast_ref::<LockError>())
            .map(Self::from)
    }

    /// Asks the client to try again after `delay`.
    #[must_use]
    pub fn with_retry_after(self, delay: Duration) -> Self {
        Self { retry_after: Some(delay), ..self }
    }

    /// What became of the lock, if this was made from a [`LockError`].
    pub fn lock_failure(&self) -> Option<LockFailure> {
        self.lock_failure
    }

    /// Renders the problem, with its [`LockFailure`] as an extension.
    pub fn to_response<B: From<String>>(&self) -> Response<B> {
        let body = serde_json::json!({
            "type": format!("urn:dlock:problem:{}", self.code),
            "title": self.title,
            "status": self.status.as_u16(),
            "detail": self.detail,
        });
        let mut response = Response::new(B::from(body.to_string()));
        *response.status_mut() = self.status;
        if let Some(failure) = self.lock_failure() {
            response.extensions_mut().insert(failure);
        }
        let headers = response.headers_mut();
        headers.insert(header::CONTENT_TYPE, HeaderValue::from_static("application/problem+json"));
        if let Some(delay) = self.retry_after {
            headers.insert(header::RETRY_AFTER, (delay.as_secs_f64().ceil().max(1.0) as u64).into());
        }
        response
    }
}

/// Lock names and the store's address are the server's business, so they stay out of the reply.
impl From<&LockError> for Problem {
    fn from(error: &LockError) -> Self {
        use StatusCode as Status;
        const SOON: Option<Duration> = Some(Duration::from_secs(1));
        let (status, title, detail, retry_after) = match error {
            LockError::Busy { .. } => {
                (Status::CONFLICT, "Resource busy", "Another request is working on this resource.", SOON)
            }
            LockError::Unavailable { retry_after, .. } => (
                Status::SERVICE_UNAVAILABLE,
                "Lock store unavailable",
                "The request was not run, because it could not be locked.",
                retry_after.or(SOON),
            ),
            LockError::Overloaded(_) => (
                Status::SERVICE_UNAVAILABLE,
                "Overloaded",
                "The request was not run, because the server is at a limit.",
                SOON,
            ),
            LockError::Lost { .. } => (
                Status::INTERNAL_SERVER_ERROR,
                "Lock lost",
                "The request was stopped part-way, and may have had an effect.",
                None,
            ),
            LockError::InvalidKey(reason) => (Status::BAD_REQUEST, "Invalid lock key", reason.as_str(), None),
            _ => (Status::INTERNAL_SERVER_ERROR, "Lock error", "The server's log has the cause.", None),
        };
        let is_lost = matches!(error, LockError::Lost { .. });
        let lock_failure = Some(if is_lost { LockFailure::Lost } else { LockFailure::Refused });
        Self { status, code: error.code(), title, detail: detail.to_owned(), retry_after, lock_failure }
    }
}

impl From<LockError> for StatusCode {
    fn from(error: LockError) -> Self {
        Problem::from(&error).status
    }
}

/// The status and the detail of its [`Problem`].
impl From<LockError> for (StatusCode, String) {
    fn from(error: LockError) -> Self {
        let Problem { status, detail, .. } = Problem::from(&error);
        (status, detail)
    }
}

#[cfg(feature = "axum")]
impl axum_core::response::IntoResponse for Problem {
    fn into_response(self) -> axum_core::response::Response {
        self.to_response()
    }
}

/// The error goes along as an extension, for a layer to log.
#[cfg(feature = "axum")]
impl axum_core::response::IntoResponse for LockError {
    fn into_response(self) -> axum_core::response::Response {
        let mut response = Problem::from(&self).to_response();
        response.extensions_mut().insert(self);
        response
    }
}
