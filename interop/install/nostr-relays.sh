#!/usr/bin/env bash
# Two Nostr relays that share no code with each other, each from its makers' Python package.
source "$(dirname "$0")/common.sh"

packages=(nostr-relay==1.14 nostr-sdk==0.45.1)
prefix=$CACHE/nostr-relays

if [[ $(cat "$prefix/installed" 2>/dev/null) != "${packages[*]}" ]]; then
  say "installing ${packages[*]}"
  python3 -m venv --clear "$prefix"
  "$prefix/bin/pip" install --quiet --disable-pip-version-check "${packages[@]}"
  ln -sf "$prefix/bin/nostr-relay" "$BIN"
  printf '#!/bin/sh\nexec "%s" "$@"\n' "$prefix/bin/python" >"$BIN/nostr-sdk-python"
  chmod +x "$BIN/nostr-sdk-python"
  echo "${packages[*]}" >"$prefix/installed"
fi
