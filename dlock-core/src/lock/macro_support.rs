//! What `#[distributed_lock]` expands to. Not for direct use, and free to change in any release.

#[cfg(feature = "axum")]
pub use axum_core::response::IntoResponse;
#[cfg(feature = "axum")]
use axum_core::response::Response;

pub use dlock_macros::build_key;

use super::{Acquire, Guard, Held, Locker, acquire::MAX_KEYS, critical_section::run};
use crate::{
    LockError,
    backend::Shape,
    runtime::{LockObserver, Observed, observer, telemetry},
};

/// Builds a lock name from a template, as a `Result<String, LockError>`.
///
/// `{name}` and `{name.field}` stand for any `Display` value in scope; `{{` and `}}` are braces.
/// Values are escaped, so different values never give one name. An empty value, or a name past
/// 1,024 bytes, is `LockError::InvalidKey`.
///
/// ```
/// use dlock_core::key;
///
/// let (user, cart) = ("a:b", 42);
/// assert_eq!(key!("cart:{user}:{cart}").unwrap(), "cart:a%3Ab:42");
/// ```
#[macro_export]
macro_rules! key {
    ($($template:tt)*) => {
        $crate::macro_support::build_key!($crate $($template)*)
    };
}

/// The names of one call's locks.
#[derive(Debug, Default)]
pub struct Keys(Vec<Result<String, LockError>>);

impl Keys {
    pub fn one(mut self, name: Result<String, LockError>) -> Self {
        self.0.push(name);
        self
    }

    pub fn each<T>(
        mut self,
        items: impl IntoIterator<Item = T>,
        name: impl FnMut(T) -> Result<String, LockError>,
    ) -> Self {
        // One more than is allowed is enough for the call to be refused.
        self.0.extend(items.into_iter().take(MAX_KEYS + 1).map(name));
        self
    }

    pub fn named(self, names: impl IntoIterator<Item: ToString>) -> Self {
        self.each(names, |name| Ok(name.to_string()))
    }
}

/// One call of a locked function, before it has its lock.
#[derive(Debug)]
pub struct Call {
    request: Result<(Locker, Acquire), LockError>,
    refusal: Observed,
}

impl Call {
    pub fn new(
        locker: Result<Locker, LockError>,
        keys: Keys,
        shape: Shape,
        options: impl FnOnce(Acquire) -> Acquire,
    ) -> Self {
        let locker = locker.inspect_err(|error| telemetry::refused("acquire", error));
        let request = locker.and_then(|locker| {
            let acquire = Acquire::new(&locker, keys.0.into_iter().collect::<Result<_, _>>()?, shape);
            Ok((locker, options(acquire)))
        });
        Self { request, refusal: Observed::Refused }
    }

    /// The function is a route's own handler, so nothing has happened if it is refused.
    pub fn handler(self) -> Self {
        Self { refusal: Observed::HandlerRefused, ..self }
    }

    async fn acquire(self) -> Result<(Locker, Guard), LockError> {
        let granted = match self.request {
            Ok((locker, acquire)) => LockObserver::ignore(acquire).await.map(|guard| (locker, guard)),
            Err(error) => Err(error),
        };
        observer::report(if granted.is_ok() { Observed::Granted } else { self.refusal });
        granted
    }

    pub async fn detach_on_cancel<F>(self, body: impl FnOnce(Held) -> F) -> Result<F::Output, LockError>
    where
        // The compiler quotes the next line to the user.
        F: Future<Output: Send> + Send + 'static, // If it cannot be, add `on_cancel = "expire"`.
    {
        let (locker, guard) = self.acquire().await?;
        let body = body(guard.held());
        // Detached work is still cut short when its runtime ends.
        locker.detach(run(guard, body, Guard::run_out)).await
    }

    pub async fn expire_on_cancel<F: Future>(
        self,
        body: impl FnOnce(Held) -> F,
    ) -> Result<F::Output, LockError> {
        self.in_place(body, Guard::run_out).await
    }

    pub async fn release_on_cancel<F: Future>(
        self,
        body: impl FnOnce(Held) -> F,
    ) -> Result<F::Output, LockError> {
        self.in_place(body, drop).await
    }

    async fn in_place<F: Future>(
        self,
        body: impl FnOnce(Held) -> F,
        on_cancel: fn(Guard),
    ) -> Result<F::Output, LockError> {
        let (_, guard) = self.acquire().await?;
        let body = body(guard.held());
        run(guard, body, on_cancel).await
    }
}

#[diagnostic::on_unimplemented(
    message = "`{Self}` cannot carry a `LockError`",
    label = "this is also returned when the lock is not granted",
    note = "return `Result<T, E>` with `E: From<LockError>`, `Response` or `impl IntoResponse`",
    note = "or add `on_error = path`, a function from `LockError` to `{Self}`"
)]
pub trait CarriesLockError {
    fn carry(error: LockError) -> Self;
}

#[diagnostic::do_not_recommend]
impl<T, E: From<LockError>> CarriesLockError for Result<T, E> {
    fn carry(error: LockError) -> Self {
        Err(error.into())
    }
}

#[cfg(feature = "axum")]
#[diagnostic::do_not_recommend]
impl CarriesLockError for Response {
    fn carry(error: LockError) -> Self {
        error.into_response()
    }
}

#[diagnostic::on_unimplemented(
    message = "`{Self}` cannot say that the call was skipped",
    label = "with `hold_at_least`, this is also returned when the lock is taken",
    note = "return `()`, `Option<T>`, a response, or `Result<T, E>` with `T: Default`, such as an `Option`"
)]
pub trait Skippable {
    fn skipped() -> Self;
}

#[diagnostic::do_not_recommend]
impl<T: Default, E> Skippable for Result<T, E> {
    fn skipped() -> Self {
        Ok(T::default())
    }
}

#[diagnostic::do_not_recommend]
impl<T> Skippable for Option<T> {
    fn skipped() -> Self {
        None
    }
}

#[diagnostic::do_not_recommend]
impl Skippable for () {
    fn skipped() {}
}

#[cfg(feature = "axum")]
#[diagnostic::do_not_recommend]
impl Skippable for Response {
    fn skipped() -> Self {
        http::StatusCode::NO_CONTENT.into_response()
    }
}

pub fn skip_if_busy<T: Skippable>(outcome: Result<T, LockError>) -> Result<T, LockError> {
    match outcome {
        Err(LockError::Busy { .. }) => Ok(T::skipped()),
        outcome => outcome,
    }
}

pub fn carry<T: CarriesLockError>(outcome: Result<T, LockError>) -> T {
    outcome.unwrap_or_else(T::carry)
}
