"""The indexes that `search.py` compares. Each is built on all cores, and searched on one."""

import os
import subprocess
import time
from collections.abc import Callable
from pathlib import Path

import faiss  # type: ignore[import-not-found, import-untyped, unused-ignore]
import hnswlib  # type: ignore[import-not-found, import-untyped, unused-ignore]
import numpy as np  # type: ignore[import-not-found, unused-ignore]
import rabitqlib  # type: ignore[import-not-found, import-untyped, unused-ignore]

from curves import Curve, K, one_by_one
from wordnet import Array

DEGREE, BUILD_EFFORT = 16, 128
GRAPH_EFFORTS = range(K, 5000)
CORES = len(os.sched_getaffinity(0))


class Ours:
    """The `search` example of the index crate, which times itself."""

    def __init__(self, program: Path, folder: Path, dimensions: int, build: str) -> None:
        command = [str(program), str(folder / "rows"), str(folder / "queries"), str(dimensions)]
        pipe = subprocess.PIPE
        self.process = subprocess.Popen(command, stdin=pipe, stdout=pipe, text=True)
        self.build_seconds = float(self.tell(build)[0])

    def tell(self, *words: object) -> list[str]:
        assert self.process.stdin and self.process.stdout
        print(*words, file=self.process.stdin, flush=True)
        return self.process.stdout.readline().split()

    def search(self, effort: int, count: int) -> tuple[float, Array]:
        seconds, *rows = self.tell("search", effort, 0, count)
        return float(seconds), np.array(rows, np.int64).reshape(count, K)

    def curve(self, name: str) -> Curve:
        return Curve(name, self.search, range(K, 1001))


class Peers:
    def __init__(self, rows: Array, queries: Array) -> None:
        self.queries, dimensions = [query[None] for query in queries], rows.shape[1]
        start = time.perf_counter()
        self.hnswlib = hnswlib.Index("ip", dimensions)
        self.hnswlib.init_index(len(rows), DEGREE, BUILD_EFFORT)
        self.hnswlib.add_items(rows, num_threads=CORES)
        self.hnswlib_seconds = time.perf_counter() - start
        self.hnswlib.set_num_threads(1)
        self.symphony = rabitqlib.SymqgIndex(dimensions, ef_construction=BUILD_EFFORT, seed=0)
        self.symphony.add(rows, num_threads=CORES)

        self.list_count = len(rows) // 98
        kinds = ("Flat", f"HNSW{DEGREE},SQ8", f"IVF{self.list_count},PQ{dimensions // 2}x4fs")
        self.flat, self.graph, lists = (
            faiss.index_factory(dimensions, kind, faiss.METRIC_INNER_PRODUCT) for kind in kinds
        )
        self.graph.hnsw.efConstruction = BUILD_EFFORT
        lists.cp.niter, lists.cp.spherical, lists.cp.min_points_per_centroid = 8, True, 1
        self.lists = faiss.IndexRefineFlat(lists)
        for index in (self.flat, self.graph, self.lists):
            index.train(rows[::2])
            index.add(rows)
        faiss.omp_set_num_threads(1)

    def curve(
        self, name: str, efforts: range, asking: Callable[[int], Callable[[Array], Array]]
    ) -> Curve:
        return Curve(
            name, lambda effort, count: one_by_one(asking(effort), self.queries[:count]), efforts
        )

    def graphs(self) -> list[Curve]:
        def hnsw(effort: int) -> Callable[[Array], Array]:
            self.hnswlib.set_ef(effort)
            return lambda query: self.hnswlib.knn_query(query, K)[0][0]

        def symphony(effort: int) -> Callable[[Array], Array]:
            return lambda query: self.symphony.search(query, K, effort, num_threads=1)[0][0]

        return [
            self.curve("hnswlib", GRAPH_EFFORTS, hnsw),
            self.curve("SymphonyQG", GRAPH_EFFORTS, symphony),
        ]

    def faiss(self, mask: Array | None) -> list[Curve]:
        """The filter is prepared beforehand, as ours is."""
        only = (
            {}
            if mask is None
            else {"sel": faiss.IDSelectorBitmap(np.packbits(mask, bitorder="little"))}
        )

        def asking(index: Array, params: object) -> Callable[[Array], Array]:
            return lambda query: index.search(query, K, params=params)[1][0]

        def graph(effort: int) -> Callable[[Array], Array]:
            return asking(self.graph, faiss.SearchParametersHNSW(efSearch=effort, **only))

        def lists(effort: int) -> Callable[[Array], Array]:
            inner = faiss.SearchParametersIVF(nprobe=effort, **only)
            return asking(
                self.lists, faiss.IndexRefineSearchParameters(k_factor=4, base_index_params=inner)
            )

        curves = [
            self.curve("faiss HNSW, SQ8", GRAPH_EFFORTS, graph),
            self.curve("faiss IVF, PQ fast scan", range(4, 2 * self.list_count), lists),
        ]
        if mask is not None:
            listed = faiss.SearchParameters(sel=faiss.IDSelectorArray(np.flatnonzero(mask)))
            curves.append(
                self.curve("faiss Flat, id list", range(1, 2), lambda _: asking(self.flat, listed))
            )
        return curves
