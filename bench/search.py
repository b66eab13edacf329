"""Compares the approximate search with its peers: cosine, k = 10, one thread, one query a call.

Exits with 1 if a target is missed.
"""

import argparse
import os
import sys
import tempfile
from importlib import import_module
from pathlib import Path

import numpy as np  # type: ignore[import-not-found, unused-ignore]

import wordnet
from curves import Curve, Truth, Verdicts, retime
from report import machine
from search_peers import Ours, Peers
from search_served import at_scale, beside_pgvector
from wordnet import Array

RECALLS = (0.95, 0.99)
DEFAULT_EFFORT = 40
ANIMALS = 5
"""The number of WordNet's file noun.animal."""
PARTS = ("libraries", "pgvector", "scale")


def against_best(
    verdicts: Verdicts, case: str, ours: Curve, theirs: list[Curve], recall: float, least: float
) -> None:
    best = max(theirs, key=lambda curve: curve.speed_at(recall))
    verdicts.add(case, best.name, best.speed_at(recall), ours.speed_at(recall), least)


def beside_libraries(
    program: Path, rows: Array, queries: Array, topics: Array, runs: int, verdicts: Verdicts
) -> list[Curve]:
    """Gives the curves without a filter."""
    print("Building the indexes", file=sys.stderr)
    peers, scores = Peers(rows, queries), queries @ rows.T
    with tempfile.TemporaryDirectory() as folder:
        rows.tofile(Path(folder, "rows"))
        queries.tofile(Path(folder, "queries"))
        ours, narrow = (
            Ours(program, Path(folder), rows.shape[1], it) for it in ("build", "build-avx2")
        )
        truth = Truth(scores)
        curves = [
            ours.curve("sovr"),
            narrow.curve("sovr, only AVX2"),
            *peers.graphs(),
            *peers.faiss(None),
        ]
        retime([curve.sweep(truth, 0.995) for curve in curves], RECALLS, len(queries), runs)
        full, avx2, hnswlib, symphony, *faiss = curves
        for recall in RECALLS:
            for theirs, least in ((faiss, 2), ([hnswlib], 3), ([symphony], 1)):
                against_best(verdicts, f"Recall {recall}", full, theirs, recall, least)
            against_best(verdicts, f"Recall {recall}, only AVX2", avx2, faiss, recall, 1)

        rank = np.random.default_rng(0).permutation(len(rows)) / len(rows)
        filters = [
            (f"{share * 100:g}% match", rank < share, least)
            for share, least in ((0.1, 2), (0.01, 2), (0.001, 1))
        ]
        for case, mask, least in [*filters, ("One topic", topics == ANIMALS, 2)]:
            if mask.sum() > 10:
                ours.tell("among", *np.flatnonzero(mask))
                matching = Truth(scores, mask)
                filtered = [
                    it.sweep(matching, RECALLS[0])
                    for it in (ours.curve("sovr"), *peers.faiss(mask))
                ]
                retime(filtered, RECALLS[:1], len(queries), runs)
                against_best(verdicts, case, filtered[0], filtered[1:], RECALLS[0], least)

        verdicts.add("Build, s", "hnswlib", peers.hnswlib_seconds, ours.build_seconds, most=0.25)
        for case, step in (
            ("Recall by default", "among"),
            ("The same, with half of the rows replaced", "churn"),
        ):
            ours.tell(step)
            recall = truth.recall(ours.search(DEFAULT_EFFORT, len(queries))[1])
            verdicts.add(case, "An exact search", 1, recall, least=0.95)
    for it in (ours, narrow):
        it.process.communicate()
    return curves


def draw(curves: list[Curve], path: Path) -> None:
    figure = import_module("matplotlib.figure").Figure(figsize=(7, 4.2), layout="constrained")
    axes = figure.subplots()
    for curve in curves:
        recalls, speeds = zip(*((it.recall, it.speed) for it in curve.points), strict=True)
        axes.plot(
            recalls, speeds, ".-", label=curve.name, linewidth=2.5 if "sovr" in curve.name else 1
        )
    axes.set(xlim=(0.88, 1), yscale="log", xlabel="Recall@10", ylabel="Queries a second")
    axes.grid(which="both", alpha=0.3)
    axes.legend()
    figure.savefig(path, dpi=110)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sovr", type=Path, required=True, help="the program")
    parser.add_argument("--runs", type=int, default=9)
    parser.add_argument("--smoke", action="store_true", help="only check that the benchmark works")
    parser.add_argument("--parts", nargs="+", choices=PARTS, default=PARTS)
    parser.add_argument("--plot", type=Path, help="a PNG file for recall against speed")
    options = parser.parse_args()
    if options.runs < 1:
        parser.error("--runs must be at least 1")
    runs, sovr, verdicts = 1 if options.smoke else options.runs, options.sovr.resolve(), Verdicts()
    if options.smoke:
        points = np.random.default_rng(1).standard_normal((1020, 64), dtype=np.float32)
        points /= np.linalg.norm(points, axis=1, keepdims=True)
        rows, queries, topics = points[20:], points[:20], np.arange(1000) % 16
    else:
        rows, queries, topics = wordnet.load(Path(os.environ["SOVR_BENCH_DATA"]))
        # The index's constants were chosen with the first half.
        queries = queries[len(queries) // 2 :]

    if "libraries" in options.parts:
        curves = beside_libraries(
            sovr.parent / "examples/search", rows, queries, topics, runs, verdicts
        )
        if options.plot:
            draw(curves, options.plot)
    for part, measure in (("pgvector", beside_pgvector), ("scale", at_scale)):
        if part in options.parts:
            measure(sovr, rows, queries, runs, verdicts)
    print(f"\n{machine()}. {len(rows):,} x {rows.shape[1]}. Queries a second by default.\n")
    print(*verdicts.lines, sep="\n")
    return 0 if verdicts.all_met or options.smoke else 1


if __name__ == "__main__":
    sys.exit(main())
