#!/usr/bin/env bash
# The official Python MCP client.
source "$(dirname "$0")/common.sh"

package=mcp==2.4.1
prefix=$CACHE/mcp-python

if [[ $(cat "$prefix/installed" 2>/dev/null) != "$package" ]]; then
  say "installing $package"
  python3 -m venv --clear "$prefix"
  "$prefix/bin/pip" install --quiet --disable-pip-version-check "$package"
  printf '#!/bin/sh\nexec "%s" "$@"\n' "$prefix/bin/python" >"$BIN/mcp-python"
  chmod +x "$BIN/mcp-python"
  echo "$package" >"$prefix/installed"
fi
