#!/usr/bin/env bash
# Debian's Chromium, and a font for it.
source "$(dirname "$0")/common.sh"

have chromium || apt_install chromium fonts-inter fonts-dejavu-core
