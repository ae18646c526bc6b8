//! From a URL to a strategy.

pub(crate) mod memory;
#[cfg(feature = "redis")]
pub(crate) mod redis;
#[cfg(feature = "redis")]
mod tair;
#[cfg(any(feature = "redis", feature = "zookeeper"))]
mod tls;
#[cfg(feature = "zookeeper")]
mod zookeeper;

use crate::{LockError, backend::Backend, builder::Settings, url::StoreUrl};

#[cfg_attr(not(any(feature = "redis", feature = "zookeeper")), allow(unused_variables))]
pub(crate) async fn connect(url: StoreUrl, settings: &Settings) -> Result<Box<dyn Backend>, LockError> {
    match url.scheme.as_str() {
        "memory" => memory::connect(url),
        "redis" | "rediss" | "redis+cluster" | "rediss+cluster" | "redis+sentinel" | "rediss+sentinel"
        | "redlock" | "tair" => {
            #[cfg(feature = "redis")]
            return redis::connect(url, settings).await;
            #[cfg(not(feature = "redis"))]
            Err(disabled("redis"))
        }
        "zookeeper" => {
            #[cfg(feature = "zookeeper")]
            return zookeeper::connect(url, settings).await;
            #[cfg(not(feature = "zookeeper"))]
            Err(disabled("zookeeper"))
        }
        scheme => Err(LockError::Config(format!(
            "unknown scheme {scheme:?}; use memory, redis, rediss, redis+cluster, redis+sentinel, redlock, \
             zookeeper or tair"
        ))),
    }
}

#[cfg(not(all(feature = "cluster", feature = "sentinel", feature = "zookeeper", feature = "tls")))]
fn disabled(feature: &str) -> LockError {
    LockError::Config(format!("this URL needs the `{feature}` feature of dlock-core"))
}
