//! Starting `dlockctl`, and reading what it printed.

use std::{
    fs,
    path::PathBuf,
    process::{Command, Stdio},
};

use dlock_tests::{eventually, process::Process, soon};
use rustix::process::{Pid, Signal, kill_process};
use serde_json::Value;
use tempfile::TempDir;

pub(super) const PROGRAM: &str = env!("CARGO_BIN_EXE_dlockctl-under-test");

#[derive(Debug)]
pub(super) struct Ended {
    pub(super) status: i32,
    pub(super) out: String,
    pub(super) err: String,
}

impl Ended {
    #[track_caller]
    pub(super) fn text(self) -> String {
        assert_eq!(self.status, 0, "{self:?}");
        self.out
    }

    #[track_caller]
    pub(super) fn objects(self) -> Vec<Value> {
        self.text().lines().map(|line| serde_json::from_str(line).unwrap()).collect()
    }

    #[track_caller]
    pub(super) fn assert_fails(&self, status: i32, cause: &str) {
        assert!(
            self.status == status && self.err.contains(cause),
            "expected {status} and {cause:?}: {self:?}"
        );
    }
}

/// `dlockctl` on one store, in a folder of its own.
pub(super) struct Ctl {
    url: String,
    folder: TempDir,
}

impl Ctl {
    pub(super) fn on(url: impl Into<String>) -> Self {
        Self { url: url.into(), folder: TempDir::new().unwrap() }
    }

    pub(super) fn program(&self, program: &str) -> Command {
        // A shell starts a background job with SIGINT ignored, and the tests may be such a job.
        let mut command = Command::new("env");
        command
            .args(["--default-signal", program])
            .env("DLOCK_URL", &self.url)
            .env_remove("DLOCK_DB")
            .current_dir(&self.folder)
            .stdin(Stdio::null());
        command
    }

    /// The `words` are split at spaces, and those of `more` are not.
    pub(super) fn command(&self, words: &str, more: &[&str]) -> Command {
        let mut command = self.program(PROGRAM);
        command.args(words.split_whitespace()).args(more);
        command
    }

    pub(super) async fn ask(&self, words: &str) -> Ended {
        self.ask_with(words, &[]).await
    }

    pub(super) async fn ask_with(&self, words: &str, more: &[&str]) -> Ended {
        finish(self.command(words, more)).await
    }

    pub(super) async fn run(&self, flags: &str, script: &str) -> Ended {
        self.ask_with(&format!("run {flags} -- sh -c"), &[script]).await
    }

    pub(super) fn start(&self, flags: &str, script: &str) -> Process {
        Process::spawn(&mut self.command(&format!("run {flags} -- sh -c"), &[script]))
    }

    pub(super) fn path(&self, file: &str) -> PathBuf {
        self.folder.path().join(file)
    }

    pub(super) fn read(&self, file: &str) -> String {
        fs::read_to_string(self.path(file)).unwrap_or_default()
    }

    pub(super) async fn until_lines(&self, file: &str, count: usize) -> String {
        eventually(&format!("{file} has {count} lines"), || async {
            self.read(file).matches('\n').count() >= count
        })
        .await;
        self.read(file)
    }
}

pub(super) async fn finish(command: Command) -> Ended {
    let mut command = tokio::process::Command::from(command);
    let output = soon("dlockctl ends", command.kill_on_drop(true).output()).await.unwrap();
    let [out, err] = [output.stdout, output.stderr].map(|bytes| String::from_utf8(bytes).unwrap());
    Ended { status: output.status.code().unwrap(), out, err }
}

pub(super) async fn status_of(process: &mut Process) -> Option<i32> {
    eventually("dlockctl ends", || std::future::ready(process.0.try_wait().unwrap().is_some())).await;
    process.0.wait().unwrap().code()
}

pub(super) fn signal(process: &Process, signal: Signal) {
    kill_process(Pid::from_child(&process.0), signal).unwrap();
}
