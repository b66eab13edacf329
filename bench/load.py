"""Keeps `sovr serve` and `sovr relay` busy, round after round, and watches their memory.

A failed request or a lost message ends it. Exits with 1 if memory does not stay level.
"""

import argparse
import random
import sys
import tempfile
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from functools import partial
from pathlib import Path

from messaging import IN_FLIGHT, agents, start_relay

from replica import COLLECTION, Replica, start_replica
from report import machine

CONNECTIONS, PAIRS = 32, 4
ENTITIES, DIMENSIONS = 2000, 64
LEVEL = 1.2
"""How far the peak of the later rounds may pass that of the earlier ones."""


def use_memory(server: Replica, requests: int) -> None:
    """One request in four replaces ten entities, and the others search."""

    def vector() -> list[float]:
        return [round(random.random(), 3) for _ in range(DIMENSIONS)]

    for turn in range(requests):
        if turn % 4 == 0:
            entities = [
                {"id": str(n), "vector": vector(), "attributes": {"tenth": n % 10}}
                for n in random.sample(range(ENTITIES), 10)
            ]
            server.post(f"{COLLECTION}/entities", {"entities": entities})
        elif not server.post(f"{COLLECTION}/search", {"vector": vector()})["results"]:
            raise RuntimeError("a search found nothing")


def watch(
    name: str, pid: int, jobs: Sequence[Callable[[], object]], each: int, rounds: int
) -> bool:
    """Prints a row of the table. Each job makes `each` requests a round."""
    resident, start = [], time.perf_counter()
    with ThreadPoolExecutor(len(jobs)) as pool:
        for done in range(rounds):
            print(f"\r{name}: round {done + 1} of {rounds}\033[K", end="", file=sys.stderr)
            list(pool.map(lambda job: job(), jobs))
            status = Path(f"/proc/{pid}/status").read_text()
            resident.append(int(status.split("VmRSS:")[1].split()[0]) / 1024)
    print("\r\033[K", end="", file=sys.stderr, flush=True)
    total, seconds = len(jobs) * each * rounds, time.perf_counter() - start
    early, late = max(resident[: rounds // 2]), max(resident[rounds // 2 :])
    verdict = "met" if late <= LEVEL * early else "MISSED"
    print(f"| {name} | {total:,} | {seconds:.0f} | {early:.1f} | {late:.1f} | {LEVEL}: {verdict} |")
    return verdict == "met"


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sovr", type=Path, required=True, help="the program")
    parser.add_argument("--runs", type=int, default=10, help="the rounds in each half")
    parser.add_argument("--smoke", action="store_true", help="only check that the benchmark works")
    options = parser.parse_args()
    if options.runs < 1:
        parser.error("--runs must be at least 1")
    sovr, (rounds, each) = (
        options.sovr.resolve(),
        (2, 2) if options.smoke else (2 * options.runs, 200),
    )

    print(f"\n{machine()}.\n\n| | Requests | Seconds | First half, MiB | Second half | Target |")
    print("|---|--:|--:|--:|--:|---|")
    with ExitStack() as stack:
        home = stack.enter_context(tempfile.TemporaryDirectory())
        server = stack.enter_context(start_replica(sovr, home))
        column = {"type": "vector", "dimensions": DIMENSIONS}
        index = {"method": "hnsw", "opclass": "vector_cosine_ops"}
        server.post("/v1/collections", {"name": "bench", "column": column, "index": index})
        users = [partial(use_memory, server.another(stack), each) for _ in range(CONNECTIONS)]
        is_level = watch("`sovr serve`", server.pid, users, each, rounds)
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        url, pid = start_relay(stack, sovr, folder / "relay")
        pairs = [
            agents(stack, sovr, folder / str(n), {"SOVR_RELAY_URL": url})
            for n in range(1 if options.smoke else PAIRS)
        ]
        talks = [partial(pair.seconds, each, IN_FLIGHT) for pair in pairs]
        is_level &= watch("`sovr relay`", pid, talks, each, rounds)
    return 0 if is_level or options.smoke else 1


if __name__ == "__main__":
    sys.exit(main())
