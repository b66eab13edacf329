#!/usr/bin/env bash
# gnome-keyring, a message bus for it, and the tools with which tests look inside.
source "$(dirname "$0")/common.sh"

have gnome-keyring-daemon dbus-daemon dbus-send secret-tool ||
  apt_install gnome-keyring dbus-daemon dbus-bin libsecret-tools
