//! Renewals of locks, as calls of `dlock_renew`.

use std::{sync::Arc, time::Duration};

use rustc_hash::FxHashSet;

use super::{
    call::{Call, Columns},
    link::Link,
    server::Server,
};
use crate::{
    LockError,
    backend::{
        Owner, Request,
        batch::{Batches, Queued},
    },
};

pub(super) struct Renewals {
    pub(super) server: Arc<Server>,
    pub(super) link: Link,
}

impl Batches for Renewals {
    type Operation = (Arc<Request>, Duration);
    /// Whether the lock is still the request's.
    type Reply = bool;

    async fn send(&self, batch: &mut Vec<Queued<Self>>) -> Result<Vec<bool>, LockError> {
        batch.retain(Queued::has_caller);
        let requests = || batch.iter().map(|queued| &queued.operation.0);
        let call = Call::fenced("dlock_renew")
            .array(requests().map(|request| self.server.key(&request.key)))
            .array(requests().map(|request| request.owner))
            .array(batch.iter().map(|queued| queued.operation.1));
        let rows = self.link.call(call).await?.rows;
        let renewed: FxHashSet<Option<Owner>> =
            rows.iter().map(|row| row.owner(0)).collect::<Result<_, _>>()?;
        Ok(requests().map(|request| renewed.contains(&Some(request.owner))).collect())
    }
}
