//! Nearly every key is new. One statement shows that for all the requests that arrive together.

use std::{sync::Arc, time::Duration};

use tokio::time::timeout;

use super::{
    dialect::{Dialect, Value},
    store::Store,
};
use crate::{
    LockError,
    backend::{
        Digest,
        batch::{Batcher, Batches, Grouping, Queued},
    },
};

/// After this a caller asks for itself, so that one dead connection does not hold up everyone.
const BATCH_IS_LATE: Duration = Duration::from_millis(500);

pub(super) struct Sieve<DB: Dialect>(Batcher<HaveRows<DB>>);

struct HaveRows<DB: Dialect>(Arc<Store<DB>>);

impl<DB: Dialect> Sieve<DB> {
    pub(super) fn new(store: &Arc<Store<DB>>) -> Self {
        Self(Batcher::start(HaveRows(store.clone()), Grouping::InTurn))
    }

    /// False only if the key has no row, not even one that has expired.
    pub(super) async fn may_have_row(&self, id: Digest) -> bool {
        timeout(BATCH_IS_LATE, self.0.submit(id, 1)).await != Ok(Ok(false))
    }
}

impl<DB: Dialect> Batches for HaveRows<DB> {
    type Operation = Digest;
    type Reply = bool;

    async fn send(&self, batch: &mut Vec<Queued<Self>>) -> Result<Vec<bool>, LockError> {
        batch.retain(Queued::has_caller);
        let ids = Vec::from_iter(batch.iter().flat_map(|queued| queued.operation));
        let mut have_rows = vec![false; batch.len()];
        if !ids.is_empty() {
            for row in self.0.query(&self.0.statements.sieve, &[Value::Bytes(&ids)]).await? {
                have_rows[DB::integer_at(&row, 0)? as usize / size_of::<Digest>()] = true;
            }
        }
        Ok(have_rows)
    }
}
