#!/usr/bin/env bash
# The ntfy server.
source "$(dirname "$0")/common.sh"

[[ -x $BIN/ntfy ]] && exit
conda_install ntfy 'ntfy=2.21'
ln -sf "$CACHE/ntfy/bin/ntfy" "$BIN"
