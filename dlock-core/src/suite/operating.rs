//! Inspecting, listing and forcing.

use std::collections::BTreeSet;

use super::{Context, LEASE, list_all};
use crate::backend::Shape;

pub(super) async fn inspect_shows_the_holder(context: Context) {
    let ((one, other), key) = (context.pair().await, context.key("a"));
    other.health().await.unwrap();
    assert_eq!(other.inspect(&key).await, Ok(None));
    let label = "night|ly <job> 夜!";
    let _guard = one.lock(&key).label(label).await.unwrap();
    let held_for = async || other.inspect(&key).await.unwrap()?.holders[0].held_for;
    super::eventually("the time held grows", || async { held_for().await > Some(LEASE / 4) }).await;
    let lock = other.inspect(&key).await.unwrap().unwrap();
    assert_eq!((lock.key.as_str(), lock.shape, lock.holders.len()), (key.as_str(), Shape::Exclusive, 1));
    let holder = &lock.holders[0];
    assert_eq!(holder.identity, Some(one.identity().labelled(label.into()).unwrap()));
    assert!(holder.held_for.is_some_and(|held| held < super::PATIENCE), "{holder:?}");
    assert!(holder.lease_left.is_none_or(|left| !left.is_zero() && left <= LEASE), "{holder:?}");
}

pub(super) async fn list_pages_through_a_prefix(context: Context) {
    let (one, other) = context.pair().await;
    let inside: BTreeSet<_> = (0..25).map(|number| context.key(&format!("[a]*/{number}"))).collect();
    let _guard =
        one.lock_all(inside.iter().chain([&context.key("a/0"), &context.key("[a]x/0")])).await.unwrap();
    let listed = list_all(&other, &context.key("[a]*"), 10).await;
    assert_eq!(listed.into_iter().map(|lock| lock.key).collect::<BTreeSet<_>>(), inside);
}

pub(super) async fn force_release_tells_the_holder_first(context: Context) {
    let ((one, other), key) = (context.pair().await, context.key("a"));
    assert_eq!(other.force_release(&key).await, Ok(false));
    let stuck = one.lock(&key).await.unwrap();
    let successor = async {
        let successor = other.lock(&key).await.unwrap();
        assert!(stuck.is_lost(), "the successor entered beside a trusting holder");
        successor
    };
    let (forced, successor) = tokio::join!(other.force_release(&key), successor);
    assert_eq!(forced, Ok(true));
    assert!(successor.token() > stuck.token());
    super::assert_busy(one.lock(&key).wait(LEASE / 2).await);
    successor.release().await.unwrap();
}

pub(super) async fn force_release_ends_every_reader(context: Context) {
    let ((one, other), key) = (context.pair().await, context.key("a"));
    let readers = [one.lock_shared(&key).await.unwrap(), other.lock_shared(&key).await.unwrap()];
    let lock = other.inspect(&key).await.unwrap().unwrap();
    assert_eq!((lock.shape, lock.holders.len()), (Shape::Shared, 2));
    assert_eq!(other.force_release(&key).await, Ok(true));
    assert!(readers.iter().all(|reader| reader.is_lost()));
    drop(one.lock(&key).await.unwrap());
}

pub(super) async fn force_release_frees_a_lock_that_is_kept_past_its_guard(context: Context) {
    let ((one, other), key) = (context.pair().await, context.key("a"));
    assert_eq!(one.run_once(&key, super::PATIENCE * 60, async {}).await, Ok(Some(())));
    assert_eq!(other.force_release(&key).await, Ok(true));
    drop(other.lock(&key).await.unwrap());
}
