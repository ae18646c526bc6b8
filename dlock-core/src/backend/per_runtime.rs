//! One value for each tokio runtime that asks for it.

use std::{fmt, future::pending};

use parking_lot::Mutex;
use tokio::runtime::{Handle, Id};
use tokio_util::task::AbortOnDropHandle;

/// A task or a socket works only while the runtime that made it runs. With one for each runtime, a
/// caller neither hops to another thread nor waits for a runtime that is idle or gone.
pub struct PerRuntime<T>(Mutex<Vec<Entry<T>>>);

struct Entry<T> {
    runtime: Id,
    value: T,
    /// Ends only with its runtime.
    sentry: AbortOnDropHandle<()>,
}

impl<T> PerRuntime<T> {
    /// Calls `visit` on this runtime's value, which `make` supplies the first time.
    ///
    /// # Panics
    ///
    /// Outside a runtime.
    pub fn with<R>(&self, make: impl FnOnce() -> T, visit: impl FnOnce(&mut T) -> R) -> R {
        let (runtime, mut entries) = (Handle::current().id(), self.0.lock());
        entries.retain(|entry| !entry.sentry.is_finished());
        let index = entries.iter().position(|entry| entry.runtime == runtime).unwrap_or_else(|| {
            let sentry = AbortOnDropHandle::new(tokio::spawn(pending()));
            entries.push(Entry { runtime, value: make(), sentry });
            entries.len() - 1
        });
        visit(&mut entries[index].value)
    }
}

impl<T> Default for PerRuntime<T> {
    fn default() -> Self {
        Self(Mutex::default())
    }
}

impl<T> fmt::Debug for PerRuntime<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("PerRuntime").field("runtimes", &self.0.lock().len()).finish()
    }
}
