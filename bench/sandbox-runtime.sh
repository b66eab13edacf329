#!/usr/bin/env bash
# Installs Anthropic's sandbox-runtime and the programs that it needs, and prints its npm folder.
source "$(dirname "$0")/../interop/install/common.sh"

package=@anthropic-ai/sandbox-runtime
version=0.0.84
prefix=$CACHE/sandbox-runtime-$version

have bwrap socat rg git || apt_install bubblewrap socat ripgrep git
if [[ ! -d $prefix/node_modules/$package ]]; then
  say "installing $package $version"
  npm install --prefix "$prefix" --ignore-scripts --no-audit --no-fund --loglevel=error "$package@$version" >&2
fi
echo "$prefix/node_modules/$package"
