#!/usr/bin/env bash
# monerod and monero-wallet-rpc, and curl for the wallet's Digest login.
source "$(dirname "$0")/common.sh"

have monerod monero-wallet-rpc curl || apt_install monero curl
