#!/usr/bin/env bash
# PostgreSQL with pgvector, which Debian 12 lacks, and openssl for the server's certificate.
source "$(dirname "$0")/common.sh"

have openssl || apt_install openssl
[[ -x $BIN/psql ]] && exit
# PostgreSQL refuses to run as root, and no other user can enter root's own cache.
((EUID != 0)) || CACHE=/var/cache/sovr-interop
conda_install postgres 'postgresql>=17' 'pgvector>=0.8'
ln -sf "$CACHE/postgres/bin/psql" "$BIN"
