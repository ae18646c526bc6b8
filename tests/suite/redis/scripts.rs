//! The linter on each script as the server gets it. tests/lint.sh reads the files that they are made of.

use std::{collections::HashSet, process::Command, sync::Arc};

use dlock_core::records::Records;
use dlock_tests::redis::{
    Tair, Words,
    deployment::{Strategy, connect},
    rewriter,
};
use parking_lot::Mutex;
use tempfile::TempDir;

use super::LEASE;

#[tokio::test]
async fn every_assembled_script_passes_luacheck() {
    let (tair, sources) = (Tair::start().await, Arc::new(Mutex::new(HashSet::new())));
    let seen = sources.clone();
    let collect = move |words: &mut Words| {
        if words[0] == b"EVAL" {
            seen.lock().insert(words[1].clone());
        }
    };
    let (port, _proxy) = rewriter(tair.port, collect).await;
    for _ in 0..2 {
        for strategy in [Strategy::Queue, Strategy::Poll, Strategy::Timestamp, Strategy::Tair] {
            let locker = connect(strategy.url([port]), LEASE).await;
            let (first, second) = tokio::join!(locker.lock("a"), locker.lock("b"));
            first.unwrap().release().await.and(second.unwrap().release().await).unwrap();
            Records::new(&locker).unwrap().get(&[0; 32]).await.unwrap();
        }
        tair.redis.evict_volatile_keys().await;
    }
    let (folder, sources) = (TempDir::new().unwrap(), sources.lock());
    assert!(sources.len() >= 13, "only {} scripts", sources.len());
    for (number, source) in sources.iter().enumerate() {
        std::fs::write(folder.path().join(format!("{number}.lua")), source).unwrap();
    }
    let mut lint = Command::new("luacheck");
    lint.arg(folder.path()).args("--std lua51 --globals KEYS ARGV --read-globals redis".split(' '));
    // The loader is also in scripts that require nothing.
    let output = lint.args(["--ignore", "211/require"]).output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stdout));
}
