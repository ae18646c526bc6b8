use axum::{
    http::StatusCode,
    response::{IntoResponse, Response},
};
use dlock_core::{LockError, Problem};

#[derive(Debug, thiserror::Error)]
pub(crate) enum AppError {
    #[error("Say who you are in one X-User-Id header.")]
    NoUser,
    #[error("The body did not arrive in time.")]
    BodyTimeout,
    #[error("No stock has been set for this sku.")]
    UnknownSku,
    #[error("There are {left} left.")]
    SoldOut { left: i64 },
    #[error("A later holder of the lock has taken over, so nothing was changed.")]
    StaleToken,
    #[error("The purchase failed after it had taken the stock, as X-Demo asked.")]
    FailedOnRequest,
    // `From<LockError>` is all that `#[distributed_lock]` asks of an error type.
    #[error(transparent)]
    Lock(#[from] LockError),
    #[error("The database failed. The server's log has the cause.")]
    Db(LockError),
}

impl From<sqlx::Error> for AppError {
    fn from(error: sqlx::Error) -> Self {
        match error.into() {
            LockError::Lost { .. } => Self::StaleToken,
            cause => Self::Db(cause),
        }
    }
}

impl IntoResponse for AppError {
    fn into_response(self) -> Response {
        let (status, code, title) = match &self {
            Self::NoUser => (StatusCode::BAD_REQUEST, "no-user", "No user"),
            Self::BodyTimeout => (StatusCode::REQUEST_TIMEOUT, "body-timeout", "Body too slow"),
            Self::UnknownSku => (StatusCode::NOT_FOUND, "unknown-sku", "Unknown sku"),
            Self::SoldOut { .. } => (StatusCode::UNPROCESSABLE_ENTITY, "sold-out", "Sold out"),
            Self::StaleToken => (StatusCode::CONFLICT, "stale-token", "Stale token"),
            Self::FailedOnRequest => (StatusCode::INTERNAL_SERVER_ERROR, "failed-on-request", "Failed"),
            Self::Lock(error) => return Problem::from(error).into_response(),
            Self::Db(error) => {
                tracing::error!(%error, "the database failed");
                let status = match error {
                    LockError::Unavailable { .. } => StatusCode::SERVICE_UNAVAILABLE,
                    _ => StatusCode::INTERNAL_SERVER_ERROR,
                };
                (status, "database", "Database error")
            }
        };
        Problem::new(status, code, title, self.to_string()).into_response()
    }
}
