//! Refusing a holder whose successor has already been to the database.

use std::time::Duration;

use super::{
    dialect::{Dialect, Value},
    store::Store,
};
use crate::{LockError, backend::Shape, lock::Lease};

impl<DB: Dialect> Store<DB> {
    /// Locks the lease's row until the transaction ends, and fails if a later holder has been there.
    pub(super) async fn fence(
        &self,
        connection: &mut DB::Connection,
        lease: &Lease,
    ) -> Result<(), LockError> {
        if !lease.is_lost() {
            if self.admits(connection, lease).await? {
                return Ok(());
            }
            metrics::counter!("dlock_stale_tokens_total").increment(1);
            tracing::warn!(
                key = lease.request.key,
                token = lease.token,
                "the database has seen a later token"
            );
        }
        Err(LockError::Lost { key: lease.request.key.clone() })
    }

    async fn admits(&self, connection: &mut DB::Connection, lease: &Lease) -> Result<bool, LockError> {
        let (statements, token) = (&self.statements, lease.token.cast_signed());
        let values = [Value::Bytes(lease.request.key.as_bytes()), Value::Integer(token)];
        // Holders that share a lock come in any order and must not wait for each other, so they only read.
        let is_alone = lease.request.shape == Shape::Exclusive;
        if is_alone && DB::execute_bound(connection, &statements.raise_fence, &values).await? == 1 {
            return Ok(true);
        }
        let rows = DB::fetch_bound(connection, &statements.read_fence, &values[..1]).await?;
        let Some(row) = rows.first() else { return Ok(!is_alone) };
        let (highest, age) = (DB::integer_at(row, 0)?, DB::integer_at(row, 1)?.max(0).cast_unsigned());
        if highest > token && !Box::pin(is_from_another_store(lease, Duration::from_millis(age))).await? {
            return Ok(false);
        }
        if is_alone {
            DB::execute_bound(connection, &statements.lower_fence, &values).await?;
            DB::execute_bound(connection, &statements.raise_fence, &values).await?;
        }
        Ok(true)
    }
}

/// Whether a higher token of this `age` is no successor's. Either test alone could be fooled: the first by a
/// clock that stood still, and the second by a store that has split in two.
async fn is_from_another_store(lease: &Lease, age: Duration) -> Result<bool, LockError> {
    if age <= lease.request.started.elapsed() {
        return Ok(false);
    }
    let lock = lease.locker.inspect(&lease.request.key).await?;
    Ok(lock.is_some_and(|lock| lock.holders.iter().any(|holder| holder.owner == Some(lease.request.owner))))
}
