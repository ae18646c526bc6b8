//! From a URL or a pool to a `Locker` on a store.

mod builder;
mod pools;
mod schemes;

pub use builder::Builder;

use crate::{LockError, Locker, stores::memory::MemoryBackend};

impl Locker {
    /// Connects to the store at `url` with the default settings. [`Builder`] lists the URL forms.
    pub async fn connect(url: impl Into<String>) -> Result<Self, LockError> {
        Self::builder(url).connect().await
    }

    /// Starts on a `Locker` with other settings.
    pub fn builder(url: impl Into<String>) -> Builder {
        Builder::from_url(url.into())
    }

    /// A store inside this process, for tests and single instances.
    pub fn memory() -> Self {
        Self::from_backend(MemoryBackend::default())
    }

    /// Uses the Redis behind an application's own pool, with the default settings.
    ///
    /// The `Locker` opens connections of its own with the pool's settings. It takes none from the pool, and
    /// does not run the pool's hooks.
    #[cfg(feature = "deadpool-redis")]
    pub async fn from_pool(pool: deadpool_redis::Pool) -> Result<Self, LockError> {
        Builder::from_pool(pool).connect().await
    }
}
