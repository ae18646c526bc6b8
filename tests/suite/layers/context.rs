//! The application's task-local values, after a hang-up.

use dlock_core::{LockError, Locker, distributed_lock};
use dlock_tower::{Key, LockLayer};
use tokio::{sync::mpsc, time::sleep};

use super::support::*;

tokio::task_local! {
    static REQUEST_ID: u32;
    static NEVER_SET: u32;
}

type Ids = mpsc::UnboundedSender<Option<u32>>;

async fn pay(ids: Ids) {
    sleep(SECOND).await;
    ids.send(REQUEST_ID.try_get().ok()).unwrap();
}

#[distributed_lock(key = "pay", locker = locker)]
async fn locked_pay(locker: Locker, ids: Ids) -> Result<(), LockError> {
    pay(ids).await;
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn a_carried_value_follows_the_work_of_every_guard() {
    let locker = Locker::builder("memory://").carry(&REQUEST_ID).carry(&NEVER_SET).connect().await.unwrap();
    let (sender, mut ids) = mpsc::unbounded_channel();
    let state = (locker.clone(), sender.clone());
    let (plain, locked) =
        (move |_| pay(sender.clone()), move |_| locked_pay(state.0.clone(), state.1.clone()));
    let apps = [
        App::new(idempotent(&locker), plain.clone()),
        App::new(LockLayer::new(&locker, Key::fixed("a")), plain),
        App::new(tower::layer::util::Identity::new(), locked.clone()),
        App::new(idempotent(&locker), locked),
    ];
    for (app, id) in apps.iter().zip(1..) {
        REQUEST_ID.scope(id, app.hang_up(post("/").key(id.to_string()))).await;
        assert_eq!(ids.recv().await, Some(Some(id)));
    }
}
