//! A server that is only asked about the topology.

use std::sync::Arc;

use parking_lot::Mutex;
use redis::{Cmd, FromRedisValue};

use super::{Config, Dialer, link::Link, read};
use crate::{LockError, backend::Address};

pub(super) struct Peer {
    pub(super) address: Address,
    link: Mutex<Option<Arc<Link>>>,
}

impl Peer {
    pub(super) fn new(address: Address) -> Self {
        Self { address, link: Mutex::default() }
    }

    pub(super) async fn ask<T: FromRedisValue>(
        &self,
        config: &Config,
        dialer: &Dialer,
        command: &Cmd,
    ) -> Result<T, LockError> {
        let open = self.link.lock().clone().filter(|link| !link.is_closed());
        let link = match open {
            Some(link) => link,
            None => {
                let link = Arc::new(dialer.link(config, Some(&self.address)).await?);
                self.link.lock().insert(link).clone()
            }
        };
        read(&link.ask(command).await?)
    }
}

pub(super) fn unconfirmed(primary: &Address) -> LockError {
    LockError::unavailable(format!(
        "a replica is out of reach, and no majority confirms {primary} as the primary"
    ))
}
