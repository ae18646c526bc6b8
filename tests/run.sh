#!/usr/bin/env bash
# Installs the servers that are missing and runs every test. Each test starts its own servers on
# loopback and private ports, and stops them. Arguments go to the test runner, such as a filter.
set -euo pipefail
cd "$(dirname "$0")/.."

tests/install.sh \
  build-essential=cc git=git openssl=openssl curl=curl bsdutils=script \
  redis-server=redis-server redis-tools=redis-cli python3-redis=/usr/lib/python3/dist-packages/redis \
  nutcracker=/usr/sbin/nutcracker lua-check=luacheck \
  default-jdk-headless=javac libslf4j-java=/usr/share/java/slf4j-nop.jar \
  libzookeeper-java=/usr/share/java/zookeeper.jar libcurator-recipes-java=/usr/share/java/curator-recipes.jar \
  postgresql=/usr/lib/postgresql pgbouncer=/usr/sbin/pgbouncer \
  chromium=chromium chromium-driver=chromedriver

# Most tests wait on leases, so more of them than cores can run at once, but many start several servers.
options=(--test-threads "${RUST_TEST_THREADS:-3}" --skip beside_the_release)
echo "SKIPPED: the tests beside the last release, which tests/beside-release.sh runs"
for need in valkey-server=valkey redis-server-6.2=redis_6_2 redis-server-8=redis_8; do
  if ! command -v "${need%=*}" >/dev/null; then
    echo "SKIPPED: the test ${need#*=}, because ${need%=*} is not on PATH"
    options+=(--skip "behaviour::${need#*=}")
  fi
done
cargo test --workspace --all-features --all-targets -- "${options[@]}" --include-ignored "$@"
cargo test --workspace --all-features --doc -- "$@"

if [ -z "${DLOCK_TEST_TAIR_MODULE:-}" ]; then
  echo "NOTE: Tair was played by a stand-in${DLOCK_TEST_TAIR_URL:+ in the fault tests}; docs/contributing/testing.md says how to test the real one"
fi
