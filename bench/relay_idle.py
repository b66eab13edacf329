"""Measures the memory of `sovr relay` while it holds idle, subscribed connections."""

import argparse
import base64
import json
import os
import resource
import socket
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack
from pathlib import Path
from statistics import median

from report import machine

CONNECTIONS = 5_000
TARGET_MIB = 150


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sovr", type=Path, required=True, help="the program")
    parser.add_argument("--runs", type=int, default=3)
    parser.add_argument("--smoke", action="store_true", help="only check that the benchmark works")
    options = parser.parse_args()
    if options.runs < 1:
        parser.error("--runs must be at least 1")
    runs, count = (1, 100) if options.smoke else (options.runs, CONNECTIONS)

    _, most_files = resource.getrlimit(resource.RLIMIT_NOFILE)
    if most_files < count + 100:
        sys.exit(f"{count} connections need more open files than the hard limit, {most_files}.")
    resource.setrlimit(resource.RLIMIT_NOFILE, (count + 100, most_files))

    empty, full = zip(*(measure(options.sovr, count) for _ in range(runs)), strict=True)
    met = max(full) <= TARGET_MIB
    print(f"\n{machine()}. Median (least-most) of {runs} runs.\n")
    print("| `sovr relay` | Peak resident MiB | Target |\n|---|--:|---|")
    for label, values, verdict in [
        ("No connection", empty, ""),
        (f"{count:,} idle connections", full, f"{TARGET_MIB}: {'met' if met else 'MISSED'}"),
    ]:
        spread = f"{median(values):.1f} ({min(values):.1f}-{max(values):.1f})"
        print(f"| {label} | {spread} | {verdict} |")
    return 0 if met or options.smoke else 1


def measure(sovr: Path, count: int) -> tuple[float, float]:
    """The relay's peak memory before the connections, and with them."""
    with ExitStack() as stack:
        home = stack.enter_context(tempfile.TemporaryDirectory(prefix="sovr-bench-"))
        command = [str(sovr), "--home", home, "relay", "--listen", "127.0.0.1:0"]
        command += ["--rate", "0", "--connections-per-ip", str(count)]
        relay = stack.enter_context(subprocess.Popen(command, stdout=subprocess.PIPE, env={}))
        stack.callback(relay.terminate)
        assert relay.stdout
        address = ("127.0.0.1", int(relay.stdout.readline().rsplit(b":", 1)[1]))
        empty = peak_mib(relay.pid)
        for _ in range(count):
            subscribe(stack.enter_context(socket.create_connection(address, timeout=30)))
        time.sleep(1)
        with socket.create_connection(address, timeout=30) as probe:
            probe.sendall(b"GET /metrics HTTP/1.0\r\n\r\n")
            read_until(probe, f"\nsovr_relay_connections {count}\n".encode())
        return empty, peak_mib(relay.pid)


def subscribe(connection: socket.socket) -> None:
    """Asks for one author's card. Logging in would need BIP 340, which Python does not have."""
    connection.sendall(
        b"GET / HTTP/1.1\r\nHost: 127.0.0.1\r\nConnection: Upgrade\r\nUpgrade: websocket\r\n"
        b"Sec-WebSocket-Version: 13\r\nSec-WebSocket-Key: %b\r\n\r\n"
        % base64.b64encode(os.urandom(16))
    )
    read_until(connection, b'"AUTH"')
    request = json.dumps(["REQ", "s", {"kinds": [30078], "authors": [os.urandom(32).hex()]}])
    # One short text frame, masked with zeros.
    connection.sendall(bytes([0x81, 0x80 | len(request), 0, 0, 0, 0]) + request.encode())
    read_until(connection, b'"EOSE"')


def read_until(connection: socket.socket, expected: bytes) -> None:
    received = b""
    while expected not in received:
        chunk = connection.recv(4096)
        if not chunk:
            raise RuntimeError(f"expected {expected!r}, but the relay sent {received!r}")
        received += chunk


def peak_mib(pid: int) -> float:
    lines = Path(f"/proc/{pid}/status").read_text().splitlines()
    return next(int(line.split()[1]) for line in lines if line.startswith("VmHWM")) / 1024


if __name__ == "__main__":
    sys.exit(main())
