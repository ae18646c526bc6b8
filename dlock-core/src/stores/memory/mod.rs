//! The store inside the process, with real leases, order and tokens.

mod lock;
mod record_table;
mod records;

use std::{
    collections::BTreeMap,
    fmt,
    ops::Bound,
    sync::Arc,
    time::{Duration, SystemTime},
};

use futures_util::future::ready;
use parking_lot::Mutex;
use tokio::{
    sync::{Notify, watch},
    time::Instant,
};

use self::{lock::Lock, records::MemoryRecords};
use crate::{
    LockError,
    backend::{
        Answer, Backend, Contender, Grant, LockInfo, Owner, Page, RecordStore, Request, Shape, StoreUrl,
        contend, until,
    },
};

const DEFAULT_RECORD_BYTES: usize = 256 << 20;

pub(crate) fn connect(mut url: StoreUrl) -> Result<Box<dyn Backend>, LockError> {
    if !url.is_bare() {
        return Err(LockError::config("`memory://` takes no host, user or path"));
    }
    // No other client shares this store, so the prefix changes nothing.
    url.options.prefix();
    let record_bytes = url.options.parsed("record_bytes", "a number of bytes")?;
    url.options.finish()?;
    Ok(Box::new(MemoryBackend::new(record_bytes.unwrap_or(DEFAULT_RECORD_BYTES))))
}

/// The store behind `memory://`. Clones share their locks, so `Locker`s built on them contend.
///
/// ```
/// use dlock_core::{Locker, backend::MemoryBackend};
///
/// let store = MemoryBackend::default();
/// let (one, other) = (Locker::from_backend(store.clone()), Locker::from_backend(store));
/// ```
#[derive(Clone)]
pub struct MemoryBackend {
    table: Arc<Mutex<Table>>,
    revocations: watch::Sender<()>,
    records: Arc<MemoryRecords>,
}

#[derive(Default)]
struct Table {
    locks: BTreeMap<String, Lock>,
    last_token: u64,
}

impl Table {
    /// Never below the clock, so that tokens rise across restarts of the process.
    fn next_token(&mut self) -> u64 {
        let micros = SystemTime::UNIX_EPOCH.elapsed().map_or(0, |since| since.as_micros() as u64);
        self.last_token = micros.max(self.last_token + 1);
        self.last_token
    }
}

impl MemoryBackend {
    fn new(record_bytes: usize) -> Self {
        let records = Arc::new(MemoryRecords::new(record_bytes));
        Self { table: Arc::default(), revocations: watch::Sender::new(()), records }
    }

    /// Runs `change` on the key's lock, and forgets the lock if that leaves it unused.
    fn with_lock<T>(&self, key: &str, change: impl FnOnce(&mut Lock) -> T) -> Option<T> {
        let mut table = self.table.lock();
        let lock = table.locks.get_mut(key)?;
        lock.drop_expired();
        let result = change(lock);
        if lock.is_unused() {
            table.locks.remove(key);
        }
        Some(result)
    }
}

impl Default for MemoryBackend {
    fn default() -> Self {
        Self::new(DEFAULT_RECORD_BYTES)
    }
}

impl fmt::Debug for MemoryBackend {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("MemoryBackend").field("locks", &self.table.lock().locks.len()).finish()
    }
}

struct Waiter<'a> {
    store: &'a MemoryBackend,
    request: &'a Arc<Request>,
    wake: Arc<Notify>,
    look_again: Option<Instant>,
}

impl Contender for Waiter<'_> {
    async fn attempt(&mut self) -> Result<Option<Grant>, LockError> {
        let sent = Instant::now();
        let mut table = self.store.table.lock();
        let lock = table.locks.entry(self.request.key.clone()).or_default();
        lock.drop_expired();
        if lock.enter(self.request, &self.wake)? {
            return Ok(Some(Grant { token: table.next_token(), sent, lease: self.request.lease }));
        }
        self.look_again = Some(lock.next_look(self.request));
        Ok(None)
    }

    async fn pause(&mut self) -> Option<Grant> {
        until(self.look_again, self.wake.notified()).await;
        None
    }
}

impl Backend for MemoryBackend {
    fn acquire<'a>(&'a self, request: &'a Arc<Request>) -> Answer<'a, Grant> {
        Box::pin(contend(request, Waiter { store: self, request, wake: Arc::default(), look_again: None }))
    }

    fn renew<'a>(&'a self, request: &'a Arc<Request>, lease: Duration) -> Answer<'a, Option<Duration>> {
        let renewed = self.with_lock(&request.key, |lock| lock.renew(request.owner, lease));
        Box::pin(ready(Ok(renewed.unwrap_or(false).then_some(lease))))
    }

    fn release(&self, request: &Arc<Request>) -> Answer<'static, ()> {
        self.with_lock(&request.key, |lock| lock.leave(request.owner));
        Box::pin(ready(Ok(())))
    }

    fn inspect<'a>(&'a self, key: &'a str) -> Answer<'a, Option<LockInfo>> {
        Box::pin(ready(Ok(self.with_lock(key, |lock| lock.describe(key)).flatten())))
    }

    fn health(&self) -> Answer<'_, ()> {
        Box::pin(ready(Ok(())))
    }

    fn list<'a>(&'a self, prefix: &'a str, cursor: Option<&'a str>, limit: usize) -> Answer<'a, Page> {
        let table = self.table.lock();
        let start = cursor.map_or(Bound::Included(prefix), Bound::Excluded);
        let named = table.locks.range::<str, _>((start, Bound::Unbounded));
        let named = named.take_while(|(key, _)| key.starts_with(prefix));
        let locks: Vec<_> = named.filter_map(|(key, lock)| lock.describe(key)).take(limit).collect();
        let next = locks.last().filter(|_| locks.len() == limit).map(|lock| lock.key.clone());
        Box::pin(ready(Ok(Page { locks, next })))
    }

    fn revoke<'a>(&'a self, key: &'a str, owners: &'a [Option<Owner>]) -> Answer<'a, ()> {
        self.with_lock(key, |lock| owners.iter().flatten().for_each(|owner| lock.revoke(*owner)));
        self.revocations.send_replace(());
        Box::pin(ready(Ok(())))
    }

    fn supports(&self, _: Shape) -> bool {
        true
    }

    fn supports_turns(&self) -> bool {
        true
    }

    fn draw_tokens<'a>(&'a self, _: &'a Request, count: u64) -> Answer<'a, Vec<u64>> {
        let mut table = self.table.lock();
        Box::pin(ready(Ok((0..count).map(|_| table.next_token()).collect())))
    }

    fn doubts(&self) -> Option<watch::Receiver<()>> {
        Some(self.revocations.subscribe())
    }

    fn records(&self) -> Option<Arc<dyn RecordStore>> {
        Some(self.records.clone())
    }
}
