//! A `Locker` that is used from more than one runtime.

use dlock_tests::soon;
use tokio::{
    runtime::{Builder, Runtime},
    sync::oneshot,
    task::spawn_blocking,
};

use super::{STRATEGIES, Scene, locker};

fn runtime() -> Runtime {
    Builder::new_current_thread().enable_all().build().unwrap()
}

#[tokio::test]
async fn a_removal_outlives_the_runtime_of_its_caller() {
    let scene = Scene::start().await;
    for strategy in STRATEGIES {
        let locker = locker(scene.server.port, strategy).await;
        let guard = locker.lock("a").await.unwrap();
        // The join blocks the session's runtime, so no reply comes while the other one lives.
        std::thread::spawn(|| runtime().block_on(async { drop(guard) })).join().unwrap();
        scene.until_gone("/a").await;
    }
}

#[tokio::test]
async fn a_waiter_outlives_the_runtime_of_its_session() {
    let scene = Scene::start().await;
    let port = scene.server.port;
    let guard = locker(port, "watch").await.lock("a").await.unwrap();
    let ((made, other), (stop, stopped)) = (oneshot::channel(), oneshot::channel::<()>());
    let host = spawn_blocking(move || {
        runtime().block_on(async {
            _ = made.send(locker(port, "watch").await);
            _ = stopped.await;
        });
    });
    let other = other.await.unwrap();
    let waiter = tokio::spawn(other.lock("a").into_future());
    scene.until_watches(1).await;
    other.health().await.unwrap();
    drop(stop);
    host.await.unwrap();
    guard.release().await.unwrap();
    soon("the waiter enters", waiter).await.unwrap().unwrap().release().await.unwrap();
}
