"""How the time to follow an Arkiv collection grows with its entities, against a stand-in node.

Exits with 1 if ten times the entities take more than twelve times as long.
"""

import argparse
import json
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from http.client import HTTPConnection
from pathlib import Path

from client import Json
from offline import OFFLINE
from report import Row, Sample, machine, table, take_turns

PATIENCE_S = 600
# The stand-in mines 100 in a block, and a follower that is over 900 blocks behind skips the logs.
MOST_FROM_LOGS = 90_000
ROWS = [
    Row("bootstrap", "Bootstrap, to the first search's answer, ms", 12),
    Row("logs", "As many again from the logs, after a restart, ms", 12),
]


class Node:
    """The stand-in, which holds one collection of vectors with 64 dimensions."""

    def __init__(self, process: subprocess.Popen[str]) -> None:
        assert process.stdin and process.stdout
        self._stdin, self._stdout = process.stdin, process.stdout
        self.url, self.writer = self._stdout.readline().split()

    def add(self, entities: int) -> int:
        """Gives the block that holds the last of them."""
        print(entities, file=self._stdin, flush=True)
        return int(self._stdout.readline())


@contextmanager
def serving(sovr: Path, home: str, node: Node) -> Iterator[HTTPConnection]:
    env = {
        "HOME": home,
        "SOVR_MCP_HOME": home,
        "ARKIVECTOR_ARKIV_RPC_URLS": node.url,
        # With a limit on calls, or a slow poll, the times would be those settings'.
        "ARKIVECTOR_ARKIV_RPC_BUDGET_PER_SEC": "0",
        "ARKIVECTOR_SYNC_POLL_INTERVAL_MS": "5",
        **OFFLINE,
    }
    command = [str(sovr), "serve", "--listen", "127.0.0.1:0"]
    pipe, quiet = subprocess.PIPE, subprocess.DEVNULL
    with subprocess.Popen(command, env=env, stdout=pipe, stderr=quiet, text=True) as process:
        try:
            assert process.stdout
            yield HTTPConnection(process.stdout.readline().split("//")[1].strip())
        finally:
            process.kill()


def post(server: HTTPConnection, path: str, body: Json) -> Json:
    """Asks again for as long as the collection is still on its way to the block."""
    deadline = time.monotonic() + PATIENCE_S
    while True:
        server.request("POST", path, json.dumps(body), {"content-type": "application/json"})
        response = server.getresponse()
        reply: Json = json.load(response)
        if response.status < 300:
            return reply
        if reply["code"] != "consistency_timeout" or time.monotonic() > deadline:
            raise RuntimeError(f"{path}: {reply}")


def searchable(server: HTTPConnection, block: int, entities: int, began: float) -> float:
    """Milliseconds from `began` until a search answers as of the block."""
    consistency = {"min_block": block, "timeout_ms": 20_000}
    post(server, "/v1/collections/notes/search", {"vector": [1] * 64, "consistency": consistency})
    elapsed = (time.perf_counter() - began) * 1e3
    count = post(server, "/v1/collections/notes/count", {})["count"]
    if count != entities:
        raise RuntimeError(f"the follower holds {count} of {entities} entities")
    return elapsed


def follow(sovr: Path, method: str, entities: int) -> Sample:
    pipe, program = subprocess.PIPE, sovr.parent / "examples/arkiv_node"
    with (
        tempfile.TemporaryDirectory() as home,
        subprocess.Popen(program, stdin=pipe, stdout=pipe, text=True) as process,
    ):
        node = Node(process)
        definition = {
            "name": "notes",
            "column": {"type": "vector", "dimensions": 64},
            "index": {"method": method, "opclass": "vector_cosine_ops"},
            "writers": [node.writer],
        }
        block = node.add(entities)
        with serving(sovr, home, node) as server:
            began = time.perf_counter()
            post(server, "/v1/collections:follow", {"definition": definition})
            bootstrap = searchable(server, block, entities, began)
        block = node.add(entities)
        began = time.perf_counter()
        with serving(sovr, home, node) as server:
            return {"bootstrap": bootstrap, "logs": searchable(server, block, 2 * entities, began)}


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sovr", type=Path, required=True)
    parser.add_argument("--runs", type=int, default=3)
    parser.add_argument("--entities", type=int, default=5_000, help="in the smaller collection")
    parser.add_argument("--index", choices=["hnsw", "none"], default="hnsw")
    parser.add_argument("--smoke", action="store_true", help="one small run; judges no target")
    args = parser.parse_args()
    runs, few = (1, 50) if args.smoke else (args.runs, args.entities)

    sizes = [few, 10 * few]
    if not 0 < sizes[1] <= MOST_FROM_LOGS:
        parser.error(f"--entities must be from 1 to {MOST_FROM_LOGS // 10}")
    samples = take_turns(runs, *(partial(follow, args.sovr, args.index, size) for size in sizes))
    print(f"Following a stand-in node on {machine()}, {runs} runs")
    met = table(ROWS, [f"{size:,} entities" for size in sizes], samples)
    return 0 if met or args.smoke else 1


if __name__ == "__main__":
    sys.exit(main())
