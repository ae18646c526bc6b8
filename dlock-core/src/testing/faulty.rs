//! The memory store behind a set of switches.

use std::{collections::HashSet, future::ready, sync::Arc, time::Duration};

use parking_lot::{Mutex, MutexGuard};
use tokio::sync::watch;

use crate::{
    LockError, Locker,
    backend::{
        Answer, Backend, ClaimRequest, Digest, Ending, Grant, LockInfo, MemoryBackend, Owner, Page, Progress,
        Record, RecordPage, RecordStore, Request, Shape,
    },
};

#[derive(Default)]
pub(super) struct Faults {
    pub(super) is_down: bool,
    pub(super) busy: HashSet<String>,
    pub(super) crashes_next_claim: bool,
    crashed: HashSet<Owner>,
}

#[derive(Clone)]
pub(super) struct Faulty {
    locks: MemoryBackend,
    records: Arc<dyn RecordStore>,
    faults: Arc<Mutex<Faults>>,
    granted: watch::Sender<Vec<String>>,
}

impl Default for Faulty {
    fn default() -> Self {
        let locks = MemoryBackend::default();
        let records = locks.records().expect("the memory store keeps records");
        Self { locks, records, faults: Arc::default(), granted: watch::Sender::default() }
    }
}

impl Faulty {
    pub(super) fn faults(&self) -> MutexGuard<'_, Faults> {
        self.faults.lock()
    }

    pub(super) fn granted(&self) -> Vec<String> {
        self.granted.borrow().clone()
    }

    pub(super) async fn held(&self) -> Vec<String> {
        let page = self.locks.list("", None, usize::MAX).await.expect("the memory store answers");
        page.locks.into_iter().filter(|lock| !lock.holders.is_empty()).map(|lock| lock.key).collect()
    }

    pub(super) async fn lose(&self, key: &str) {
        let mut grants = self.granted.subscribe();
        let operator = Locker::from_backend(self.locks.clone());
        while !operator.force_release(key).await.expect("the key is a valid name") {
            _ = grants.changed().await;
        }
    }

    fn check(&self) -> Result<(), LockError> {
        if self.faults().is_down { Err(LockError::unavailable("the test has set it down")) } else { Ok(()) }
    }

    fn unless_down<'a, T: Send + 'a>(&self, call: impl FnOnce() -> Answer<'a, T>) -> Answer<'a, T> {
        self.check().map_or_else(|error| Box::pin(ready(Err(error))) as Answer<'a, T>, |()| call())
    }
}

impl Backend for Faulty {
    fn acquire<'a>(&'a self, request: &'a Arc<Request>) -> Answer<'a, Grant> {
        self.unless_down(|| {
            Box::pin(async move {
                if self.faults().busy.contains(&request.key) {
                    return Err(request.busy());
                }
                let grant = self.locks.acquire(request).await?;
                self.granted.send_modify(|granted| granted.push(request.key.clone()));
                Ok(grant)
            })
        })
    }

    fn renew<'a>(&'a self, request: &'a Arc<Request>, lease: Duration) -> Answer<'a, Option<Duration>> {
        self.unless_down(|| self.locks.renew(request, lease))
    }

    fn release(&self, request: &Arc<Request>) -> Answer<'static, ()> {
        self.unless_down(|| self.locks.release(request))
    }

    fn inspect<'a>(&'a self, key: &'a str) -> Answer<'a, Option<LockInfo>> {
        self.unless_down(|| self.locks.inspect(key))
    }

    fn health(&self) -> Answer<'_, ()> {
        self.unless_down(|| self.locks.health())
    }

    fn list<'a>(&'a self, prefix: &'a str, cursor: Option<&'a str>, limit: usize) -> Answer<'a, Page> {
        self.unless_down(|| self.locks.list(prefix, cursor, limit))
    }

    fn revoke<'a>(&'a self, key: &'a str, owners: &'a [Option<Owner>]) -> Answer<'a, ()> {
        self.unless_down(|| self.locks.revoke(key, owners))
    }

    fn supports(&self, shape: Shape) -> bool {
        self.locks.supports(shape)
    }

    fn supports_turns(&self) -> bool {
        true
    }

    /// With none, each turn has one holder, so the test sees every grant.
    fn draw_tokens<'a>(&'a self, _: &'a Request, _: u64) -> Answer<'a, Vec<u64>> {
        Box::pin(ready(Ok(Vec::new())))
    }

    fn doubts(&self) -> Option<watch::Receiver<()>> {
        self.locks.doubts()
    }

    fn records(&self) -> Option<Arc<dyn RecordStore>> {
        Some(Arc::new(self.clone()))
    }
}

impl RecordStore for Faulty {
    fn reach(&self, _: &Digest) -> Result<(), LockError> {
        self.check()
    }

    fn claim<'a>(&'a self, claim: &'a ClaimRequest) -> Answer<'a, Option<Record>> {
        self.unless_down(|| {
            Box::pin(async move {
                let in_the_way = self.records.claim(claim).await?;
                let mut faults = self.faults();
                if in_the_way.is_none() && std::mem::take(&mut faults.crashes_next_claim) {
                    faults.crashed.insert(claim.owner);
                }
                Ok(in_the_way)
            })
        })
    }

    fn renew<'a>(&'a self, claim: &'a ClaimRequest) -> Answer<'a, bool> {
        self.unless_down(|| self.records.renew(claim))
    }

    fn end<'a>(&'a self, claim: &'a ClaimRequest, ending: &'a Ending) -> Answer<'a, bool> {
        let ending = if self.faults().crashed.contains(&claim.owner) { &Ending::Unknown } else { ending };
        self.unless_down(|| self.records.end(claim, ending))
    }

    fn withdraw<'a>(&'a self, claim: &'a ClaimRequest) -> Answer<'a, ()> {
        self.unless_down(|| self.records.withdraw(claim))
    }

    fn settle<'a>(&'a self, claim: &'a ClaimRequest, ending: &'a Ending) -> Answer<'a, bool> {
        self.unless_down(|| self.records.settle(claim, ending))
    }

    fn get<'a>(&'a self, key: &'a Digest) -> Answer<'a, Option<Record>> {
        self.unless_down(|| self.records.get(key))
    }

    fn list<'a>(
        &'a self,
        progress: Option<Progress>,
        cursor: Option<&'a str>,
        limit: usize,
    ) -> Answer<'a, RecordPage> {
        self.unless_down(|| self.records.list(progress, cursor, limit))
    }
}
