//! Crowds on every store, beside 20 held locks and a trickle of ordinary requests.

mod store;
mod watch;

use std::time::Duration;

use dlock_core::{
    LockError, Locker,
    records::{Claimed, Digest, RecordState, Records},
};
use futures_util::future::join_all;

use self::{store::Store, watch::Watch};
use crate::{measure::new_key, report::Report};

const CROWD: usize = 10_000;
const REPLY_BYTES: usize = 100_000;

pub fn new_id() -> Digest {
    let (mut id, key) = ([0; 32], new_key());
    id[..key.len()].copy_from_slice(key.as_bytes());
    id
}

async fn all_at_once<F>(count: usize, call: impl FnMut(usize) -> F) -> Vec<F::Output>
where
    F: Future<Output: Send> + Send + 'static,
{
    join_all((0..count).map(call).map(tokio::spawn)).await.into_iter().map(Result::unwrap).collect()
}

/// Reports how many calls were served, and how many met each error.
fn tally(report: &mut Report, work: &str, outcomes: &[Result<(), LockError>]) {
    let mut codes: Vec<_> =
        outcomes.iter().map(|outcome| outcome.as_ref().map_or_else(LockError::code, |()| "served")).collect();
    codes.sort_unstable();
    for same in codes.chunk_by(|one, other| one == other) {
        report.add(work, same[0], same.len() as f64, None);
    }
}

/// The key is held for two seconds, and then each caller that gets it releases it at once.
async fn one_key(report: &mut Report, store: &Store, locker: &Locker) {
    let (watch, guard) = (Watch::start(locker).await, locker.lock("hot").await.unwrap());
    let callers = all_at_once(CROWD, |_| {
        let lock = locker.lock("hot");
        async { lock.await?.release().await }
    });
    let release = async {
        tokio::time::sleep(Duration::from_secs(2)).await;
        drop(guard);
    };
    let (outcomes, ()) = tokio::join!(callers, release);
    let work = format!("10,000 callers on one key, {}", store.name);
    watch.finish(report, &work).await;
    tally(report, &work, &outcomes);
}

/// Every handler has been admitted before the first one answers, so none can be refused.
async fn many_replies(report: &mut Report, store: &Store, records: &Records) {
    let ids: Vec<_> = (0..CROWD).map(|_| new_id()).collect();
    let mut claims = Vec::new();
    for ids in ids.chunks(100) {
        claims.extend(join_all(ids.iter().map(|id| records.claim(*id, *id))).await);
    }
    let (watch, sent_before) = (Watch::start(records.locker()).await, store.bytes_received().await);
    all_at_once(CROWD, |_| {
        let Some(Ok(Claimed::New(claim))) = claims.pop() else { panic!("a new key") };
        async { claim.complete(noise(REPLY_BYTES).into()).await }
    })
    .await;
    let work = format!("10,000 replies of 100 KB, {}", store.name);
    watch.finish(report, &work).await;
    let sent = store.bytes_received().await.zip(sent_before).map(|(after, before)| after - before);
    let mut stored = 0;
    for ids in ids.chunks(20) {
        for record in join_all(ids.iter().map(|id| records.get(id))).await {
            stored += usize::from(matches!(record.unwrap().unwrap().state, RecordState::Done(_)));
        }
    }
    report.add(&work, "stored", stored as f64, None);
    if let Some(sent) = sent {
        report.add(&work, "bytes sent for 100 stored", 100.0 * sent / (stored * REPLY_BYTES) as f64, None);
    }
}

async fn one_reply(report: &mut Report, store: &Store, records: &Records) {
    let id = new_id();
    let Ok(Claimed::New(claim)) = records.claim(id, id).await else { panic!("a new key") };
    claim.complete(noise(1 << 20).into()).await;
    let watch = Watch::start(records.locker()).await;
    let retry = |_| {
        let records = records.clone();
        async move {
            let claimed = records.claim(id, id).await?;
            assert!(
                matches!(claimed, Claimed::Existing(record) if matches!(record.state, RecordState::Done(_)))
            );
            Ok(())
        }
    };
    let outcomes = all_at_once(15_000, retry).await;
    let work = format!("15,000 retries of one 1 MB reply, {}", store.name);
    watch.finish(report, &work).await;
    tally(report, &work, &outcomes);
}

/// Bytes that a store cannot compress.
fn noise(length: usize) -> Vec<u8> {
    let next = |state: &u64| Some(state.wrapping_mul(6364136223846793005).wrapping_add(1));
    let mut bytes = Vec::with_capacity(length);
    std::iter::successors(Some(1), next).take(length / 8).for_each(|word| bytes.extend(word.to_be_bytes()));
    bytes
}

/// `only` picks the stores whose names contain it.
pub async fn run(report: &mut Report, only: &str) {
    let chosen =
        || store::NAMES.into_iter().filter(|name| name.to_lowercase().contains(&only.to_lowercase()));
    // The replies come last, since the allocator keeps some of their memory.
    for name in chosen() {
        let store = Store::start(name).await;
        let locker = Locker::connect(&store.url).await.unwrap();
        one_key(report, &store, &locker).await;
        if store::WITH_OWN_RECORDS.contains(&name) {
            one_reply(report, &store, &Records::new(&locker).unwrap()).await;
        }
    }
    for name in chosen().filter(|name| store::WITH_OWN_RECORDS.contains(name)) {
        let store = Store::start(name).await;
        many_replies(report, &store, &Records::new(&Locker::connect(&store.url).await.unwrap()).unwrap())
            .await;
    }
}
