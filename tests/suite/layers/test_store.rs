//! The kit that applications test themselves with.

use std::future::pending;

use dlock_core::{LockError, Locker, distributed_lock, testing::TestStore};
use dlock_tests::soon;
use dlock_tower::{HeldLock, Key, LockLayer, Outcome};

use super::support::*;

#[distributed_lock(key = "stock:{sku}")]
async fn reserve(sku: &'static str) -> Result<(), LockError> {
    Ok(())
}

#[tokio::test]
async fn an_outage_runs_nothing_and_leaves_the_key_free() {
    let store = TestStore::start().await;
    let app = App::new(idempotent(&store.locker()), scripted);
    store.set_down(true);
    assert_eq!((&*app.verdict(post("/")).await, app.runs()), ("503 unavailable", 0));
    assert!(store.locker().health().await.is_err());
    store.set_down(false);
    assert_eq!(app.verdict(post("/")).await, "201");
    assert_eq!(app.verdict(post("/")).await, "201 replayed");
}

#[tokio::test]
async fn only_the_next_claim_crashes() {
    let store = TestStore::start().await;
    let layer = idempotent(&store.locker());
    let app = App::new(layer.clone(), scripted);
    app.send(post("/").key("earlier")).await;
    store.crash_next_claim();
    assert_eq!(app.verdict(post("/").key("earlier")).await, "201 replayed");
    app.send(post("/")).await;
    assert_eq!(app.verdict(post("/")).await, "500 outcome-unknown");
    assert_eq!(layer.outcome(&["alice"], "k").await, Ok(Some(Outcome::Unknown)));
    assert_eq!(layer.free(&["alice"], "k").await, Ok(true));
    assert_eq!([app.verdict(post("/")).await, app.verdict(post("/")).await], ["201", "201 replayed"]);
}

#[tokio::test]
async fn a_lock_is_lost_on_command() {
    let store = TestStore::start().await;
    let long_lived = store.builder().lease(3600 * SECOND).connect().await.unwrap();
    let app = App::new(LockLayer::new(long_lived, Key::fixed("a")), |_| pending::<()>());
    let lose = async { tokio::join!(store.lose("a"), app.verdict(post("/"))) };
    assert_eq!((&*soon("it is lost", lose).await.1, app.runs()), ("500 lost", 1));
    assert_eq!(store.held().await, [""; 0]);
}

#[tokio::test]
async fn a_layer_takes_all_of_its_keys_or_none() {
    let store = TestStore::start().await;
    let account = |field| Key::fixed("account").and(Key::json(field));
    let layer = LockLayer::new(store.locker(), account("from")).also(account("to"));
    let app = App::new(layer, async |request: http::Request<_>| {
        let lock: &HeldLock = request.extensions().get().unwrap();
        format!("{} {}", lock.key(), lock.token_of("account:1").is_some())
    });
    assert_eq!(app.send(post("/").body(r#"{"from":2,"to":1}"#)).await.body, "account:2 true");
    assert_eq!(store.locked(), ["account:1", "account:2"]);
    store.set_busy("account:3", true);
    assert_eq!(app.verdict(post("/").body(r#"{"from":1,"to":3}"#)).await, "409 busy");
    assert_eq!(app.verdict(post("/").body(r#"{"from":1}"#)).await, "400 missing-key");
    assert_eq!((store.held().await.len(), app.runs()), (0, 1));
}

#[test]
fn tests_in_parallel_each_have_their_own_default() {
    let started = std::sync::Barrier::new(2);
    let test = |sku| {
        let runtime =
            tokio::runtime::Builder::new_multi_thread().worker_threads(1).enable_all().build().unwrap();
        runtime.block_on(async {
            let store = TestStore::start().await;
            // As the application's own start-up does.
            Locker::set_default(store.locker()).unwrap();
            started.wait();
            tokio::spawn(reserve(sku)).await.unwrap().unwrap();
            started.wait();
            assert_eq!(store.locked(), [format!("stock:{sku}")]);
        });
    };
    std::thread::scope(|threads| {
        threads.spawn(|| test("tea"));
        threads.spawn(|| test("jam"));
    });
}
