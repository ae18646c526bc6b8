//! The rig: real servers on loopback and private ports, and the means to break them.
//!
//! Whatever starts a process ends it, by its id, when dropped.
#![allow(missing_docs, missing_debug_implementations)]

pub mod certificates;
pub mod checker;
pub mod database;
pub mod manual;
pub mod postgres;
pub mod process;
pub mod proxy;
pub mod redis;
pub mod service;
pub mod zookeeper;

use std::time::Duration;

/// How long anything that must happen may take. No test measures speed.
pub const PATIENCE: Duration = Duration::from_secs(60);

/// Polls `condition` until it holds, and panics with `what` if it never does.
pub async fn eventually<F: Future<Output = bool>>(what: &str, mut condition: impl FnMut() -> F) {
    let wait = async {
        while !condition().await {
            tokio::time::sleep(Duration::from_millis(10)).await;
        }
    };
    soon(what, wait).await;
}

/// Awaits `future`, and panics with `what` if it never ends.
pub async fn soon<T>(what: &str, future: impl IntoFuture<Output = T>) -> T {
    tokio::time::timeout(PATIENCE, future).await.unwrap_or_else(|_| panic!("timed out until {what}"))
}
