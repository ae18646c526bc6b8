//! Following the README and the tutorial: `cargo run`, and crates outside the workspace.

mod frameworks;
mod tutorial;

use std::{
    fs,
    path::{Path, PathBuf},
    process::Command,
};

use dlock_tests::{manual::blocks, process::free_port, redis::Redis, service::Service};
use tempfile::TempDir;

const README: &str = include_str!("../../../README.md");

fn checkout() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).parent().unwrap().into()
}

/// Apart from the suite's own, whose features differ. It is kept, so that only the first run is slow.
fn target() -> PathBuf {
    Path::new(env!("CARGO_TARGET_TMPDIR")).join("newcomer")
}

fn in_folder(program: &str, folder: &Path) -> Command {
    let mut command = Command::new(program);
    command.current_dir(folder).env("CARGO_TARGET_DIR", target()).env("CHECKOUT", checkout());
    command.env("CARGO_PROFILE_DEV_DEBUG", "false").env("CARGO_INCREMENTAL", "0");
    command
}

fn shell(folder: &Path, script: &str) {
    let output = in_folder("sh", folder).args(["-ec", script]).output().unwrap();
    assert!(output.status.success(), "{script}\n{}", String::from_utf8_lossy(&output.stderr));
}

/// The README's first code block that holds `text`.
fn block(text: &str) -> &'static str {
    blocks(README).find(|block| block.text.contains(text)).unwrap().text
}

/// Builds and tries the README's program, after `install` has added dlock to a new crate.
async fn follow_the_readme(name: &str, install: &str) {
    let (folder, redis, port) = (TempDir::new().unwrap(), Redis::start().await, free_port());
    // The checkout's lock file pins the other crates, so that a release of theirs cannot fail this.
    shell(
        folder.path(),
        &format!("cargo init --name {name} --vcs none\ncp \"$CHECKOUT/Cargo.lock\" .\n{install}"),
    );
    let program =
        block("async fn main").replace("6379", &redis.port.to_string()).replace("3000", &port.to_string());
    // With the default features, a URL that needs another one says which.
    let probe = r#"for (url, feature) in [("zookeeper", "`zookeeper`"), ("redis+cluster", "`cluster`"),
            ("redis+sentinel", "`sentinel`"), ("rediss", "`tls`")] {
        let error = Locker::connect(format!("{url}://127.0.0.1:REDIS")).await.unwrap_err();
        assert!(error.to_string().contains(feature), "{error}");
    }
    let locker ="#;
    let program = program.replacen("let locker =", &probe.replace("REDIS", &redis.port.to_string()), 1);
    fs::write(folder.path().join("src/main.rs"), program).unwrap();
    shell(folder.path(), "cargo build");

    let service = Service::start_on(port, Command::new(target().join("debug").join(name))).await;
    let reply = service.send("POST /stock/apple/reserve", &[], "").await;
    assert!(reply.text.starts_with("reserved apple with fencing token"), "{reply:?}");
    let checkout = || service.send("POST /checkout", &[("x-user-id", "ann")], "{}");
    let (one, other) = tokio::join!(checkout(), checkout());
    assert_eq!((one.status.min(other.status), one.status.max(other.status)), (200, 409));
    assert!(!redis.keys().await.is_empty());
}

/// This one sees only what has been committed.
#[tokio::test]
async fn a_crate_uses_dlock_from_its_git_url() {
    follow_the_readme("from-git", &format!("DLOCK=\"file://$CHECKOUT\"\n{}", block("cargo add --git"))).await;
}

#[tokio::test]
async fn a_crate_uses_dlock_from_its_packages() {
    let install = format!(
        r#"cargo package --manifest-path "$CHECKOUT/Cargo.toml" --allow-dirty --no-verify -p dlock-macros -p dlock-core -p dlock-tower
        printf '[patch.crates-io]\n' >> Cargo.toml
        for name in dlock-macros dlock-core dlock-tower; do
            tar -xmzf "$CARGO_TARGET_DIR/package/$name-{version}.crate"
            test -s "$name-{version}/LICENSE-MIT" -a -s "$name-{version}/README.md"
            printf '%s.path = "%s"\n' "$name" "$name-{version}" >> Cargo.toml
        done
        cargo add --path dlock-core-{version}
        cargo add --path dlock-tower-{version}
        cargo add axum tokio --features tokio/full"#,
        version = env!("CARGO_PKG_VERSION")
    );
    follow_the_readme("from-packages", &install).await;
}

#[tokio::test]
async fn cargo_run_starts_the_order_service() {
    shell(&checkout(), "cargo run -- --help");
    let service = Service::start(|port| {
        let mut command = Command::new(target().join("debug/order-service"));
        command.env("ORDERS_LISTEN", format!("127.0.0.1:{port}"));
        command
    });
    assert_eq!(service.await.get("/healthz").await.status, 200);
}
