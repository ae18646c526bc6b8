//! From an application's own pool to a store.

use super::Builder;
#[cfg(feature = "postgres")]
use crate::stores::postgres;

impl Builder {
    /// Like [`Locker::from_pool`](crate::Locker::from_pool), with other settings.
    #[cfg(feature = "deadpool-redis")]
    pub fn from_pool(pool: deadpool_redis::Pool) -> Self {
        Self::from_connector(async |options, settings| {
            crate::stores::redis::connect_pool(pool, options, &settings).await
        })
    }

    /// Uses the PostgreSQL behind an application's own pool.
    ///
    /// The `Locker` opens up to four connections of its own with the pool's options, and never waits for the pool.
    #[cfg(feature = "postgres")]
    pub fn from_pg_pool(pool: sqlx::PgPool) -> Self {
        Self::from_pg(postgres::Target::Pool(pool))
    }

    /// Uses the PostgreSQL that these options lead to.
    #[cfg(feature = "postgres")]
    pub fn from_pg_options(options: sqlx::postgres::PgConnectOptions) -> Self {
        Self::from_pg(postgres::Target::Hosts(vec![options]))
    }

    #[cfg(feature = "postgres")]
    fn from_pg(target: postgres::Target) -> Self {
        Self::from_connector(async |options, settings| postgres::connect_to(target, options, &settings).await)
    }
}
