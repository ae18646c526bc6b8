//! Looking records up, and listing them.

use super::{SqlRecords, dialect::Dialect, running, sweep};
use crate::{
    LockError,
    backend::{Answer, Digest, Progress, Record, RecordId, RecordPage},
    records::{ListRecords, list::Pages},
};

/// A cursor is the last id that was listed, or this and then a cursor of the `Locker`'s.
const IN_LOCKS: &str = "running:";

impl<DB: Dialect> SqlRecords<DB> {
    /// The record with this id, if its key is running or done. No outcome is ever unknown.
    pub async fn get(&self, id: &Digest) -> Result<Option<Record>, LockError> {
        // In this order, a run that commits between the two is seen by one of them.
        let running = self.running(id).await;
        self.store.look_up(id).await?.map_or(running, |done| Ok(Some(done)))
    }

    pub(super) async fn running(&self, id: &Digest) -> Result<Option<Record>, LockError> {
        Ok(self.locker().inspect(running::lock_name(id)).await?.as_ref().and_then(running::record))
    }

    /// The records, a page at a time, as [`Records::list`](crate::records::Records::list) gives them.
    pub fn list(&self) -> ListRecords {
        ListRecords::of(self.clone())
    }

    /// Deletes expired records and idle fences, and says how many. This is also done in the background, so
    /// only a process that ends within six leases has reason to call it.
    pub async fn sweep(&self) -> Result<u64, LockError> {
        sweep::sweep(&self.store).await
    }
}

impl<DB: Dialect> Pages for SqlRecords<DB> {
    fn page<'a>(
        &'a self,
        only: Option<Progress>,
        cursor: Option<&'a str>,
        limit: usize,
    ) -> Answer<'a, RecordPage> {
        Box::pin(async move {
            let wants = |progress| only.is_none_or(|only| only == progress);
            let (mut page, in_locks) =
                (RecordPage::default(), cursor.and_then(|at| at.strip_prefix(IN_LOCKS)));
            if wants(Progress::Done) && in_locks.is_none() {
                let after = cursor.map(str::parse::<RecordId>).transpose();
                let after = after.map_err(|_| LockError::config("the cursor is not one that a page gave"))?;
                page.records = self.store.list(after.as_ref().map_or(&[], |id| &id.0), limit).await?;
                page.next = page.records.get(limit - 1).map(|last| last.id.to_string());
            }
            if wants(Progress::Running) && page.next.is_none() {
                let mut locks = self.locker().list(running::PREFIX).limit(limit - page.records.len());
                if let Some(cursor) = in_locks {
                    locks = locks.after(cursor);
                }
                let locks = locks.await?;
                page.records.extend(locks.locks.iter().filter_map(running::info));
                page.next = locks.next.map(|cursor| format!("{IN_LOCKS}{cursor}"));
            }
            Ok(page)
        })
    }
}
