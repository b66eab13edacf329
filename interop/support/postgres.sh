#!/usr/bin/env bash
# usage: PGPASSWORD=... postgres.sh DIR PORT [OPTION...]
# Becomes a PostgreSQL server on loopback. A new DIR gets a cluster with the user "sovr", and a
# certificate for localhost from the authority in DIR/ca.pem.
source "$(dirname "$0")/../install/common.sh"

dir=$(realpath "$1") port=$2
shift 2
mkdir -p "$dir"
cd "$dir" || exit

programs=$(dirname "$(realpath "$BIN/psql")")
as_owner=()
if ((EUID == 0)); then
  chown nobody .
  as_owner=(setpriv --reuid=nobody --regid="$(id -g nobody)" --clear-groups)
fi

if [[ ! -d data ]]; then
  certify=("${as_owner[@]}" openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -noenc)
  "${certify[@]}" -subj /CN=authority -keyout ca.key -out ca.pem
  "${certify[@]}" -subj /CN=localhost -keyout server.key -out server.pem -CA ca.pem -CAkey ca.key \
    -addext basicConstraints=CA:FALSE -addext subjectAltName=DNS:localhost
  echo "$PGPASSWORD" >password
  "${as_owner[@]}" "$programs/initdb" --pgdata data --username sovr --pwfile password \
    --auth scram-sha-256 --encoding UTF8 --locale-provider icu --icu-locale en-US --no-sync >/dev/null
fi

exec "${as_owner[@]}" "$programs/postgres" -D data -h 127.0.0.1 -p "$port" -k "" \
  -c ssl=on -c ssl_cert_file="$dir/server.pem" -c ssl_key_file="$dir/server.key" "$@"
