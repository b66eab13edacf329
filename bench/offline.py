"""Keeps the programs under measurement away from sovr's public default nodes."""

import atexit
import socket

# Bound and never listening: the port stays ours, and a connection is refused at once.
_dead_end = socket.socket()
_dead_end.bind(("127.0.0.1", 0))
atexit.register(_dead_end.close)

OFFLINE = {
    "SOVR_BTC_NETWORK": "sandbox",
    "SOVR_SCRT_LCD_URL": f"http://127.0.0.1:{_dead_end.getsockname()[1]}",
    "SOVR_USDC_RPC_URL": f"http://127.0.0.1:{_dead_end.getsockname()[1]}",
}
