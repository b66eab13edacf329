"""Recall against speed: sweeping an index's effort, and reading its speed at a given recall."""

import math
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from statistics import median

import numpy as np  # type: ignore[import-not-found, unused-ignore]

from report import take_turns
from wordnet import Array

K = 10
Search = Callable[[int, int], tuple[float, Array]]
"""From an effort and a number of queries, to the seconds that they took and the rows found."""


@dataclass
class Point:
    effort: int
    recall: float
    speed: float


class Truth:
    """The exact answers. A tie with the last of them counts as a hit."""

    def __init__(self, scores: Array, mask: Array | None = None) -> None:
        self.scores = scores if mask is None else np.where(mask, scores, np.float32(-2))
        self.least = np.array([np.partition(row, -K)[-K] for row in self.scores]) - 1e-6

    def recall(self, found: Array) -> float:
        hits = 0
        for rows, scores, least in zip(found, self.scores, self.least, strict=True):
            valid = np.unique(np.asarray(rows, np.int64))
            hits += int((scores[valid[valid >= 0]] >= least).sum())
        return hits / (K * len(found))


class Curve:
    def __init__(self, name: str, search: Search, efforts: range) -> None:
        self.name, self.search, self.efforts = name, search, efforts
        self.points: list[Point] = []

    def sweep(self, truth: Truth, recall: float, slowest: float = 400) -> "Curve":
        """Raises the effort until the recall is reached, or too few queries a second are left."""
        for effort in ladder(self.efforts):
            print(f"\r{self.name} at effort {effort}\033[K", end="", file=sys.stderr, flush=True)
            seconds, found = self.search(effort, len(truth.least))
            self.points.append(Point(effort, truth.recall(found), len(found) / seconds))
            if self.points[-1].recall >= recall or self.points[-1].speed < slowest:
                break
        return self

    def around(self, recall: float) -> list[Point]:
        """The first point that reaches the recall, after the one before it if there is one."""
        reached = [at for at, point in enumerate(self.points) if point.recall >= recall]
        return self.points[max(reached[0] - 1, 0) : reached[0] + 1] if reached else []

    def speed_at(self, recall: float) -> float:
        """Queries a second, or 0 if the recall was not reached."""
        match self.around(recall):
            case [low, high]:
                share = (recall - low.recall) / (high.recall - low.recall)
                return math.exp(math.log(low.speed) * (1 - share) + math.log(high.speed) * share)
            case [only]:
                return only.speed
        return 0


def ladder(efforts: range) -> Iterator[int]:
    effort = efforts.start
    while effort in efforts:
        yield effort
        effort = math.ceil(effort * 1.4)


def retime(curves: Sequence[Curve], recalls: Sequence[float], queries: int, runs: int) -> None:
    """Times the points that decide a figure again, taking turns, and keeps the medians."""

    def trial(curve: Curve, point: Point) -> dict[str, float]:
        return {"speed": queries / curve.search(point.effort, queries)[0]}

    deciding = [(curve, point) for curve in curves for it in recalls for point in curve.around(it)]
    timed = take_turns(runs, *(partial(trial, curve, point) for curve, point in deciding))
    for (_, point), samples in zip(deciding, timed, strict=True):
        point.speed = median(samples["speed"])


def one_by_one(ask: Callable[[Array], Array], queries: Sequence[Array]) -> tuple[float, Array]:
    start = time.perf_counter()
    found = [ask(query) for query in queries]
    return time.perf_counter() - start, found


class Verdicts:
    """The table of targets."""

    def __init__(self) -> None:
        self.lines = [
            "| Case | Beside | Theirs | sovr | Ratio | Target |",
            "|---|---|--:|--:|--:|---|",
        ]
        self.all_met = True

    def add(
        self,
        case: str,
        peer: str,
        theirs: float,
        ours: float,
        least: float = 0,
        most: float = math.inf,
    ) -> None:
        ratio = ours / theirs if theirs else math.inf
        met = least <= ratio <= most and ours > 0
        self.all_met &= met
        target = f"at least {least}" if least else f"at most {most}" if most < math.inf else ""
        verdict = target and f"{target}: {'met' if met else 'MISSED'}"
        figures = (f"{it:,.0f}" if it >= 100 else f"{it:.3g}" for it in (theirs, ours))
        self.lines.append(f"| {case} | {peer} | {' | '.join(figures)} | {ratio:.2f} | {verdict} |")
