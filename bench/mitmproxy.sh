#!/usr/bin/env bash
# Installs mitmproxy into an environment of its own, and prints the path of mitmdump.
source "$(dirname "$0")/../interop/install/common.sh"

version=12.3.2
name=mitmproxy-$version
prefix=$CACHE/$name

exec 9>"$prefix.lock"
flock 9
if [[ ! -x $prefix/bin/mitmdump ]]; then
  # It needs a newer Python than Debian 12 has.
  conda_install "$name" python=3.13 pip
  say "installing mitmproxy $version"
  "$prefix/bin/pip" install --quiet --disable-pip-version-check --root-user-action=ignore "mitmproxy==$version" >&2
fi
echo "$prefix/bin/mitmdump"
