"""Measures what `sovr_fetch` adds to a request on loopback, and how that grows with the vault."""

import argparse
import json
import multiprocessing
import os
import socket
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack
from functools import partial
from http.client import HTTPConnection
from pathlib import Path
from statistics import median
from threading import Thread

from client import Session, connect
from offline import OFFLINE
from report import Row, Sample, machine, table, take_turns

TARGET_MS = 1.0
SECRET = "sk-bench-5c1e07d2a94b4f6e8d3a71b0c9f2e648"
BODY = json.dumps([{"id": n, "name": f"item {n}", "open": True} for n in range(24)]).encode()
AUDIT_LINE = b"x" * 600 + b"\n"


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sovr", type=Path, required=True, help="the program")
    parser.add_argument("--runs", type=int, default=1001)
    parser.add_argument("--smoke", action="store_true", help="only check that the benchmark works")
    options = parser.parse_args()
    if options.runs < 1:
        parser.error("--runs must be at least 1")
    runs, sizes = (11, (10, 100)) if options.smoke else (options.runs, (1_000, 10_000))

    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="sovr-bench-")))
        listener = stack.enter_context(socket.create_server(("127.0.0.1", 0)))
        site = multiprocessing.Process(target=serve, args=(listener,))
        site.start()
        stack.callback(site.terminate)
        host = f"127.0.0.1:{listener.getsockname()[1]}"
        url = f"http://{host}/v1/items"
        homes = [prepare(options.sovr, folder / str(size), size, url) for size in sizes]
        sessions = [stack.enter_context(connect([str(options.sovr), "mcp"], env)) for env in homes]
        log = os.open(folder / "log", os.O_WRONLY | os.O_APPEND | os.O_CREAT)
        stack.callback(os.close, log)
        plain, synced, small, large = take_turns(
            runs,
            partial(direct, HTTPConnection(host)),
            partial(append, log),
            *(partial(fetch, session, url) for session in sessions),
        )

    request, write, fetched = (median(samples["ms"]) for samples in (plain, synced, small))
    added = fetched - request - write
    met = added <= TARGET_MS
    print(f"\n{machine()}. Medians of {runs:,} requests, in turns.\n")
    print("| | ms | Target |\n|---|--:|---|")
    print(f"| A direct request | {request:.2f} | |\n| One synced append | {write:.2f} | |")
    print(f"| `sovr_fetch` over stdio | {fetched:.2f} | |")
    print(f"| Added beyond both | {added:.2f} | {TARGET_MS}: {'met' if met else 'MISSED'} |")
    names = [f"{size:,} items" for size in sizes]
    met &= table([Row("ms", "`sovr_fetch`, ms", at_most=1.1)], names, [small, large])
    return 0 if met or options.smoke else 1


def prepare(sovr: Path, home: Path, items: int, url: str) -> dict[str, str]:
    """Makes a home with that many items and one grant, and returns its environment."""
    env = {"HOME": str(home), "SOVR_MCP_HOME": str(home), **OFFLINE}
    env["SOVR_PASSPHRASE"] = "a benchmark's passphrase"
    dotenv = home.with_suffix(".env")
    dotenv.write_text("".join(f"KEY_{n}={SECRET}{n}\n" for n in range(items)))
    for args in (
        ["init", "--custody", "env", "--sandbox"],
        ["secret", "import", str(dotenv)],
        ["secret", "grant", f"KEY_{items // 2}", "--url", url],
    ):
        subprocess.run([sovr, "--json", *args], env=env, check=True, stdout=subprocess.DEVNULL)
    return env


def fetch(session: Session, url: str) -> Sample:
    if session.call("sovr_fetch", url=url)["body"] != BODY.decode():
        raise RuntimeError("sovr_fetch gave another body")
    return {"ms": session.last_call}


def direct(connection: HTTPConnection) -> Sample:
    start = time.perf_counter()
    connection.request("GET", "/v1/items", headers={"Authorization": f"Bearer {SECRET}"})
    connection.getresponse().read()
    return {"ms": (time.perf_counter() - start) * 1e3}


def append(log: int) -> Sample:
    start = time.perf_counter()
    os.write(log, AUDIT_LINE)
    os.fdatasync(log)
    return {"ms": (time.perf_counter() - start) * 1e3}


def serve(listener: socket.socket) -> None:
    while True:
        Thread(target=answer, args=(listener.accept()[0],), daemon=True).start()


def answer(connection: socket.socket) -> None:
    """Answers each request on a kept connection in one write, if it brought the secret."""
    with connection, connection.makefile("rb") as lines:
        body = b""
        for line in lines:
            if SECRET.encode() in line:
                body = BODY
            elif line == b"\r\n":
                head = b"HTTP/1.1 200 OK\r\nContent-Length: %d\r\n\r\n" % len(body)
                connection.sendall(head + body)
                body = b""


if __name__ == "__main__":
    sys.exit(main())
