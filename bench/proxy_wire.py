"""HTTP/1.1 over TLS for both ends of the proxy benchmark.

TLS runs in memory, apart from the socket, so that a download can be encrypted before the clock
starts and decrypted after it stops. Otherwise the two ends would take most of two cores.
"""

import io
import socket
import ssl
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

LIMIT_S = 120
PIECE = 1 << 16


class Tls(io.RawIOBase):
    """The client's end if `host` is given, else the server's."""

    def __init__(self, tcp: socket.socket, context: ssl.SSLContext, host: str | None) -> None:
        tcp.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        tcp.settimeout(LIMIT_S)
        self.tcp = tcp
        self.receive: Callable[[], bytes] = partial(tcp.recv, PIECE)
        self._incoming, self._outgoing = ssl.MemoryBIO(), ssl.MemoryBIO()
        self._tls = context.wrap_bio(self._incoming, self._outgoing, host is None, host)
        while not self._shake_hands():
            if not self._incoming.write(self.receive()):
                raise ConnectionError("closed during the TLS handshake")

    def encrypt(self, data: bytes) -> bytes:
        self._tls.write(data)
        return self._outgoing.read()

    def send(self, data: bytes) -> None:
        self.tcp.sendall(self.encrypt(data))

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        while True:
            try:
                data = self._tls.read(len(buffer))
            except ssl.SSLWantReadError:
                if not self._incoming.write(self.receive()):
                    return 0
            else:
                buffer[: len(data)] = data
                return len(data)

    def close(self) -> None:
        self.tcp.close()
        super().close()

    def _shake_hands(self) -> bool:
        try:
            self._tls.do_handshake()
        except ssl.SSLWantReadError:
            return False
        finally:
            self.tcp.sendall(self._outgoing.read())
        return True


def read_head(reader: io.BufferedIOBase) -> tuple[list[str], dict[str, str]]:
    """The words of the first line, and the headers by their names in lower case."""
    first = reader.readline().decode().split()
    if not first:
        raise ConnectionError("closed before a request or a reply")
    headers = {}
    while line := reader.readline().decode().strip():
        name, _, value = line.partition(":")
        headers[name.lower()] = value.strip()
    return first, headers


def read_body(reader: io.BufferedIOBase, headers: dict[str, str]) -> Iterator[bytes]:
    if headers.get("transfer-encoding") == "chunked":
        while size := int(reader.readline(), 16):
            yield reader.read(size)
            reader.readline()
        reader.readline()
    elif "content-length" in headers:
        size = int(headers["content-length"])
        for start in range(0, size, PIECE):
            yield reader.read(min(PIECE, size - start))
    else:
        yield from iter(reader.read1, b"")
