//! Sharing a path with Curator's `InterProcessMutex`.

use std::process::Stdio;

use dlock_tests::{
    PATIENCE, soon,
    zookeeper::{ZooKeeper, java},
};
use tokio::{
    io::{AsyncBufReadExt, AsyncWriteExt, BufReader, Lines},
    process::{Child, ChildStdout, Command},
};

use super::{assert_busy, locker, until_waiting};

struct Curator {
    child: Child,
    answers: Lines<BufReader<ChildStdout>>,
}

impl Curator {
    fn start(port: u16, path: &str) -> Self {
        let mut command =
            Command::from(java(&["curator-client", "curator-framework", "curator-recipes", "guava"]));
        command.arg(concat!(env!("CARGO_MANIFEST_DIR"), "/interop/CuratorMutex.java"));
        command.args([&format!("127.0.0.1:{port}"), path]).stdin(Stdio::piped()).stdout(Stdio::piped());
        let mut child = command.kill_on_drop(true).spawn().unwrap();
        Self { answers: BufReader::new(child.stdout.take().unwrap()).lines(), child }
    }

    async fn send(&mut self, line: impl std::fmt::Display) {
        self.child.stdin.as_mut().unwrap().write_all(format!("{line}\n").as_bytes()).await.unwrap();
    }

    async fn answer(&mut self) -> String {
        soon("Curator answers", self.answers.next_line()).await.unwrap().unwrap()
    }

    async fn ask(&mut self, line: &str) -> String {
        self.send(line).await;
        self.answer().await
    }
}

#[tokio::test]
async fn we_and_curator_exclude_each_other_and_share_a_line() {
    let server = ZooKeeper::start().await;
    let (locker, key) = (locker(server.port, "sequential").await, "order:42");
    let mut curator = Curator::start(server.port, "/order:42");
    for ours in [locker.lock(key), locker.lock_shared(key), locker.permit(key, 2)] {
        let guard = ours.await.unwrap();
        assert_eq!(curator.ask("200").await, "busy");
        guard.release().await.unwrap();
    }

    let guard = locker.lock(key).await.unwrap();
    curator.send(PATIENCE.as_millis()).await;
    until_waiting(&locker, key, 1).await;
    let behind = tokio::spawn(locker.lock(key).into_future());
    until_waiting(&locker, key, 2).await;
    guard.release().await.unwrap();
    assert_eq!(curator.answer().await, "held");
    until_waiting(&locker, key, 1).await;
    assert_eq!(locker.inspect(key).await.unwrap().unwrap().holders[0].owner, None);
    assert!(!behind.is_finished(), "we entered beside Curator");
    assert_eq!(curator.ask("release").await, "released");
    behind.await.unwrap().unwrap().release().await.unwrap();

    // This time the parent is Curator's.
    assert_eq!(curator.ask("60000").await, "held");
    assert_busy(locker.try_lock(key).await);
    assert_busy(locker.lock_shared(key).wait(super::SHORT / 10).await);
    assert_eq!(locker.force_release(key).await, Ok(true));
    drop(locker.lock(key).await.unwrap());
}
