#!/usr/bin/env bash
# bubblewrap, what the tests run in a jail, and a desktop's bus with its notifications.
source "$(dirname "$0")/common.sh"

"$INTEROP/install/clients.sh"
have bwrap git cc curl openssl setpriv nsenter mount script || apt_install bubblewrap git gcc libc6-dev curl openssl util-linux mount bsdutils
have dbus-daemon dbus-send notify-send || apt_install dbus-daemon dbus-bin libnotify-bin
/usr/bin/python3 -c 'import dbus, gi' 2>/dev/null || apt_install python3-dbus python3-gi
