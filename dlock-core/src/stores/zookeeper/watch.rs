//! `watch`: one ephemeral node, for which all waiters race again when it goes.

use super::{
    ZooKeeper,
    errors::found,
    single,
    waiter::{Step, wait},
};
use crate::{
    LockError,
    backend::{Grant, Request},
};

pub(super) async fn acquire(store: &ZooKeeper, request: &Request) -> Result<Grant, LockError> {
    let lock = &store.paths.lock(&request.key);
    wait(store, request, |session| async move {
        loop {
            match single::attempt(store, &session, request, lock).await? {
                Step::Blocked(_) if request.waits() => {}
                step => return Ok(step),
            }
            // The holder may have left since the attempt. A `sequential` one leaves an empty parent.
            if let Some((_, stat, watcher)) = found(session.client.get_and_watch_children(lock).await)?
                && (stat.ephemeral_owner != 0 || stat.num_children > 0)
            {
                return Ok(Step::Blocked(Some(watcher)));
            }
        }
    })
    .await
}
