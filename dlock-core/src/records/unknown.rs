//! Keys whose outcome is unknown: telling of them, and settling them.

use std::sync::Arc;

use super::{ClaimRequest, Digest, Ending, Origin, Record, RecordId, RecordState, Records};
use crate::{LockError, runtime::journal::Entry};

/// `seen_by` is the runner that stopped, or a retry, which is the first to learn of a crash.
pub(super) fn report(seen_by: &'static str, id: &Digest, origin: Option<&Origin>) {
    metrics::counter!("dlock_unknown_outcomes_total", "seen_by" => seen_by).increment(1);
    tracing::warn!(
        id = %RecordId(*id),
        key = origin.map(|origin| &*origin.key),
        route = origin.map(|origin| &*origin.route),
        runner = origin.map(|origin| origin.runner.to_string()),
        seen_by,
        "the outcome of an idempotency key is unknown"
    );
}

impl Records {
    /// Ends a claim whose outcome is unknown. False, with nothing changed, for a key in any other state.
    pub async fn settle(&self, id: &Digest, ending: Ending) -> Result<bool, LockError> {
        let Some(Record { fingerprint, state: RecordState::Unknown(owner), origin, .. }) =
            self.get(id).await?
        else {
            return Ok(false);
        };
        if ending == Ending::Unknown {
            return Ok(true);
        }
        let request =
            Arc::new(ClaimRequest { owner, ..self.request(*id, fingerprint, origin.map(Arc::new)) });
        let settled =
            self.shared.locker.ask("settle", || self.shared.store.settle(&request, &ending)).await?;
        if settled {
            if let Some(journal) = &self.shared.journal {
                journal.remember(Entry::new(&request, &ending, true, None));
            }
            let key = request.origin.as_ref().map(|origin| &*origin.key);
            tracing::warn!(id = %RecordId(*id), key, ?ending, "an idempotency key was settled");
        }
        Ok(settled)
    }
}
