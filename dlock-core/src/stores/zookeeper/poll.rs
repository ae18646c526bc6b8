//! `poll`: one ephemeral node, tried again after random pauses.

use std::time::Duration;

use super::{ZooKeeper, single, waiter::Step};
use crate::{
    LockError,
    backend::{Backoff, Grant, Request},
};

pub(super) const BACKOFF: Duration = Duration::from_millis(50);

pub(super) async fn acquire(
    store: &ZooKeeper,
    request: &Request,
    backoff: &Backoff,
) -> Result<Grant, LockError> {
    let lock = &store.paths.lock(&request.key);
    let attempt = || async move {
        let session = store.sessions.connected().await?;
        let _in_flight = session.admit(request).await?;
        let step = single::attempt(store, &session, request, lock).await?;
        Ok(if let Step::Granted(grant) = step { Some(grant) } else { None })
    };
    store.crowds.poll(request, backoff, attempt).await
}
