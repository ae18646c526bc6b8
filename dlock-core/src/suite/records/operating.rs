//! Settling and listing.

use super::{Store, answer, done, fresh};
use crate::backend::{Ending, Progress, RecordId, RecordInfo, RecordState};

pub(super) async fn only_an_unknown_outcome_is_settled(store: Store) {
    let revived = store.lapsed().await;
    assert!(store.renew(&revived).await);
    for claim in [revived, store.ended(done("paid")).await] {
        let record = store.get(&claim).await;
        assert!(!store.settle(&claim, Ending::Free).await && !store.settle(&claim, done("by hand")).await);
        assert_eq!(store.get(&claim).await, record);
    }
    assert!(!store.settle(&fresh(), done("by hand")).await);
    for (ending, state) in
        [(Ending::Free, None), (done("by hand"), Some(RecordState::Done("by hand".into())))]
    {
        for claim in [store.lapsed().await, store.ended(Ending::Unknown).await] {
            assert!(store.settle(&claim, ending.clone()).await && store.settle(&claim, ending.clone()).await);
            assert!(!store.renew(&claim).await);
            assert_eq!(store.state(&claim).await, state);
        }
    }
}

pub(super) async fn a_listing_pages_through_each_state(store: Store) {
    let (withdrawn, mut made) = (store.running().await, vec![(store.lapsed().await, Progress::Unknown)]);
    store.withdraw(&withdrawn).await;
    for _ in 0..4 {
        made.push((store.running().await, Progress::Running));
        made.push((store.ended(Ending::Unknown).await, Progress::Unknown));
        made.push((store.ended(done("paid")).await, Progress::Done));
    }
    made.sort_by_key(|(claim, _)| claim.key);
    for wanted in [None, Some(Progress::Running), Some(Progress::Unknown), Some(Progress::Done)] {
        let mut page = answer(|| store.0.list(wanted, None, 3)).await;
        let mut listed = page.records;
        while let Some(cursor) = page.next {
            page = answer(|| store.0.list(wanted, Some(&cursor), 3)).await;
            listed.append(&mut page.records);
        }
        listed.retain(|info| {
            made.iter().map(|(claim, _)| claim).chain([&withdrawn]).any(|claim| claim.key == info.id.0)
        });
        listed.sort_by_key(|info| info.id);
        listed.dedup();
        let expected = made.iter().filter(|(_, progress)| wanted.is_none_or(|wanted| wanted == *progress));
        let expected = expected.map(|(claim, progress)| {
            RecordInfo::new(RecordId(claim.key), *progress, claim.origin.as_deref().cloned())
        });
        assert_eq!(listed, expected.collect::<Vec<_>>());
    }
    assert!(store.0.list(None, Some("not a cursor"), 3).await.is_err());
}
