#!/usr/bin/env bash
# Debian's PgBouncer, unpacked into the cache: installing the package would start a system service.
source "$(dirname "$0")/common.sh"

[[ -x $BIN/pgbouncer ]] && "$BIN/pgbouncer" --version >/dev/null 2>&1 && exit
have apt-get dpkg-deb || die "put pgbouncer (1.18 or later) into $BIN, then run again"
apt_install libc-ares2 libevent-2.1-7 libssl3
say "unpacking pgbouncer"

work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
cd "$work" || exit
apt-get -qq -o APT::Sandbox::User=root download pgbouncer
dpkg-deb -x pgbouncer_*.deb .
install usr/sbin/pgbouncer "$BIN/pgbouncer"
