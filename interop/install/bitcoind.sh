#!/usr/bin/env bash
# Bitcoin Knots, a Bitcoin Core derivative. Debian has it in unstable only, so it is unpacked into
# the cache with its own libc; the system's packages and sources stay as they are.
source "$(dirname "$0")/common.sh"

have bitcoind && exit
have apt-get dpkg-deb || die "put bitcoind (Bitcoin Core or Knots, 25 or later) on PATH, then run again"
say "installing bitcoind"

debian_mirror() {
  # shellcheck disable=SC2016 # apt expands this, not the shell
  apt-get indextargets --no-release-info --format '$(REPO_URI)' | sed -n '/security/d; /debian/p' | sed -n 1p
}
mirror=$(debian_mirror)
[[ $mirror ]] || die "apt lists no Debian mirror; put bitcoind on PATH, then run again"

sid=$CACHE/sid
rm -rf "$sid"
mkdir -p "$sid"/{lists/partial,cache/archives/partial,none,root}
: >"$sid/status"
echo "deb $mirror sid main" >"$sid/sources.list"
apt=(apt-get -qq -o "Dir::Etc::sourcelist=$sid/sources.list" -o "Dir::Etc::sourceparts=$sid/none"
  -o "Dir::State::lists=$sid/lists" -o "Dir::State::status=$sid/status" -o "Dir::Cache=$sid/cache")
"${apt[@]}" update
"${apt[@]}" -y --no-install-recommends --download-only install bitcoin-knots
for package in "$sid"/cache/archives/*.deb; do dpkg-deb -x "$package" "$sid/root"; done
rm -rf "$sid/cache" "$sid/lists"

loaders=("$sid"/root/usr/lib/*-linux-gnu/ld-linux-*.so.*)
printf '#!/usr/bin/env bash\nexec %q --library-path %q %q "$@"\n' \
  "${loaders[0]}" "$(dirname "${loaders[0]}")" "$sid/root/usr/bin/bitcoind" >"$sid/bitcoind"
install "$sid/bitcoind" "$BIN/bitcoind"
