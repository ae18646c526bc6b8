//! Listing records, a page at a time.

use std::fmt::Debug;

use futures_util::future::BoxFuture;

use super::{Progress, RecordPage, Records};
use crate::{LockError, backend::Answer, lock::check_page_size};

/// Whatever has records to list.
pub(super) trait Pages: Debug + Send + Sync {
    fn page<'a>(
        &'a self,
        only: Option<Progress>,
        cursor: Option<&'a str>,
        limit: usize,
    ) -> Answer<'a, RecordPage>;
}

impl Pages for Records {
    fn page<'a>(
        &'a self,
        only: Option<Progress>,
        cursor: Option<&'a str>,
        limit: usize,
    ) -> Answer<'a, RecordPage> {
        Box::pin(self.shared.locker.ask("list", move || self.shared.store.list(only, cursor, limit)))
    }
}

/// A request for one page of records. Await it to get the [`RecordPage`].
#[derive(Debug)]
#[must_use = "nothing is listed until this is awaited"]
pub struct ListRecords {
    records: Box<dyn Pages>,
    progress: Option<Progress>,
    cursor: Option<String>,
    limit: usize,
}

impl ListRecords {
    pub(super) fn of(records: impl Pages + 'static) -> Self {
        Self { records: Box::new(records), progress: None, cursor: None, limit: 100 }
    }

    /// Lists only the records that have got this far.
    pub fn only(mut self, progress: Progress) -> Self {
        self.progress = Some(progress);
        self
    }

    /// Goes on from an earlier page's [`next`](RecordPage::next).
    pub fn after(mut self, cursor: impl Into<String>) -> Self {
        self.cursor = Some(cursor.into());
        self
    }

    /// About how many records a page has: 1 to 1,000, and 100 by default.
    pub fn limit(mut self, limit: usize) -> Self {
        self.limit = limit;
        self
    }
}

impl IntoFuture for ListRecords {
    type Output = Result<RecordPage, LockError>;
    type IntoFuture = BoxFuture<'static, Self::Output>;

    fn into_future(self) -> Self::IntoFuture {
        let Self { records, progress, cursor, limit } = self;
        Box::pin(async move {
            check_page_size(limit)?;
            records.page(progress, cursor.as_deref(), limit).await
        })
    }
}

impl Records {
    /// The store's records, a page at a time and in no set order. A record may come up twice.
    ///
    /// ```
    /// # #[tokio::main(flavor = "current_thread")]
    /// # async fn main() -> Result<(), dlock_core::LockError> {
    /// use dlock_core::records::{Progress, Records};
    ///
    /// # let records = Records::new(&dlock_core::Locker::memory())?;
    /// let mut page = records.list().only(Progress::Unknown).await?;
    /// let mut stuck = page.records;
    /// while let Some(cursor) = page.next {
    ///     page = records.list().only(Progress::Unknown).after(cursor).await?;
    ///     stuck.append(&mut page.records);
    /// }
    /// # Ok(())
    /// # }
    /// ```
    pub fn list(&self) -> ListRecords {
        ListRecords::of(self.clone())
    }
}
