#!/usr/bin/env bash
# What it takes to act as other users, and to check a systemd unit and an age file.
source "$(dirname "$0")/common.sh"

((EUID == 0)) || die "the owner suite acts as two other users, so it needs root"
have setpriv curl age systemd-analyze || apt_install util-linux curl age systemd
