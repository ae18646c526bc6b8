#!/usr/bin/env bash
# Installs those of the named Debian packages that are missing. Each argument is
# `package=proof`, where the proof is a command or a file that the package provides.
set -euo pipefail

missing=()
for need in "$@"; do
  proof=${need#*=}
  command -v "$proof" >/dev/null || [ -e "$proof" ] || missing+=("${need%%=*}")
done
[ ${#missing[@]} -gt 0 ] || exit 0

if ! command -v apt-get >/dev/null; then
  echo "Install what these Debian packages provide, then run this again: ${missing[*]}" >&2
  exit 1
fi
as_root=()
[ "$(id -u)" = 0 ] || as_root=(sudo)
echo "Installing ${missing[*]}"
"${as_root[@]}" apt-get update -qq
"${as_root[@]}" env DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends "${missing[@]}"
