//! The `Locker` of a `#[distributed_lock]` that names none.

use std::sync::OnceLock;

use super::Locker;
use crate::LockError;

static DEFAULT: OnceLock<Locker> = OnceLock::new();

impl Locker {
    /// Makes this the `Locker` of every `#[distributed_lock]` that names none. It can be set once.
    ///
    /// In a test that has a default of its own, from the `testing` feature, it replaces only that one.
    pub fn set_default(locker: Locker) -> Result<(), LockError> {
        #[cfg(feature = "testing")]
        if per_test::with_current(|current| *current = locker.clone()).is_some() {
            return Ok(());
        }
        DEFAULT.set(locker).map_err(|_| LockError::config("the default Locker is already set"))
    }

    /// The `Locker` given to [`set_default`](Self::set_default).
    pub fn get_default() -> Result<Self, LockError> {
        #[cfg(feature = "testing")]
        if let Some(locker) = per_test::with_current(|current| current.clone()) {
            return Ok(locker);
        }
        DEFAULT.get().cloned().ok_or_else(|| {
            LockError::config(
                "no default Locker: call `Locker::set_default` at start-up, or pass `locker = ...`",
            )
        })
    }
}

#[cfg(feature = "testing")]
pub(super) mod per_test {
    use parking_lot::Mutex;
    use tokio::runtime::{Handle, Id};

    use super::Locker;
    use crate::backend::Owner;

    /// A runtime stands for a test, since its tasks may run on any of its threads. Latest last.
    static DEFAULTS: Mutex<Vec<(Id, Owner, Locker)>> = Mutex::new(Vec::new());

    pub(super) fn with_current<T>(act: impl FnOnce(&mut Locker) -> T) -> Option<T> {
        let current = Handle::try_current().ok()?.id();
        DEFAULTS.lock().iter_mut().rfind(|(runtime, ..)| *runtime == current).map(|(.., locker)| act(locker))
    }

    /// Makes a `Locker` the default of one test's runtime, until this is dropped. Tests that run in
    /// parallel do not see each other's.
    #[derive(Debug)]
    #[must_use = "the default ends when this is dropped"]
    pub struct TestDefault(Owner);

    impl TestDefault {
        /// Sets the default of the runtime that calls this.
        ///
        /// # Panics
        ///
        /// Outside a tokio runtime.
        pub fn set(locker: Locker) -> Self {
            let entry = (Handle::current().id(), Owner::random(), locker);
            let this = Self(entry.1);
            DEFAULTS.lock().push(entry);
            this
        }
    }

    impl Drop for TestDefault {
        fn drop(&mut self) {
            DEFAULTS.lock().retain(|(_, owner, _)| *owner != self.0);
        }
    }
}
