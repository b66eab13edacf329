"""The client of the proxy benchmark: a JSON command on each line of stdin, JSON lines out.

Like any program under `sovr run`, it has its key, proxy and trusted roots from the environment.
"""

import io
import json
import mmap
import os
import socket
import ssl
import sys
import time
import zlib
from collections.abc import Iterator
from statistics import median
from urllib.parse import urlsplit

from proxy_wire import PIECE, Tls, read_body, read_head

HOST = "localhost"


class Connection:
    def __init__(self, port: int, context: ssl.SSLContext) -> None:
        self._origin = origin = f"{HOST}:{port}"
        if "HTTPS_PROXY" in os.environ:
            proxy = urlsplit(os.environ["HTTPS_PROXY"])
            tcp = socket.create_connection((proxy.hostname, proxy.port or 80))
            tcp.sendall(f"CONNECT {origin} HTTP/1.1\r\nHost: {origin}\r\n\r\n".encode())
            with tcp.makefile("rb") as reader:
                status, _ = read_head(reader)
            if status[1] != "200":
                raise RuntimeError(f"CONNECT: {' '.join(status)}")
        else:
            tcp = socket.create_connection(("127.0.0.1", port))
        self.tls = Tls(tcp, context, HOST)
        self._reader = io.BufferedReader(self.tls, PIECE)

    def get(self, path: str, *, keep: bool) -> None:
        self.tls.send(
            f"GET {path} HTTP/1.1\r\nHost: {self._origin}\r\n"
            f"Authorization: Bearer {os.environ['BENCH_KEY']}\r\n"
            f"Connection: {'keep-alive' if keep else 'close'}\r\n\r\n".encode()
        )

    def reply(self) -> Iterator[bytes]:
        status, headers = read_head(self._reader)
        body = read_body(self._reader, headers)
        if status[1] != "200":
            raise RuntimeError(f"{' '.join(status)}: {next(body, b'')!r}")
        return body


def main() -> None:
    port, context = int(sys.argv[1]), ssl.create_default_context()
    kept = None
    tell(key=os.environ["BENCH_KEY"])
    for line in sys.stdin:
        match json.loads(line):
            case {"requests": count}:
                kept = kept or Connection(port, context)
                requests(kept, count)
            case {"download": size}:
                download(Connection(port, context), size)
            case {"events": _}:
                events(Connection(port, context))


def requests(connection: Connection, count: int) -> None:
    times, bodies = [], set()
    for _ in range(count):
        began = time.monotonic()
        connection.get("/v1/items", keep=True)
        body = b"".join(connection.reply())
        times.append(time.monotonic() - began)
        bodies.add(body.decode())
    tell(seconds=median(times), bodies=list(bodies))


def download(connection: Connection, size: int) -> None:
    """Stores the ciphertext as it comes, and only then decrypts it."""
    room = size + size // 10 + PIECE
    flags = mmap.MAP_PRIVATE | mmap.MAP_POPULATE
    with connection.tls as tls, mmap.mmap(-1, room, flags) as store:
        connection.get("/v1/download", keep=False)
        stored = 0
        with memoryview(store) as view:
            while count := tls.tcp.recv_into(view[stored:]):
                stored += count
        ended = time.monotonic()
        tls.receive = lambda: store.read(min(PIECE, stored - store.tell()))
        length = checksum = 0
        for piece in connection.reply():
            length, checksum = length + len(piece), zlib.crc32(piece, checksum)
    tell(ended=ended, size=length, checksum=checksum)


def events(connection: Connection) -> None:
    with connection.tls:
        connection.get("/v1/events", keep=False)
        unread = b""
        for piece in connection.reply():
            arrived = time.monotonic()
            *whole, unread = (unread + piece).split(b"\n\n")
            for event in whole:
                tell(arrived=arrived, event=event.decode())
    tell(rest=unread.decode())


def tell(**fields: object) -> None:
    print(json.dumps(fields), flush=True)


if __name__ == "__main__":
    main()
