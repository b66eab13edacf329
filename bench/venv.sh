#!/usr/bin/env bash
# Installs the peers' Python packages into a cached environment, and prints its interpreter.
source "$(dirname "$0")/../interop/install/common.sh"

wanted=$(dirname "$0")/requirements.txt
venv=$CACHE/bench-venv

exec 9>"$venv.lock"
flock 9
if ! cmp -s "$wanted" "$venv/installed.txt"; then
  say "installing Python packages"
  python3 -m venv --clear "$venv"
  "$venv/bin/pip" install --quiet --disable-pip-version-check --no-compile --requirement "$wanted" >&2
  cp "$wanted" "$venv/installed.txt"
fi
echo "$venv/bin/python"
