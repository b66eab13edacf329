# shellcheck shell=bash
# Sourced by `run` and every install script. Installed programs land in $BIN.
set -euo pipefail

INTEROP=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)
CACHE=${SOVR_INTEROP_CACHE:-${XDG_CACHE_HOME:-$HOME/.cache}/sovr-interop}
BIN=$CACHE/bin
mkdir -p "$BIN"
export INTEROP PATH=$BIN:$PATH

say() { echo "interop: $*" >&2; }
die() { say "$@"; exit 1; }
have() { local program; for program; do command -v "$program" >/dev/null || return 1; done; }

# apt_install PACKAGE...: onto the system, which needs root.
apt_install() {
  if ! have apt-get || ((EUID != 0)); then die "install these Debian packages, then run again: $*"; fi
  say "installing $*"
  apt-get -qq update
  DEBIAN_FRONTEND=noninteractive apt-get -qq -y -o DPkg::Lock::Timeout=300 --no-install-recommends install "$@" >/dev/null
}

# conda_install NAME SPEC...: from conda-forge into $CACHE/NAME.
conda_install() {
  local prefix=$CACHE/$1
  shift
  have micromamba || die "micromamba is needed to install $*; install either one, then run again"
  say "installing $*"
  rm -rf "$prefix"
  micromamba create --quiet --yes --prefix "$prefix" --channel conda-forge "$@" >/dev/null
}
