//! A rolling deploy: this build and the last release on the same keys.

use std::process::Command;

use dlock_tests::{
    eventually,
    redis::deployment::{Deployment, Strategy, connect},
    service::Service,
};
use futures_util::future::join_all;
use tempfile::TempDir;

use super::{LEASE, assert_busy, until_waiting};

async fn exclude_each_other(deployment: Deployment) {
    let (url, folder) = (deployment.direct_url(), TempDir::new().unwrap());
    let old = Service::start(|port| {
        let mut command = Command::new(std::env::var("DLOCK_TEST_RELEASE").unwrap() + "/layer-server");
        command.arg(port.to_string()).arg(&url).arg(folder.path()).arg("2s");
        command
    })
    .await;
    let (locker, has_line) = (connect(&url, LEASE).await, deployment.strategy == Strategy::Queue);

    let held = tokio::spawn(old.send("POST /checkout", &[("x-user", "ann"), ("x-script", "wait")], "{}"));
    eventually("the release holds it", || async { folder.path().join("runs").exists() }).await;
    let lock = locker.list("").await.unwrap().locks.remove(0);
    assert_eq!(lock.holders[0].identity.as_ref().unwrap().process, old.process.0.id());
    assert_busy(locker.lock(&lock.key).wait(LEASE * 3 / 2).await);
    std::fs::write(folder.path().join("open"), "").unwrap();
    assert_eq!(held.await.unwrap().status, 201);

    let ask = || old.send("POST /lock", &[], r#"{"order":{"id":7}}"#);
    let name = ask().await.text;
    let guard = locker.lock(&name).by_turns().await.unwrap();
    assert_eq!(ask().await.status, 409);
    let theirs = tokio::spawn(ask());
    if has_line {
        until_waiting(&locker, &name, 1).await;
    }
    let ours = locker.lock(&name);
    let ours = tokio::spawn(async { ours.await?.release().await });
    if has_line {
        until_waiting(&locker, &name, 2).await;
    }
    guard.release().await.unwrap();
    assert_eq!(theirs.await.unwrap().status, 200);
    ours.await.unwrap().unwrap();
}

#[tokio::test]
#[ignore = "needs a build of the last release, so tests/beside-release.sh runs it"]
async fn beside_the_release_locks_exclude_and_follow_each_other() {
    // That server needs records, which Redlock does not keep. The checker covers that.
    let strategies = [Strategy::Queue, Strategy::Poll, Strategy::Timestamp, Strategy::Tair];
    join_all(strategies.map(async |strategy| exclude_each_other(Deployment::start(strategy).await).await))
        .await;
}
