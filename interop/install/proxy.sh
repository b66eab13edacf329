#!/usr/bin/env bash
# The Python packages that use a key through sovr's proxy.
source "$(dirname "$0")/common.sh"

"$INTEROP/install/jail.sh"

packages=(requests==2.34.2 openai==3.76.1 boto3==1.45.11 grpcio==1.86.1)
prefix=$CACHE/sdks

if [[ $(cat "$prefix/installed" 2>/dev/null) != "${packages[*]}" ]]; then
  say "installing ${packages[*]}"
  /usr/bin/python3 -c 'import ensurepip' 2>/dev/null || apt_install python3-venv
  # The system's Python, since another may lie where the tests' user cannot read.
  /usr/bin/python3 -m venv --clear "$prefix"
  "$prefix/bin/pip" install --quiet --disable-pip-version-check "${packages[@]}"
  # A jail shows the installation that a link on PATH leads to.
  printf '#!/bin/sh\nexec "%s" "$@"\n' "$prefix/bin/python" >"$prefix/bin/sdk-python"
  chmod +x "$prefix/bin/sdk-python"
  ln -sf "$prefix/bin/sdk-python" "$BIN"
  echo "${packages[*]}" >"$prefix/installed"
fi
