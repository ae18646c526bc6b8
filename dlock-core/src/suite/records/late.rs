//! Calls that arrive after later ones, as those of a connection that was given up can.

use super::{Store, done, fresh, rival};
use crate::backend::{ClaimRequest, Ending, RecordState};

async fn deliver_late(store: &Store, claim: &ClaimRequest) {
    store.claim_late(claim).await;
    store.claim_late(&ClaimRequest { take_over: true, ..claim.clone() }).await;
    assert!(!store.renew(claim).await);
}

pub(super) async fn a_withdrawn_owner_never_comes_back(store: Store) {
    for claim in [fresh(), store.running().await, store.ended(Ending::Unknown).await] {
        store.withdraw(&claim).await;
        store.withdraw(&claim).await;
        deliver_late(&store, &claim).await;
        assert!(!store.end(&claim, Ending::Unknown).await);
        assert_eq!(store.get(&claim).await, None);
        assert_eq!(store.claim(&rival(&claim)).await, None);
    }
}

pub(super) async fn a_bar_outlasts_other_owners(store: Store) {
    let before = fresh();
    let (owner, during) = (rival(&before), rival(&before));
    store.withdraw(&before).await;
    assert_eq!(store.claim(&owner).await, None);
    store.withdraw(&during).await;
    assert!(store.end(&owner, Ending::Unknown).await);
    deliver_late(&store, &during).await;
    assert_eq!(store.state(&owner).await, Some(RecordState::Unknown(owner.owner)));
    assert!(store.end(&owner, Ending::Free).await);
    for claim in [&before, &during] {
        deliver_late(&store, claim).await;
        assert_eq!(store.get(claim).await, None);
    }
}

pub(super) async fn an_ending_is_not_undone_by_its_own_claim_or_renewal(store: Store) {
    let unknown = store.ended(Ending::Unknown).await;
    deliver_late(&store, &unknown).await;
    assert_eq!(store.state(&unknown).await, Some(RecordState::Unknown(unknown.owner)));
    let paid = store.ended(done("paid")).await;
    deliver_late(&store, &paid).await;
    store.withdraw(&paid).await;
    assert!(!store.end(&paid, Ending::Unknown).await && !store.end(&paid, Ending::Free).await);
    assert_eq!(store.state(&paid).await, Some(RecordState::Done("paid".into())));
}

pub(super) async fn an_old_ending_leaves_the_next_owner_alone(store: Store) {
    let old = store.ended(Ending::Unknown).await;
    let next = rival(&old);
    assert!(store.settle(&old, Ending::Free).await);
    deliver_late(&store, &old).await;
    assert!(store.claim(&next).await.is_none() && store.end(&next, Ending::Unknown).await);
    store.withdraw(&old).await;
    assert!(!store.end(&old, Ending::Free).await);
    assert!(!store.settle(&old, Ending::Free).await && !store.settle(&old, done("paid")).await);
    assert_eq!(store.state(&next).await, Some(RecordState::Unknown(next.owner)));
}
