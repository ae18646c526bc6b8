#!/usr/bin/env bash
# Every check but the tests.
set -euo pipefail
cd "$(dirname "$0")/.."
tests/install.sh shellcheck=shellcheck lua-check=luacheck flake8=/usr/bin/flake8 mypy=/usr/bin/mypy \
  python3-typeshed=/usr/lib/python3/dist-packages/redis-stubs

bench=(--manifest-path tests/bench/Cargo.toml)
python3 tests/floors.py
cargo fmt --all --check
cargo fmt "${bench[@]}" --check
cargo clippy --workspace --all-features --all-targets -- -D warnings
cargo clippy "${bench[@]}" --target-dir target --ignore-rust-version -- -D warnings
for feature in "" redis deadpool-redis cluster sentinel postgres zookeeper tls macros http axum suite; do
  cargo clippy -p dlock-core --no-default-features --features "$feature" -- -D warnings
done
cargo clippy -p dlock-tower -- -D warnings
RUSTDOCFLAGS="-D warnings" cargo doc --workspace --all-features --no-deps

shellcheck .ci/run tests/*.sh tests/bench/*.sh
/usr/bin/flake8 --max-line-length 110 tests/interop tests/floors.py
/usr/bin/mypy --strict --cache-dir target/mypy tests/interop tests/floors.py
javac -Xlint:all,-path,-classfile -Werror -d target/java tests/interop/*.java \
  -cp "$(printf '/usr/share/java/%s.jar:' zookeeper curator-client curator-framework curator-recipes)"

# A script is checked as the server gets it: behind the files that it builds on.
lua() { cat "$@" | luacheck ${unused:+"$unused"} --quiet --std lua51 --read-globals redis KEYS ARGV --filename "${*: -1}" -; }
redis=dlock-core/src/stores/redis
for script in $redis/records/batch.lua $redis/client/restart.lua tests/src/*/*.lua; do lua "$script"; done
for script in poll timestamp; do lua $redis/{common,revoke}.lua "$redis/$script.lua"; done
lua $redis/queue/lone.lua $redis/common.lua $redis/queue/tokens.lua \
  <(echo "local function slow_path()") $redis/queue/{lock,operations}.lua \
  <(echo end) $redis/queue/batch.lua
# It uses only part of the files that it shares with the batch script.
unused=--no-unused lua $redis/{common,revoke}.lua $redis/queue/{tokens,lock,operate}.lua
