use std::time::Duration;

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
}

impl Problem {
    /// Renders the problem.
    pub fn to_response<B: From<String>>(&self) -> Response<B> {
        let body = serde_json::json!({
            "type": format!("urn:dlock:problem:{}", self.code),
            "title": self.title,
            "status": self.status.as_u16(),
            "detail": self.detail,
        });
        let mut response = Response::new(B::from(body.to_string()));
        *response.status_mut() = self.status;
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
        if status.is_server_error() {
            tracing::warn!(%error, "request refused");
        }
        Self { status, code: error.code(), title, detail: detail.to_owned(), retry_after }
    }
}

#[cfg(feature = "axum")]
impl axum_core::response::IntoResponse for Problem {
    fn into_response(self) -> axum_core::response::Response {
        self.to_response()
    }
}

#[cfg(feature = "axum")]
impl axum_core::response::IntoResponse for LockError {
    fn into_response(self) -> axum_core::response::Response {
        Problem::from(&self).to_response()
    }
}
