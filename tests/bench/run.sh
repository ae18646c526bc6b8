#!/usr/bin/env bash
# Runs the benchmarks. `--help` lists them; docs/performance.md has the results.
set -euo pipefail
cd "$(dirname "$0")/../.."
# The rig tunes its JVMs for a quick start, and this tunes them back for speed.
export _JAVA_OPTIONS="-XX:TieredStopAtLevel=4 -Xmx2g"
exec cargo run --release --ignore-rust-version --manifest-path tests/bench/Cargo.toml --target-dir target -- "$@"
