#!/usr/bin/env bash
# A Node that runs TypeScript (22.18 or later), and the locked npm packages.
source "$(dirname "$0")/common.sh"

if ! node -e 'process.exit(process.features.typescript ? 0 : 1)' 2>/dev/null; then
  conda_install node 'nodejs>=22.18,<23'
  ln -sf "$CACHE"/node/bin/{node,npm} "$BIN"
  hash -r
fi

cd "$INTEROP" || exit
if ! cmp -s package-lock.json node_modules/.installed-lock; then
  say "installing npm packages"
  npm ci --loglevel=error >&2
  cp package-lock.json node_modules/.installed-lock
fi
