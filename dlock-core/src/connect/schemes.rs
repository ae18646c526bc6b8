//! From a URL to a strategy.

use crate::{
    LockError,
    backend::{Backend, Settings, StoreUrl},
    stores,
};

#[cfg_attr(not(any(feature = "postgres", feature = "redis", feature = "zookeeper")), allow(unused_variables))]
pub(super) async fn connect(url: StoreUrl, settings: &Settings) -> Result<Box<dyn Backend>, LockError> {
    match url.scheme.as_str() {
        "memory" => stores::memory::connect(url),
        "redis" | "rediss" | "redis+cluster" | "rediss+cluster" | "redis+sentinel" | "rediss+sentinel"
        | "redis+unix" | "unix" | "valkey" | "valkeys" | "valkey+unix" | "redlock" | "tair" => {
            #[cfg(feature = "redis")]
            return stores::redis::connect(url, settings).await;
            #[cfg(not(feature = "redis"))]
            Err(LockError::needs_feature("redis"))
        }
        "postgres" | "postgresql" => {
            #[cfg(feature = "postgres")]
            return stores::postgres::connect(url, settings).await;
            #[cfg(not(feature = "postgres"))]
            Err(LockError::needs_feature("postgres"))
        }
        "zookeeper" => {
            #[cfg(feature = "zookeeper")]
            return stores::zookeeper::connect(url, settings).await;
            #[cfg(not(feature = "zookeeper"))]
            Err(LockError::needs_feature("zookeeper"))
        }
        scheme => Err(LockError::config(format!(
            "unknown scheme {scheme:?}; use memory, redis, rediss, redis+cluster, redis+sentinel, redlock, \
             postgres, zookeeper or tair"
        ))),
    }
}
