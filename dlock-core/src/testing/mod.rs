//! For an application's own tests: a store that fails on command, and a default `Locker` for each test.
//!
//! ```
//! # #[tokio::main(flavor = "current_thread")]
//! # async fn main() {
//! use dlock_core::{LockError, distributed_lock, testing::TestStore};
//!
//! #[distributed_lock(key = "stock:{sku}")]
//! async fn reserve(sku: String) -> Result<(), LockError> {
//!     Ok(())
//! }
//!
//! let store = TestStore::start().await;
//! assert_eq!(reserve("tea".into()).await, Ok(()));
//! assert_eq!(store.locked(), ["stock:tea"]);
//! store.set_down(true);
//! assert_eq!(reserve("tea".into()).await.unwrap_err().code(), "unavailable");
//! # }
//! ```

mod faulty;

use std::{fmt, time::Duration};

use self::faulty::Faulty;
pub use crate::lock::TestDefault;
use crate::{Builder, Locker};

/// A memory store that can be told to be down, to be busy, to lose a lock or to crash a claim.
pub struct TestStore {
    store: Faulty,
    locker: Locker,
    _default: TestDefault,
}

impl TestStore {
    /// An empty store. While it lives, its [`locker`](Self::locker) is this test's [default](TestDefault).
    pub async fn start() -> Self {
        let store = Faulty::default();
        let locker = builder(&store).connect().await.expect("these settings are valid");
        Self { store, _default: TestDefault::set(locker.clone()), locker }
    }

    /// A `Locker` on this store, for the application's state and its layers.
    pub fn locker(&self) -> Locker {
        self.locker.clone()
    }

    /// Builds another `Locker` on this store, with other settings or to play a second instance.
    pub fn builder(&self) -> Builder {
        builder(&self.store)
    }

    /// While it is down, every call fails with `Unavailable`. What it holds is kept.
    pub fn set_down(&self, is_down: bool) {
        self.store.faults().is_down = is_down;
    }

    /// While a key is busy, a call for it fails with `Busy` at once, as if its wait had ended.
    pub fn set_busy(&self, key: impl Into<String>, is_busy: bool) {
        let (key, mut faults) = (key.into(), self.store.faults());
        _ = if is_busy { faults.busy.insert(key) } else { faults.busy.remove(&key) };
    }

    /// Waits until `key` is held, and makes its holder lose it. Join it with the call that takes the
    /// lock, whose work must then wait for something, since only an await can stop it.
    pub async fn lose(&self, key: &str) {
        self.store.lose(key).await;
    }

    /// The next request that claims an idempotency key runs, but its ending is lost, as if its process had
    /// crashed. Its retries find an unknown outcome.
    pub fn crash_next_claim(&self) {
        self.store.faults().crashes_next_claim = true;
    }

    /// The name of every lock that has been granted, in order.
    pub fn locked(&self) -> Vec<String> {
        self.store.granted()
    }

    /// The names of the locks that are held now, sorted.
    pub async fn held(&self) -> Vec<String> {
        self.store.held().await
    }
}

/// The store answers at once, so a longer timeout would only make a test of an outage slow.
fn builder(store: &Faulty) -> Builder {
    Builder::from_backend(store.clone()).operation_timeout(Duration::from_millis(50))
}

impl fmt::Debug for TestStore {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("TestStore").finish_non_exhaustive()
    }
}
