"""The HTTPS server of the proxy benchmark, its certificates and what it serves."""

import io
import json
import os
import random
import socket
import ssl
import subprocess
import zlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from queue import SimpleQueue
from threading import Thread
from typing import BinaryIO

from fetch import BODY, SECRET
from proxy_wire import LIMIT_S, Tls, read_head

MB = 10**6
# With the words and the starts of keys that make a scrubber look twice.
PROSE = "the task asks for a token of the key to skip each basic risk-free step with a secret"
WORDS = PROSE.split()


@dataclass(frozen=True)
class Content:
    """One megabyte, which a download repeats."""

    media_type: str
    block: bytes


class Site:
    """Answers small requests itself, and leaves the others for `next_request`."""

    def __init__(self, listener: socket.socket, folder: Path) -> None:
        self.port: int = listener.getsockname()[1]
        self.authority, certificate, key = certify(folder)
        self._context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        self._context.load_cert_chain(certificate, key)
        self._waiting: SimpleQueue[Tls] = SimpleQueue()
        Thread(target=self._accept, args=(listener,), daemon=True).start()

    def next_request(self) -> Tls:
        """The connection of a request for a download or for events, which brought the real key."""
        return self._waiting.get(timeout=LIMIT_S)

    def _accept(self, listener: socket.socket) -> None:
        with suppress(OSError):
            while True:
                Thread(target=self._answer, args=(listener.accept()[0],), daemon=True).start()

    def _answer(self, tcp: socket.socket) -> None:
        with suppress(OSError):
            tls = Tls(tcp, self._context, None)
            reader = io.BufferedReader(tls)
            while True:
                request, headers = read_head(reader)
                if headers.get("authorization") != f"Bearer {SECRET}":
                    tls.send(b"HTTP/1.1 401 Unauthorized\r\nContent-Length: 0\r\n\r\n")
                elif request[1] == "/v1/items":
                    tls.send(head("application/json", f"Content-Length: {len(BODY)}") + BODY)
                else:
                    reader.detach()
                    self._waiting.put(tls)
                    return


def head(media_type: str, *headers: str) -> bytes:
    return "\r\n".join(
        ["HTTP/1.1 200 OK", f"Content-Type: {media_type}", *headers, "", ""]
    ).encode()


@contextmanager
def encrypted(tls: Tls, content: Content, megabytes: int) -> Iterator[tuple[BinaryIO, int]]:
    """A whole reply, ready to send, in a file in memory; and its body's checksum."""
    with os.fdopen(os.memfd_create("reply"), "w+b") as reply:
        length = f"Content-Length: {megabytes * MB}"
        reply.write(tls.encrypt(head(content.media_type, length, "Connection: close")))
        checksum = 0
        for _ in range(megabytes):
            reply.write(tls.encrypt(content.block))
            checksum = zlib.crc32(content.block, checksum)
        reply.seek(0)
        yield reply, checksum


def random_bytes() -> Content:
    return Content("application/octet-stream", random.Random(1).randbytes(MB))


def json_text() -> Content:
    """Records such as an API lists, one on a line."""
    chance, block = random.Random(1), bytearray()
    while len(block) < MB - 1_000:
        number = chance.randrange(10**9)
        record = {
            "id": number,
            "sha": chance.randbytes(20).hex(),
            "url": f"https://api.example.com/v1/items/{number}?page={chance.randrange(99)}",
            "open": chance.random() < 0.5,
            "author": {"login": f"user-{chance.randrange(9_999)}", "score": chance.random()},
            "body": f'{" ".join(chance.choices(WORDS, k=30))}\n"{chance.choice(WORDS)}"',
        }
        block += json.dumps(record, separators=(",", ":")).encode() + b"\n"
    return Content("application/json", bytes(block).ljust(MB))


def certify(folder: Path) -> tuple[Path, Path, Path]:
    """Returns an authority's certificate, one from it for `localhost`, and the latter's key."""

    def issue(name: str, *options: str | Path) -> tuple[Path, Path]:
        certificate, key = folder / f"{name}.pem", folder / f"{name}.key"
        command: list[str | Path] = ["openssl", "req", "-x509", "-config", os.devnull, "-nodes"]
        command += ["-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256", "-subj", f"/CN={name}"]
        command += ["-out", certificate, "-keyout", key, *options]
        subprocess.run(command, check=True, capture_output=True)
        return certificate, key

    may_sign = ["-addext", "basicConstraints=critical,CA:true", "-addext", "keyUsage=keyCertSign"]
    authority, its_key = issue("authority", *may_sign)
    named = ["-addext", "subjectAltName=DNS:localhost"]
    return authority, *issue("localhost", "-CA", authority, "-CAkey", its_key, *named)
