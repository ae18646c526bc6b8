//! Seeing who holds what, and stepping in.

use tokio::time::sleep;

use super::Locker;
use crate::{
    LockError,
    backend::{LockInfo, Owner, Pauses, ServerInfo},
    key,
};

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
        self.ask("inspect", || self.backend().inspect(key)).await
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
        let mut pauses = Pauses::default();
        loop {
            // Repeated, since a grant that was still under way can wipe the mark.
            self.ask("revoke", revoke).await?;
            sleep(pauses.draw()).await;
            if !self.owners(key).await?.iter().any(|owner| owner.is_some() && doomed.contains(owner)) {
                return Ok(true);
            }
        }
    }

    /// Succeeds if the store answers and would grant a lock, and no limit refuses new work. Made for a
    /// readiness probe.
    pub async fn health(&self) -> Result<(), LockError> {
        self.workload().health()?;
        self.ask("health", || self.backend().health()).await
    }

    /// The servers that take writes, and whether they could lose one. Empty for ZooKeeper and memory.
    pub async fn servers(&self) -> Result<Vec<ServerInfo>, LockError> {
        self.ask("servers", || self.backend().servers()).await
    }

    async fn owners(&self, key: &str) -> Result<Vec<Option<Owner>>, LockError> {
        let holders = self.inspect(key).await?.map(|lock| lock.holders).unwrap_or_default();
        Ok(holders.into_iter().map(|holder| holder.owner).collect())
    }
}
