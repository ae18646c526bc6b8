#!/usr/bin/env bash
# Every check but the tests.
set -euo pipefail
cd "$(dirname "$0")/.."
tests/install.sh shellcheck=shellcheck eslint=/usr/bin/eslint lua-check=luacheck flake8=/usr/bin/flake8 mypy=/usr/bin/mypy \
  python3-typeshed=/usr/lib/python3/dist-packages/redis-stubs

bench=(--manifest-path tests/bench/Cargo.toml)
frameworks=(--manifest-path examples/frameworks/Cargo.toml)
python3 tests/floors.py
cargo fmt --all --check
cargo fmt "${bench[@]}" --check
cargo fmt "${frameworks[@]}" --check
cargo clippy --workspace --all-features --all-targets -- -D warnings
cargo clippy "${bench[@]}" --target-dir target --ignore-rust-version -- -D warnings
cargo clippy "${frameworks[@]}" --target-dir target -- -D warnings
for feature in "" redis deadpool-redis cluster sentinel postgres sqlite zookeeper tls macros http axum suite testing; do
  cargo clippy -p dlock-core --no-default-features --features "$feature" -- -D warnings
done
for feature in "" postgres sqlite; do
  cargo clippy -p dlock-tower --features "$feature" -- -D warnings
done
RUSTDOCFLAGS="-D warnings" cargo doc --workspace --all-features --no-deps

shellcheck .ci/run tests/*.sh tests/bench/*.sh
NODE_PATH=/usr/share/nodejs /usr/bin/eslint --format unix examples/order-service/src/page
/usr/bin/flake8 --max-line-length 110 tests/interop tests/floors.py
/usr/bin/mypy --strict --cache-dir target/mypy tests/interop tests/floors.py
javac -Xlint:all,-path,-classfile -Werror -d target/java tests/interop/*.java tests/bench/*.java \
  -cp "$(printf '/usr/share/java/%s.jar:' zookeeper curator-client curator-framework curator-recipes)"

# Each file is a whole chunk. The test redis::scripts lints them as they are assembled.
git ls-files -z '*.lua' | xargs -0 luacheck --quiet --std lua51 --read-globals redis KEYS ARGV --
