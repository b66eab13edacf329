"""Samples in, Markdown tables out."""

import os
import platform
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from statistics import median

Sample = dict[str, float]
Samples = dict[str, list[float]]


@dataclass(frozen=True)
class Row:
    key: str
    label: str
    at_most: float | None = None
    """The target for the last column divided by the one before it."""
    at_least: float | None = None


def take_turns(runs: int, *subjects: Callable[[], Sample]) -> list[Samples]:
    """Alternates the subjects, and who goes first, so that load and caches favour none."""
    results: list[Samples] = [defaultdict(list) for _ in subjects]
    for warm_up in subjects:
        warm_up()
    turns = list(zip(subjects, results, strict=True))
    for _ in range(runs):
        for subject, samples in turns:
            for key, value in subject().items():
                samples[key].append(value)
        turns.reverse()
    return results


def table(rows: Sequence[Row], names: Sequence[str], columns: Sequence[Samples]) -> bool:
    """Prints medians with their ranges, and returns whether every target was met."""
    print(f"\n| | {' | '.join(names)} | Ratio | Target |\n|---|{'--:|' * len(names)}--:|---|")
    all_met = True
    for row in rows:
        cells = [column[row.key] for column in columns]
        ratio = median(cells[-1]) / median(cells[-2])
        met, verdict = True, ""
        if row.at_most is not None:
            met, verdict = ratio <= row.at_most, f"at most {row.at_most:.2f}"
        elif row.at_least is not None:
            met, verdict = ratio >= row.at_least, f"at least {row.at_least:.2f}"
        if verdict:
            verdict += ": met" if met else ": MISSED"
        all_met &= met
        print(f"| {row.label} | {' | '.join(map(_spread, cells))} | {ratio:.3f} | {verdict} |")
    return all_met


def machine() -> str:
    lines = Path("/proc/cpuinfo").read_text().splitlines()
    models = (line.split(":")[1].strip() for line in lines if line.startswith("model name"))
    cores = len(os.sched_getaffinity(0))
    return f"{cores} cores of {next(models, platform.machine())}, load {os.getloadavg()[0]:.1f}"


def _spread(values: list[float]) -> str:
    if not values:
        return ""
    middle = median(values)
    places = 0 if middle >= 100 else 1 if middle >= 10 else 2
    text = f"{middle:,.{places}f}"
    if len(values) == 1:
        return text
    return f"{text} ({min(values):,.{places}f}-{max(values):,.{places}f})"
