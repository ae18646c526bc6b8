//! The bounds on stored replies in transit.

use std::{sync::Arc, time::Duration};

use tokio::sync::{OwnedSemaphorePermit, Semaphore};

/// A reply with more bytes than this should not share a connection with locks.
pub const LARGE_REPLY: usize = 16 << 10;

/// How long core waits for a store to take a reply before it sends another copy. It is long, since a second
/// copy only adds to a backlog, so a store should notice a dead connection by itself.
pub const TRANSFER_TIME: Duration = Duration::from_secs(60);

const WINDOW_BYTES: usize = 4 << 20;

/// Room for 4 MiB of replies, or for one that is larger. It is given out in the order of asking.
#[derive(Debug)]
pub struct Window(Arc<Semaphore>);

impl Window {
    /// Waits for room, which is free again once the result is dropped.
    pub async fn enter(&self, bytes: usize) -> OwnedSemaphorePermit {
        self.0.clone().acquire_many_owned(share(bytes)).await.expect("the semaphore is never closed")
    }

    /// Takes room if there is some now.
    pub fn try_enter(&self, bytes: usize) -> Option<OwnedSemaphorePermit> {
        self.0.clone().try_acquire_many_owned(share(bytes)).ok()
    }
}

fn share(bytes: usize) -> u32 {
    bytes.min(WINDOW_BYTES) as u32
}

impl Default for Window {
    fn default() -> Self {
        Self(Arc::new(Semaphore::new(WINDOW_BYTES)))
    }
}
