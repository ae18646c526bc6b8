//! Listing locks, a page at a time.

use futures_util::future::BoxFuture;

use super::Locker;
use crate::{LockError, backend::Page, key};

const MAX_PAGE: usize = 1000;

pub(crate) fn check_page_size(limit: usize) -> Result<(), LockError> {
    if (1..=MAX_PAGE).contains(&limit) {
        return Ok(());
    }
    Err(LockError::config(format!("a page has 1 to {MAX_PAGE} entries")))
}

/// A request for one page of locks. Await it to get the [`Page`].
#[derive(Debug)]
#[must_use = "nothing is listed until this is awaited"]
pub struct List {
    locker: Locker,
    prefix: String,
    cursor: Option<String>,
    limit: usize,
}

impl List {
    /// Goes on from an earlier page's [`next`](Page::next).
    pub fn after(mut self, cursor: impl Into<String>) -> Self {
        self.cursor = Some(cursor.into());
        self
    }

    /// About how many locks a page has: 1 to 1,000, and 100 by default.
    pub fn limit(mut self, limit: usize) -> Self {
        self.limit = limit;
        self
    }
}

impl IntoFuture for List {
    type Output = Result<Page, LockError>;
    type IntoFuture = BoxFuture<'static, Self::Output>;

    fn into_future(self) -> Self::IntoFuture {
        Box::pin(async move {
            check_page_size(self.limit)?;
            if !self.prefix.is_empty() {
                key::validate(&self.prefix)?;
            }
            let list = || self.locker.backend().list(&self.prefix, self.cursor.as_deref(), self.limit);
            self.locker.ask("list", list).await
        })
    }
}

impl Locker {
    /// The held locks whose names start with `prefix`, a page at a time and in no set order.
    ///
    /// A lock may come up twice, and one may be missed if a cluster's nodes change between pages.
    ///
    /// ```
    /// # #[tokio::main(flavor = "current_thread")]
    /// # async fn main() -> Result<(), dlock_core::LockError> {
    /// # let locker = dlock_core::Locker::memory();
    /// let mut page = locker.list("order:").await?;
    /// let mut locks = page.locks;
    /// while let Some(cursor) = page.next {
    ///     page = locker.list("order:").after(cursor).await?;
    ///     locks.append(&mut page.locks);
    /// }
    /// # Ok(())
    /// # }
    /// ```
    pub fn list(&self, prefix: impl Into<String>) -> List {
        List { locker: self.clone(), prefix: prefix.into(), cursor: None, limit: 100 }
    }
}
