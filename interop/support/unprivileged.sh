#!/usr/bin/env bash
# usage: unprivileged.sh NODE ARGUMENT...
# Runs Node as a user other than root, with an empty /home, /tmp and /run, and a neighbour on the network.
# Start it as the root of a network namespace and a mount namespace of its own.
source "$(dirname "$0")/../install/common.sh"

# Not nobody, whose number Claude Code takes for a namespace without users.
if read -r _ _ users </proc/self/uid_map && ((users > 1)); then
  as_user=(setpriv --reuid=1 --regid=1 --clear-groups --)
else
  as_user=(unshare --map-user=1 --map-group=1 --)
fi

# The programs may lie in a folder that is closed to that user, or about to be emptied. They keep their paths.
declare -A kept emptied=([/home]=1 [/tmp]=1 [/run]=1)
for folder in "$INTEROP" "$CACHE" "$SOVR_BIN" "$(dirname "$1")/.."; do
  folder=$(realpath "$folder")
  exec {descriptor}<"$folder"
  kept[$folder]=$descriptor
  while [[ $folder != / ]]; do
    folder=$(dirname "$folder")
    "${as_user[@]}" test -x "$folder" || emptied[$folder]=1
  done
done
for folder in $(printf '%s\n' "${!emptied[@]}" | sort); do
  mount --no-mtab --mkdir --types tmpfs tmpfs "$folder"
done
for folder in "${!kept[@]}"; do
  descriptor=${kept[$folder]}
  [[ $folder -ef /proc/self/fd/$descriptor ]] || mount --no-mtab --mkdir --no-canonicalize --rbind "/proc/self/fd/$descriptor" "$folder"
  exec {descriptor}<&-
done

# Codex treats a home in /tmp differently.
export TMPDIR=/home HOME=/tmp PATH=$SOVR_BIN:$BIN:${1%/*}:/usr/local/bin:/usr/bin:/bin:/usr/sbin:/sbin

ip netns add neighbour
ip link add neighbour type veth peer name tests netns neighbour
ip address add 10.77.0.1/24 dev neighbour
ip link set neighbour up
printf '127.0.0.1 localhost\n10.77.0.2 neighbour.test\n' >/run/hosts
mount --no-mtab --bind /run/hosts /etc/hosts
in_neighbour=(nsenter --net=/run/netns/neighbour)
"${in_neighbour[@]}" sh -c 'ip address add 10.77.0.2/24 dev tests && ip link set tests up'
"${in_neighbour[@]}" "${as_user[@]}" setpriv --pdeathsig KILL "$1" "$INTEROP/support/neighbour.ts" >&2 &

exec "${as_user[@]}" "$@"
