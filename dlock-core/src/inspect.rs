//! Seeing who holds what, and stepping in.

use std::time::Duration;

use futures_util::future::BoxFuture;
use tokio::time::sleep;

use crate::{
    LockError, Locker,
    backend::{Identity, Owner, Shape},
    key,
    retry::{Pauses, retry},
};

const MAX_PAGE: usize = 1000;

/// The state of one lock.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct LockInfo {
    /// The lock's name.
    pub key: String,
    /// How it is held.
    pub shape: Shape,
    /// Empty between one holder and the next.
    pub holders: Vec<Holder>,
    /// How many wait in line, or `None` for a strategy without a line.
    pub waiters: Option<usize>,
}

/// One holder of a lock. What the store does not know is `None`, as for another library's lock.
#[derive(Debug, Clone, PartialEq, Eq, Default)]
pub struct Holder {
    /// Tells this hold from every other.
    pub owner: Option<Owner>,
    /// The holder's host, process and label.
    pub identity: Option<Identity>,
    /// The time since the grant.
    pub held_for: Option<Duration>,
    /// When the lock would run out without another renewal.
    pub lease_left: Option<Duration>,
}

/// One page of [`Locker::list`].
#[derive(Debug, Clone, PartialEq, Eq, Default)]
pub struct Page {
    /// The locks. A page can be short or empty though more follow.
    pub locks: Vec<LockInfo>,
    /// The cursor for [`List::after`], or `None` on the last page.
    pub next: Option<String>,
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
            if !(1..=MAX_PAGE).contains(&self.limit) {
                return Err(LockError::Config(format!("a page has 1 to {MAX_PAGE} locks")));
            }
            if !self.prefix.is_empty() {
                key::validate(&self.prefix)?;
            }
            let list = || self.locker.backend().list(&self.prefix, self.cursor.as_deref(), self.limit);
            retry("list", self.locker.settings().timeout, list).await
        })
    }
}

impl Locker {
    /// Who holds `key` and how many wait for it, or `None` if it is free.
    ///
    /// ```
    /// # #[tokio::main(flavor = "current_thread")]
    /// # async fn main() -> Result<(), dlock_core::LockError> {
    /// # let locker = dlock_core::Locker::memory();
    /// let _guard = locker.lock("order:42").label("refund").await?;
    /// let lock = locker.inspect("order:42").await?.expect("it is held");
    /// assert_eq!(lock.holders[0].identity.as_ref().unwrap().label, "refund");
    /// assert_eq!(locker.list("order:").await?.locks.len(), 1);
    /// # Ok(())
    /// # }
    /// ```
    pub async fn inspect(&self, key: impl AsRef<str>) -> Result<Option<LockInfo>, LockError> {
        let key = key.as_ref();
        key::validate(key)?;
        retry("inspect", self.settings().timeout, || self.backend().inspect(key)).await
    }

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

    /// Takes `key` from its present holders, and says whether it had any.
    ///
    /// They are told first, so this returns, and the next waiter enters, once they have let go:
    /// at their next renewal, or when their lease ends if they are dead.
    ///
    /// ```
    /// # #[tokio::main(flavor = "current_thread")]
    /// # async fn main() -> Result<(), dlock_core::LockError> {
    /// # let locker = dlock_core::Locker::memory();
    /// let stuck = locker.lock("order:42").await?;
    /// assert!(locker.force_release("order:42").await?);
    /// assert!(stuck.is_lost());
    /// # Ok(())
    /// # }
    /// ```
    ///
    /// # Cancel safety
    ///
    /// Once the holders are marked, dropping this future does not undo it.
    pub async fn force_release(&self, key: impl AsRef<str>) -> Result<bool, LockError> {
        let key = key.as_ref();
        let doomed = self.owners(key).await?;
        if doomed.is_empty() {
            return Ok(false);
        }
        tracing::warn!(key, "forcing a release");
        let revoke = || self.backend().revoke(key, &doomed);
        let mut pauses = Pauses::new();
        loop {
            // Repeated, since a grant that was still under way can wipe the mark.
            retry("revoke", self.settings().timeout, revoke).await?;
            sleep(pauses.next()).await;
            if !self.owners(key).await?.iter().any(|owner| owner.is_some() && doomed.contains(owner)) {
                return Ok(true);
            }
        }
    }

    /// Succeeds if the store answers and would grant a lock. Made for a readiness probe.
    pub async fn health(&self) -> Result<(), LockError> {
        retry("health", self.settings().timeout, || self.backend().health()).await
    }

    async fn owners(&self, key: &str) -> Result<Vec<Option<Owner>>, LockError> {
        let holders = self.inspect(key).await?.map(|lock| lock.holders).unwrap_or_default();
        Ok(holders.into_iter().map(|holder| holder.owner).collect())
    }
}
