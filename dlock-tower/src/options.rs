//! The settings that every layer has.

use std::{fmt, sync::Arc, time::Duration};

use axum::response::Response;
use dlock_core::Problem;

#[derive(Clone)]
pub(crate) struct Options {
    pub(crate) body_limit: usize,
    pub(crate) body_timeout: Duration,
    pub(crate) drain_timeout: Duration,
    pub(crate) on_reject: Option<Arc<dyn Fn(Problem) -> Response + Send + Sync>>,
}

impl Default for Options {
    fn default() -> Self {
        Self {
            body_limit: 2 << 20,
            body_timeout: Duration::from_secs(30),
            drain_timeout: Duration::from_secs(10),
            on_reject: None,
        }
    }
}

impl fmt::Debug for Options {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Options")
            .field("body_limit", &self.body_limit)
            .field("body_timeout", &self.body_timeout)
            .field("drain_timeout", &self.drain_timeout)
            .finish_non_exhaustive()
    }
}

/// The setters, for a layer whose `change` method lends settings with an `options` field.
macro_rules! option_setters {
    () => {
        /// The largest request body, in bytes. A larger one gets 413. 2 MiB by default.
        pub fn body_limit(self, bytes: usize) -> Self {
            self.change(|settings| settings.options.body_limit = bytes)
        }

        /// How long a client may take to send its body before it gets 408. 30 s by default.
        ///
        /// A client that takes nothing of a streamed reply for this long counts as having left.
        pub fn body_timeout(self, timeout: std::time::Duration) -> Self {
            self.change(|settings| settings.options.body_timeout = timeout)
        }

        /// How long a streamed reply may go on once its client has left. 10 s by default.
        pub fn drain_timeout(self, timeout: std::time::Duration) -> Self {
            self.change(|settings| settings.options.drain_timeout = timeout)
        }

        /// Replaces the `application/problem+json` replies with your own.
        pub fn on_reject<R: axum::response::IntoResponse>(
            self,
            render: impl Fn(dlock_core::Problem) -> R + Send + Sync + 'static,
        ) -> Self {
            let render = move |problem| render(problem).into_response();
            self.change(|settings| settings.options.on_reject = Some(std::sync::Arc::new(render)))
        }
    };
}

pub(crate) use option_setters;
