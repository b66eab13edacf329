#!/usr/bin/env bash
# What it takes to build a bundle and to unpack it.
source "$(dirname "$0")/common.sh"

have jq zip unzip || apt_install jq zip unzip
