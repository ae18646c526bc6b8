//! The tutorial's programs and commands, in one shell, with what they print compared to the page.

use std::{
    fs::{self, File},
    os::unix::process::CommandExt,
    path::Path,
    time::Duration,
};

use dlock_tests::{
    manual::blocks,
    postgres::Postgres,
    process::{Process, free_port},
};
use rustix::process::{Pid, Signal, kill_process_group};
use tempfile::TempDir;
use tokio::time::{sleep, timeout};

use super::{checkout, in_folder, target};

const TUTORIAL: &str = include_str!("../../../docs/tutorial.md");

/// It builds every dependency, and waits for the other builds in its target folder.
const LIMIT: Duration = Duration::from_secs(20 * 60);

/// A shell that leads a process group, so that the instances which it started end with it.
struct Session(Process);

impl Drop for Session {
    fn drop(&mut self) {
        _ = kill_process_group(Pid::from_child(&self.0.0), Signal::KILL);
    }
}

/// The page with our ports, our target folder, and the checkout's versions of other crates.
fn page() -> String {
    // One pass, since a new port may have an old one's digits in it.
    let ports = [free_port(), free_port(), free_port()];
    let mut parts = TUTORIAL.split("300");
    let mut page = parts.next().unwrap().to_owned();
    for part in parts {
        match part.get(..1).and_then(|digit| ports.get(digit.parse::<usize>().ok()?)) {
            Some(port) => page += &format!("{port}{}", &part[1..]),
            None => page += &format!("300{part}"),
        }
    }
    page.replace("target/debug", &format!("'{}/debug'", target().display()))
        .replace("cd shop\n", "cd shop\ncp \"$CHECKOUT/Cargo.lock\" .\n")
}

/// This sees only what has been committed of the libraries.
#[tokio::test]
async fn the_tutorial_does_what_it_says() {
    let (folder, server, page) = (TempDir::new().unwrap(), Postgres::start().await, page());
    let (mut script, mut expected) = (String::new(), Vec::new());
    for (index, block) in blocks(&page).enumerate() {
        match block.kind {
            "sh" => script += &format!("{{\n{}}} >\"$PRINTED/{index}\"\n", block.text),
            "text" => expected.push((index - 1, block.text)),
            _ if block.is_rust() => script += &format!("cat >src/main.rs <<'END'\n{}END\n", block.text),
            kind => panic!("cannot follow a block of {kind}"),
        }
    }
    assert!(expected.len() >= 6, "the page no longer says what its commands print");

    let errors = folder.path().join("errors");
    let mut shell = in_folder("bash", folder.path());
    shell
        .args(["-ec", &script])
        .env("DLOCK", format!("file://{}", checkout().display()))
        .env("PRINTED", folder.path())
        .envs([("PGHOST", "127.0.0.1"), ("PGPORT", &server.port.to_string()), ("PGUSER", "postgres")])
        .stderr(File::create(&errors).unwrap())
        .process_group(0);
    let mut session = Session(Process::spawn(&mut shell));
    let ending = timeout(LIMIT, async {
        loop {
            match session.0.0.try_wait().unwrap() {
                Some(status) => break status,
                None => sleep(Duration::from_millis(100)).await,
            }
        }
    });
    let ending = ending.await;
    assert!(ending.as_ref().is_ok_and(|status| status.success()), "{ending:?}: {}", read(&errors));
    assert!(!read(&errors).contains("warning: unused"), "{}", read(&errors));
    for (index, text) in expected {
        assert_eq!(read(&folder.path().join(index.to_string())), text);
    }
}

fn read(path: &Path) -> String {
    fs::read_to_string(path).unwrap()
}
