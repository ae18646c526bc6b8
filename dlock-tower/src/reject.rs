//! Every refusal of the layers' own. No detail repeats what the client sent.

use std::time::Duration;

use axum::response::Response;
use dlock_core::{LockError, Problem};
use http::{HeaderValue, StatusCode};

use crate::{NothingHappened, grpc, options::Options, retry};

impl Options {
    /// The reply to a request that was not run. A layer further out must not remember it.
    pub(crate) fn refuse(&self, problem: Problem, grpc: Option<HeaderValue>) -> Response {
        let mut response = self.render(problem, grpc);
        response.extensions_mut().insert(NothingHappened);
        response
    }

    pub(crate) fn render(&self, problem: Problem, grpc: Option<HeaderValue>) -> Response {
        metrics::counter!("dlock_rejections_total", "code" => problem.code).increment(1);
        let (failure, is_final) = (problem.lock_failure(), is_final(&problem));
        let mut response = match (&self.on_reject, grpc) {
            (Some(render), _) => render(problem),
            (None, Some(content_type)) => grpc::rejection(&problem, content_type),
            (None, None) => problem.to_response(),
        };
        if let Some(failure) = failure {
            response.extensions_mut().insert(failure);
        }
        if is_final {
            retry::mark_final(response.headers_mut());
        }
        response
    }
}

/// The rest say when to retry, or leave it to the client: a body that broke off, or a fault of the server's.
fn is_final(problem: &Problem) -> bool {
    let is_bad_request = matches!(
        problem.code,
        "missing-key" | "invalid-key" | "missing-scope" | "invalid-scope" | "body-too-large" | "key-reused"
    );
    is_bad_request || matches!(problem.code, "duplicate" | "not-replayable" | "outcome-unknown")
}

/// For an error that begins in a layer. Its reply leaves out the cause, and core logs only its own.
pub(crate) fn logged(error: LockError) -> LockError {
    tracing::warn!(%error, "request refused");
    error
}

pub(crate) fn lock_error(error: LockError) -> Problem {
    Problem::from(&error)
}

pub(crate) fn missing_key(detail: String) -> Problem {
    Problem::new(StatusCode::BAD_REQUEST, "missing-key", "Missing key", detail)
}

pub(crate) fn invalid_key(detail: String) -> Problem {
    lock_error(LockError::InvalidKey(detail))
}

pub(crate) fn missing_scope(detail: String) -> Problem {
    Problem::new(StatusCode::BAD_REQUEST, "missing-scope", "Unknown caller", detail)
}

pub(crate) fn invalid_scope(detail: String) -> Problem {
    Problem::new(StatusCode::BAD_REQUEST, "invalid-scope", "Invalid caller", detail)
}

pub(crate) fn body_too_large(limit: usize) -> Problem {
    let detail = format!("The body is longer than {limit} bytes.");
    Problem::new(StatusCode::PAYLOAD_TOO_LARGE, "body-too-large", "Body too large", detail)
}

pub(crate) fn body_timeout(timeout: Duration) -> Problem {
    let detail = format!("The body did not arrive within {timeout:?}.");
    Problem::new(StatusCode::REQUEST_TIMEOUT, "body-timeout", "Body too slow", detail)
}

pub(crate) fn body_unreadable() -> Problem {
    let detail = "The body broke off, or was not well framed.";
    Problem::new(StatusCode::BAD_REQUEST, "body-unreadable", "Unreadable body", detail)
}

pub(crate) fn duplicate() -> Problem {
    let detail = "The same request is running, or has just run.";
    Problem::new(StatusCode::CONFLICT, "duplicate", "Duplicate request", detail)
}

pub(crate) fn in_progress() -> Problem {
    let detail = "The first request with this key is still running. Retry to get its reply.";
    let problem = Problem::new(StatusCode::CONFLICT, "in-progress", "Request in progress", detail);
    problem.with_retry_after(Duration::from_secs(1))
}

pub(crate) fn key_reused() -> Problem {
    let detail = "This key was first used with another method, URI or body.";
    Problem::new(StatusCode::UNPROCESSABLE_ENTITY, "key-reused", "Idempotency key reused", detail)
}

pub(crate) fn not_replayable(status: StatusCode) -> Problem {
    let detail = format!(
        "The first request with this key was answered with status {}, but its reply was too long to keep.",
        status.as_u16()
    );
    Problem::new(StatusCode::GONE, "not-replayable", "Done, not replayable", detail)
}

pub(crate) fn outcome_unknown() -> Problem {
    let detail = "The first request with this key stopped part-way, and may have had an effect.";
    Problem::new(StatusCode::INTERNAL_SERVER_ERROR, "outcome-unknown", "Outcome unknown", detail)
}
