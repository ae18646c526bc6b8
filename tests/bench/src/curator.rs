//! Curator's `InterProcessMutex`, in a JVM of its own.

use std::{process::Stdio, time::Duration};

use dlock_tests::zookeeper::java;
use tokio::{
    io::{AsyncBufReadExt, AsyncWriteExt, BufReader, Lines},
    process::{Child, ChildStdout, Command},
};

pub struct Curator {
    child: Child,
    answers: Lines<BufReader<ChildStdout>>,
}

impl Curator {
    pub fn start(port: u16) -> Self {
        let mut command =
            Command::from(java(&["curator-client", "curator-framework", "curator-recipes", "guava"]));
        command
            .arg(concat!(env!("CARGO_MANIFEST_DIR"), "/CuratorRates.java"))
            .arg(format!("127.0.0.1:{port}"));
        let mut child =
            command.stdin(Stdio::piped()).stdout(Stdio::piped()).kill_on_drop(true).spawn().unwrap();
        Self { answers: BufReader::new(child.stdout.take().unwrap()).lines(), child }
    }

    /// Cycles per second. CuratorRates.java says what `work` can be.
    pub async fn rate(&mut self, work: &str, length: Duration) -> f64 {
        let order = format!("{work} {}\n", length.as_millis());
        self.child.stdin.as_mut().unwrap().write_all(order.as_bytes()).await.unwrap();
        self.answers.next_line().await.unwrap().unwrap().parse().unwrap()
    }
}
