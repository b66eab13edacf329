"""Compares the exact scan with faiss Flat: cosine, k = 10, one thread, one query a call."""

import argparse
import subprocess
import sys
import tempfile
import time
from functools import partial
from pathlib import Path

import faiss  # type: ignore[import-not-found, import-untyped, unused-ignore]
import numpy as np  # type: ignore[import-not-found, unused-ignore]

from report import Row, Sample, machine, table, take_turns

DIMENSIONS = 384
K = 10
LEVEL = 1.0
SHARES = {"All rows": 1.0, "10% of the rows": 0.1, "1% of the rows": 0.01}


class Contest:
    """The same rows in both indexes, and what each side last found in them."""

    def __init__(self, program: Path, folder: Path, count: int, queries: int) -> None:
        random = np.random.default_rng(1)
        rows = random.standard_normal((count, DIMENSIONS), dtype=np.float32)
        self.queries = random.standard_normal((queries, DIMENSIONS), dtype=np.float32)
        for name, vectors in (("rows", rows), ("queries", self.queries)):
            faiss.normalize_L2(vectors)
            vectors.tofile(folder / name)
        self.subsets = {
            label: np.sort(random.permutation(count)[: int(count * share)])
            for label, share in SHARES.items()
        }
        self.flat = faiss.IndexFlatIP(DIMENSIONS)
        self.flat.add(rows)
        self.command = [str(program), str(folder / "rows"), str(folder / "queries")]
        self.our_hits: dict[str, list[int]] = {}
        self.their_hits: dict[str, list[int]] = {}

    def theirs(self) -> Sample:
        sample = {}
        for label, subset in self.subsets.items():
            # An id list is faiss's fastest way to search some of the rows.
            selector = faiss.IDSelectorArray(subset)
            params = faiss.SearchParameters(sel=selector) if SHARES[label] < 1 else None
            start = time.perf_counter()
            hits = [self.flat.search(query[None], K, params=params)[1] for query in self.queries]
            sample[label] = (time.perf_counter() - start) * 1000 / len(self.queries)
            self.their_hits[label] = [int(row) for hit in hits for row in hit[0]]
        return sample

    def ours(self, process: "subprocess.Popen[str]") -> Sample:
        assert process.stdin and process.stdout
        sample = {}
        for label, subset in self.subsets.items():
            print(" ".join(map(str, subset.tolist())), file=process.stdin, flush=True)
            seconds, *rows = process.stdout.readline().split()
            sample[label] = float(seconds) * 1000 / len(self.queries)
            self.our_hits[label] = [int(row) for row in rows]
        return sample


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--scan", type=Path, required=True, help="sovr-index's example")
    parser.add_argument("--runs", type=int, default=9)
    parser.add_argument("--smoke", action="store_true", help="only check that the benchmark works")
    options = parser.parse_args()
    if options.runs < 1:
        parser.error("--runs must be at least 1")
    runs, count, queries = (1, 2_000, 3) if options.smoke else (options.runs, 100_000, 30)

    faiss.omp_set_num_threads(1)
    with tempfile.TemporaryDirectory() as folder:
        contest = Contest(options.scan, Path(folder), count, queries)
        command, pipe = [*contest.command, str(DIMENSIONS)], subprocess.PIPE
        with subprocess.Popen(command, stdin=pipe, stdout=pipe, text=True) as process:
            assert process.stdout
            kernel = process.stdout.readline().strip()
            columns = take_turns(runs, contest.theirs, partial(contest.ours, process))

    print(f"\n{machine()}. {count:,} x {DIMENSIONS}. Median (least-most) of {runs} runs.")
    rows = [Row(label, f"{label}, ms a query", LEVEL) for label in SHARES]
    met = table(rows, [f"faiss {faiss.__version__} Flat", f"sovr ({kernel})"], columns)
    same = contest.our_hits == contest.their_hits
    print(f"\nThe two found {'the same' if same else 'DIFFERENT'} rows.")
    return 0 if same and (met or options.smoke) else 1


if __name__ == "__main__":
    sys.exit(main())
