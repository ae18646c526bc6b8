//! Claims, renewals and endings that arrive in order.

use std::time::Duration;

use bytes::Bytes;
use futures_util::future::join_all;

use super::{Store, done, eventually, fresh, rival};
use crate::backend::{ClaimRequest, Ending, Record, RecordState};

pub(super) async fn one_of_many_claims_runs(store: Store) {
    let first = fresh();
    let claims: Vec<_> = (0..20).map(|_| rival(&first)).collect();
    let answers = join_all(claims.iter().map(|claim| store.claim(claim))).await;
    let running = Record::new(first.fingerprint, RecordState::Running, first.origin.as_deref().cloned());
    assert_eq!(answers.into_iter().flatten().collect::<Vec<_>>(), vec![running; 19]);
}

pub(super) async fn a_reply_and_its_origin_are_kept_whole(store: Store) {
    for reply in [Bytes::new(), (0..=255).cycle().take(100_000).collect()] {
        let claim = store.ended(Ending::Done(reply.clone())).await;
        let record =
            Record::new(claim.fingerprint, RecordState::Done(reply), claim.origin.as_deref().cloned());
        let other = ClaimRequest { fingerprint: [0; 32], origin: None, ..rival(&claim) };
        assert_eq!(store.claim(&other).await.as_ref(), Some(&record));
        assert_eq!(store.get(&claim).await, Some(record));
    }
}

pub(super) async fn every_call_answers_the_same_twice(store: Store) {
    for ending in [done("paid"), Ending::Free, Ending::Unknown] {
        let claim = store.running().await;
        assert_eq!(store.claim(&claim).await, None);
        assert!(store.renew(&claim).await && store.renew(&claim).await);
        assert!(store.end(&claim, ending.clone()).await);
        let state = store.state(&claim).await;
        assert!(store.end(&claim, ending.clone()).await, "{ending:?} again");
        assert_eq!(store.state(&claim).await, state);
    }
    let claim = store.ended(done("paid")).await;
    assert!(!store.end(&claim, done("declined")).await);
    assert_eq!(store.state(&claim).await, Some(RecordState::Done("paid".into())));
}

pub(super) async fn only_the_owner_renews_or_ends(store: Store) {
    let claim = store.running().await;
    let other = rival(&claim);
    assert!(!store.renew(&other).await);
    for ending in [done("paid"), Ending::Free, Ending::Unknown] {
        assert!(!store.end(&other, ending).await);
    }
    store.withdraw(&other).await;
    assert_eq!(store.state(&claim).await, Some(RecordState::Running));
    assert!(store.renew(&claim).await && store.end(&claim, Ending::Free).await);
    assert_eq!(store.claim(&rival(&claim)).await, None);
}

pub(super) async fn a_lapsed_claim_is_unknown_until_it_is_renewed_or_ended(store: Store) {
    let claim = store.lapsed().await;
    assert_eq!(store.claim(&rival(&claim)).await.unwrap().state, RecordState::Unknown(claim.owner));
    assert!(store.renew(&claim).await);
    assert_eq!(store.state(&claim).await, Some(RecordState::Running));
    for claim in [store.lapsed().await, store.ended(Ending::Unknown).await] {
        assert!(store.end(&claim, done("paid")).await);
        assert_eq!(store.state(&claim).await, Some(RecordState::Done("paid".into())));
    }
}

pub(super) async fn only_an_unknown_outcome_of_the_same_request_is_taken_over(store: Store) {
    let taker = |claim: &ClaimRequest| ClaimRequest { take_over: true, ..rival(claim) };
    for claim in [store.running().await, store.ended(done("paid")).await] {
        assert!(store.claim(&taker(&claim)).await.is_some());
    }
    for claim in [store.lapsed().await, store.ended(Ending::Unknown).await] {
        assert!(store.claim(&ClaimRequest { fingerprint: [0; 32], ..taker(&claim) }).await.is_some());
        assert_eq!(store.claim(&taker(&claim)).await, None);
        assert!(!store.renew(&claim).await && !store.end(&claim, done("late")).await);
        assert_eq!(store.state(&claim).await, Some(RecordState::Running));
    }
}

pub(super) async fn a_record_that_is_missing_is_written_again(store: Store) {
    let [renewed, paid, unknown] = [fresh(), fresh(), fresh()];
    assert!(store.renew(&renewed).await);
    assert!(store.end(&paid, done("paid")).await && store.end(&unknown, Ending::Unknown).await);
    assert_eq!(store.state(&renewed).await, Some(RecordState::Running));
    assert_eq!(store.state(&paid).await, Some(RecordState::Done("paid".into())));
    assert_eq!(store.state(&unknown).await, Some(RecordState::Unknown(unknown.owner)));
}

pub(super) async fn a_record_goes_after_its_retention(store: Store) {
    for ending in [done("paid"), Ending::Unknown] {
        let claim = ClaimRequest { retention: Duration::from_millis(100), ..fresh() };
        assert!(store.claim(&claim).await.is_none() && store.end(&claim, ending).await);
        eventually("the record goes", || async { store.get(&claim).await.is_none() }).await;
        assert_eq!(store.claim(&rival(&claim)).await, None);
    }
}
