//! `poll`: one ephemeral node, tried again after random pauses.

use std::time::Duration;

use super::{ZooKeeper, single};
use crate::{
    LockError,
    backend::{Backoff, Grant, Request, poll},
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
        single::attempt(store, &session, request, lock).await
    };
    poll(request, backoff, attempt).await
}
