"""What `search.py` measures through `sovr serve`: beside pgvector, and ten times the rows."""

import json
import struct
import sys
import tempfile
import time
from base64 import b64encode
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np  # type: ignore[import-not-found, unused-ignore]
import psycopg  # type: ignore[import-not-found, unused-ignore]

from client import Json
from curves import Curve, K, Truth, Verdicts, one_by_one, retime
from replica import COLLECTION, PASSWORD, Replica, start_postgres, start_replica
from wordnet import Array

EFFORTS = range(K, 1001)
BATCH = 1000
RECALL = 0.95


def packed(vector: Array) -> str:
    return b64encode(struct.pack("<2sBxI", b"AV", 0x11, len(vector)) + vector.tobytes()).decode()


def fill(server: Replica, rows: Array, with_attribute: bool) -> None:
    column = {"type": "vector", "dimensions": rows.shape[1]}
    index = {"method": "hnsw", "opclass": "vector_cosine_ops"}
    server.post("/v1/collections", {"name": "bench", "column": column, "index": index})
    for first in range(0, len(rows), BATCH):
        print(f"\rStoring {first:,} of {len(rows):,}\033[K", end="", file=sys.stderr, flush=True)
        entities = [
            {
                "id": str(n),
                "vector_bytes": packed(rows[n]),
                "attributes": {"tenth": n % 10} if with_attribute else {},
            }
            for n in range(first, min(first + BATCH, len(rows)))
        ]
        server.post(f"{COLLECTION}/entities", {"entities": entities})


def over_http(
    server: Replica, queries: Array, options: Json, effort: int, count: int
) -> tuple[float, Array]:
    """With `explain`, the time is that of the search inside the server."""
    bodies = (
        {"vector_bytes": packed(it), "ef_search": effort, "include": [], **options}
        for it in queries[:count]
    )
    requests = [server.request(f"{COLLECTION}/search", body) for body in bodies]
    # The server closes a connection that has been idle while the other side took its turn.
    with ExitStack() as stack:
        seconds, texts = one_by_one(server.another(stack).send, requests)
    replies = [json.loads(text) for text in texts]
    if "explain" in options:
        seconds = sum(reply["plan"]["elapsed_ms"] for reply in replies) / 1000
    return seconds, [[int(hit["id"]) for hit in reply["results"]] for reply in replies]


def pgvector_form(vector: Array) -> bytes:
    return struct.pack(">hh", len(vector), 0) + bytes(vector.astype(">f4").tobytes())


def fill_postgres(database: Any, rows: Array) -> None:
    print("\rBuilding pgvector's index\033[K", end="", file=sys.stderr, flush=True)
    database.execute("CREATE EXTENSION vector")
    database.execute(f"CREATE TABLE bench (id int, tenth int, v vector({rows.shape[1]}))")
    with database.cursor().copy("COPY bench FROM STDIN (FORMAT BINARY)") as copy:
        copy.set_types(["int4", "int4", "bytea"])
        for n, row in enumerate(rows):
            copy.write_row((n, n % 10, pgvector_form(row)))
    database.execute("SET maintenance_work_mem = '1GB'; SET hnsw.iterative_scan = relaxed_order")
    database.execute("CREATE INDEX ON bench USING hnsw (v vector_cosine_ops)")
    database.execute("VACUUM ANALYZE")
    database.execute("SET enable_seqscan = off")


def by_libpq(
    database: Any, queries: Array, statement: bytes, effort: int, count: int
) -> tuple[float, Array]:
    database.execute(f"SET hnsw.ef_search = {effort}")
    parameters = [[pgvector_form(query)] for query in queries[:count]]
    seconds, results = one_by_one(
        lambda it: database.pgconn.exec_prepared(statement, it, [1]), parameters
    )
    return seconds, [[int(rows.get_value(at, 0)) for at in range(rows.ntuples)] for rows in results]


def beside_pgvector(sovr: Path, rows: Array, queries: Array, runs: int, verdicts: Verdicts) -> None:
    scores = queries @ rows.T
    with ExitStack() as stack:
        data, home = (stack.enter_context(tempfile.TemporaryDirectory()) for _ in range(2))
        url = stack.enter_context(start_postgres(data, "-c", "shared_buffers=1GB")).replace(
            "require", "disable"
        )
        database = stack.enter_context(psycopg.connect(url, password=PASSWORD, autocommit=True))
        fill_postgres(database, rows)
        server = stack.enter_context(start_replica(sovr, home))
        fill(server, rows, with_attribute=True)
        for case, where in (("Over HTTP", ""), ("Over HTTP, 10% match", "tenth = 3")):
            truth = Truth(scores, np.arange(len(rows)) % 10 == 3 if where else None)
            sql = f"SELECT id FROM bench WHERE {where or 'true'} ORDER BY v <=> $1 LIMIT {K}"
            database.pgconn.prepare(case.encode(), sql.encode())
            ask = partial(over_http, server, queries, {"where": where} if where else {})
            ask(K, 1)
            ours = Curve("sovr", ask, EFFORTS).sweep(truth, RECALL)
            theirs = Curve(
                "pgvector HNSW", partial(by_libpq, database, queries, case.encode()), EFFORTS
            )
            retime([ours, theirs.sweep(truth, RECALL, slowest=10)], [RECALL], len(queries), runs)
            verdicts.add(case, theirs.name, theirs.speed_at(RECALL), ours.speed_at(RECALL), least=3)


def tenfold(rows: Array) -> Array:
    """The rows, and nine blends of each: itself plus 0.6 of a random other, at unit length."""
    random = np.random.default_rng(1)
    more = np.tile(rows, (10, 1))
    for part in np.split(more, 10)[1:]:
        part += np.float32(0.6) * random.permutation(rows)
        part /= np.linalg.norm(part, axis=1, keepdims=True)
    return more


def at_scale(sovr: Path, rows: Array, queries: Array, runs: int, verdicts: Verdicts) -> None:
    many, explain = tenfold(rows), {"explain": True}
    with ExitStack() as stack:
        small_home, home = (stack.enter_context(tempfile.TemporaryDirectory()) for _ in range(2))
        with start_replica(sovr, home) as server:
            start = time.perf_counter()
            fill(server, many, with_attribute=False)
            stored = time.perf_counter()
            over_http(server, queries, {}, K, 1)
            built = time.perf_counter()
        restarted = time.perf_counter()
        large = stack.enter_context(start_replica(sovr, home))
        over_http(large, queries, {}, K, 1)
        restart = time.perf_counter() - restarted
        small = stack.enter_context(start_replica(sovr, small_home))
        fill(small, rows, with_attribute=False)
        curves = [
            Curve("sovr", partial(over_http, server, queries, explain), EFFORTS).sweep(
                Truth(queries @ held.T), RECALL, slowest=10
            )
            for server, held in ((small, rows), (large, many))
        ]
        retime(curves, [RECALL], len(queries), runs)
        status = Path(f"/proc/{large.pid}/status").read_text()
    resident = int(status.split("VmRSS:")[1].split()[0]) / 1024
    before, after = (1e6 / (curve.speed_at(RECALL) or 1) for curve in curves)
    case = f"{len(many):,} rows"
    verdicts.add(f"{case}, µs a query", f"{len(rows):,} rows", before, after, most=4)
    verdicts.add(
        f"{case}, resident MiB", "The raw vectors", many.nbytes / 2**20, resident, most=1.5
    )
    verdicts.add(
        f"{case}, s to answer after a restart",
        "Building the index",
        built - stored,
        restart,
        most=0.1,
    )
    verdicts.add("The same", "Storing and building", built - start, restart)
