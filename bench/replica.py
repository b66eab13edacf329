"""Compares a search through a replica with its own SQL, sent straight to PostgreSQL by libpq.

Exits with 1 if the target is missed, or the two find different entities.
"""

import argparse
import json
import os
import random
import signal
import socket
import struct
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from statistics import median
from typing import Any

import psycopg  # type: ignore[import-not-found, unused-ignore]

from client import Json
from offline import OFFLINE
from report import Row, Sample, machine, table, take_turns

TARGET = 1.3
BATCH = 250
PASSWORD = "a benchmark's password"
POSTGRES = Path(__file__).resolve().parents[1] / "interop/support/postgres.sh"
COLLECTION = "/v1/collections/bench"
# Each case's options, and the parameters that they add to the statement.
CASES: dict[str, tuple[Json, list[bytes]]] = {
    "HNSW": ({}, []),
    "HNSW, 10% of the entities match": (
        {"where": "tenth = 3"},
        # The value itself, and as an item of a list, which no entity here has.
        [b'\x01{"tenth": {"i32": "3"}}', b'\x01{"tenth": {"list": [{"i32": "3"}]}}'],
    ),
    "Exact": ({"exact": True}, []),
}


class Replica:
    """One kept connection and as little HTTP as will do, so that the times are the server's."""

    def __init__(self, connection: socket.socket, key: str, pid: int) -> None:
        self.pid, self._address = pid, connection.getpeername()
        self._connection, self._replies, self._key = connection, connection.makefile("rb"), key

    def another(self, stack: ExitStack) -> "Replica":
        """A further connection to the same server."""
        connection = socket.create_connection(self._address)
        return Replica(stack.enter_context(connection), self._key, self.pid)

    def request(self, path: str, body: Json) -> bytes:
        text = json.dumps(body)
        return (
            f"POST {path} HTTP/1.1\r\nHost: localhost\r\nAuthorization: Bearer {self._key}\r\n"
            f"Content-Type: application/json\r\nContent-Length: {len(text)}\r\n\r\n{text}"
        ).encode()

    def send(self, request: bytes) -> bytes:
        self._connection.sendall(request)
        status, length = self._replies.readline(), 0
        while header := self._replies.readline().strip():
            if header.startswith(b"content-length:"):
                length = int(header.split(b":")[1])
        body = self._replies.read(length)
        if not status.startswith(b"HTTP/1.1 2"):
            raise RuntimeError(f"{status!r}: {body!r}")
        return body

    def post(self, path: str, body: Json) -> Json:
        reply: Json = json.loads(self.send(self.request(path, body)))
        return reply


class Contest:
    """The same searches for both sides, and the keys that each last found."""

    def __init__(self, replica: Replica, libpq: Any, queries: list[list[float]]) -> None:
        self.replica, self.libpq = replica, libpq
        self.requests: dict[str, list[bytes]] = {}
        self.parameters: dict[str, list[list[bytes]]] = {}
        self.our_keys: dict[str, list[str]] = {}
        self.their_keys: dict[str, list[str]] = {}
        path = f"{COLLECTION}/search"
        for case, (options, more) in CASES.items():
            explained = replica.post(path, {"vector": queries[0], "explain": True, **options})
            if explained["plan"]["exact"] != ("exact" in options):
                raise RuntimeError(f"{case} was answered by {explained['plan']['strategy']}")
            self._check(libpq.prepare(case.encode(), explained["plan"]["sql"].encode()))
            block = struct.pack(">q", explained["as_of_block"])
            self.requests[case] = [replica.request(path, {"vector": q, **options}) for q in queries]
            self.parameters[case] = [
                [struct.pack(f">hh{len(q)}f", len(q), 0, *q), block, *more] for q in queries
            ]

    def direct(self) -> Sample:
        sample = {}
        for case, searches in self.parameters.items():
            times, self.their_keys[case] = [], []
            for parameters in searches:
                binary = [1] * len(parameters)
                start = time.perf_counter()
                rows = self.libpq.exec_prepared(case.encode(), parameters, binary, 1)
                times.append(time.perf_counter() - start)
                self._check(rows)
                keys = (rows.get_value(row, 0) for row in range(rows.ntuples))
                self.their_keys[case] += [f"0x{key.hex()}" for key in keys]
            sample[case] = median(times) * 1000
        return sample

    def through_replica(self) -> Sample:
        sample = {}
        for case, requests in self.requests.items():
            times, self.our_keys[case] = [], []
            for request in requests:
                start = time.perf_counter()
                reply = self.replica.send(request)
                times.append(time.perf_counter() - start)
                self.our_keys[case] += [hit["key"] for hit in json.loads(reply)["results"]]
            sample[case] = median(times) * 1000
        return sample

    @staticmethod
    def _check(result: Any) -> None:
        if result.error_message:
            raise RuntimeError(result.error_message.decode())


@contextmanager
def start_postgres(folder: str, *options: str) -> Iterator[str]:
    """Gives the URL of an empty database."""
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    command, env = (
        [str(POSTGRES), folder, str(port), *options],
        {**os.environ, "PGPASSWORD": PASSWORD},
    )
    log = Path(folder, "log")
    with log.open("w") as output, subprocess.Popen(command, env=env, stderr=output) as server:
        try:
            while "ready to accept connections" not in log.read_text():
                if server.poll() is not None:
                    raise RuntimeError(f"PostgreSQL did not start:\n{log.read_text()}")
                time.sleep(0.1)
            yield f"postgres://sovr@127.0.0.1:{port}/postgres?sslmode=require"
        finally:
            server.send_signal(signal.SIGQUIT)


@contextmanager
def start_replica(sovr: Path, home: str, url: str | None = None) -> Iterator[Replica]:
    """Without a URL, it keeps its collections in its home."""
    env = {"HOME": home, **OFFLINE} | (
        {"SOVR_DATABASE_URL": url, "PGPASSWORD": PASSWORD} if url else {}
    )
    add = [str(sovr), "--json", "key", "add", f"bench{time.time_ns()}", "--scopes", "admin"]
    key = json.loads(subprocess.check_output(add, env=env))["key"]
    serve = [str(sovr), "serve", "--listen", "127.0.0.1:0"]
    with subprocess.Popen(serve, env=env, stdout=subprocess.PIPE) as server:
        try:
            assert server.stdout
            port = int(server.stdout.readline().rsplit(b":", 1)[1])
            with socket.create_connection(("127.0.0.1", port), timeout=600) as connection:
                yield Replica(connection, key, server.pid)
        finally:
            server.kill()


def fill(replica: Replica, vectors: list[list[float]]) -> None:
    column = {"type": "vector", "dimensions": len(vectors[0])}
    index = {"method": "hnsw", "opclass": "vector_cosine_ops"}
    replica.post("/v1/collections", {"name": "bench", "column": column, "index": index})
    entities = [
        {"id": str(n), "vector": vector, "attributes": {"tenth": n % 10}}
        for n, vector in enumerate(vectors)
    ]
    for start in range(0, len(entities), BATCH):
        print(f"\rStoring {start:,} of {len(entities):,}", end="", file=sys.stderr, flush=True)
        replica.post(f"{COLLECTION}/entities", {"entities": entities[start : start + BATCH]})
    print(file=sys.stderr)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sovr", type=Path, required=True, help="the program")
    parser.add_argument("--runs", type=int, default=9)
    parser.add_argument("--smoke", action="store_true", help="only check that the benchmark works")
    options = parser.parse_args()
    if options.runs < 1:
        parser.error("--runs must be at least 1")
    runs, count, dimensions, searches = (
        (1, 2_500, 4, 3) if options.smoke else (options.runs, 10_000, 384, 50)
    )
    normal = random.Random(1).gauss
    vectors = [[round(normal(), 6) for _ in range(dimensions)] for _ in range(count + searches)]

    with ExitStack() as stack:
        data, home = (stack.enter_context(tempfile.TemporaryDirectory()) for _ in range(2))
        url = stack.enter_context(start_postgres(data))
        replica = stack.enter_context(start_replica(options.sovr.resolve(), home, url))
        database = stack.enter_context(psycopg.connect(url, password=PASSWORD, autocommit=True))
        fill(replica, vectors[:count])
        database.execute("SET search_path = sovr, public")
        database.execute("VACUUM ANALYZE")
        contest = Contest(replica, database.pgconn, vectors[count:])
        columns = take_turns(runs, contest.direct, contest.through_replica)

    print(f"\n{machine()}. {count:,} x {dimensions}. Median (least-most) of {runs} runs.")
    rows = [Row(case, f"{case}, ms a search", TARGET) for case in CASES]
    met = table(rows, ["The SQL, by libpq", "Through a replica"], columns)
    same = contest.our_keys == contest.their_keys
    print(f"\nThe two found {'the same' if same else 'DIFFERENT'} entities.")
    return 0 if same and (met or options.smoke) else 1


if __name__ == "__main__":
    sys.exit(main())
