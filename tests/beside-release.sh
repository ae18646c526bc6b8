#!/usr/bin/env bash
# Builds the servers of the last release from git, and runs the tests that put them beside this build.
set -euo pipefail
cd "$(dirname "$0")/.."

release=4fc7a35
source=target/release-$release
mkdir -p "$source"
git archive "$release" | tar -x -C "$source"
cargo build --manifest-path "$source/Cargo.toml" --workspace --all-features --bins --target-dir "$source/target"
DLOCK_TEST_RELEASE=$PWD/$source/target/debug \
  cargo test --workspace --all-features --test suite -- --ignored beside_the_release
