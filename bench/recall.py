"""Whether memory finds the right note, and how fast, beside FTS5 and onnxruntime.

Exits with 1 if a target is missed.
"""

import argparse
import json
import sys
import tempfile
from collections.abc import Callable
from dataclasses import asdict
from functools import partial
from pathlib import Path

import recall_quality as quality
import recall_sets as sets
import recall_speed as speed
from recall_home import Setup
from recall_identifiers import KINDS, abbreviated, identifiers, in_questions
from recall_quality import Measure
from recall_text import Writer, write_data
from report import machine, table

PUBLIC: dict[str, tuple[Callable[[Path], list[sets.Store]], Measure]] = {
    "locomo": (sets.locomo, Measure("LoCoMo, recall@10", sets.recall, 0.77)),
    "cranfield": (sets.cranfield, Measure("Cranfield, nDCG@10", sets.ndcg, 0.42)),
    "xquad-en": (partial(sets.xquad, "en"), Measure("XQuAD, first: English", sets.first, 0.95)),
    "xquad-de": (partial(sets.xquad, "de"), Measure("XQuAD, first: German", sets.first, 0.85)),
    "xquad-ru": (partial(sets.xquad, "ru"), Measure("XQuAD, first: Russian", sets.first, 0.85)),
    "xquad-zh": (partial(sets.xquad, "zh"), Measure("XQuAD, first: Chinese", sets.first, 0.85)),
}
IDENTIFIERS = [
    Measure("An identifier alone, first", sets.first, 0.99),
    Measure("An identifier in a question, first", sets.first, 0.99, in_questions),
    Measure("A full hash by its first 7 digits, first", sets.first, None, abbreviated),
]
NEED_DATA = [*PUBLIC, "loss"]
ROWS = [*PUBLIC, "identifiers", "query", "import", "loss", "again", "scale"]
MOST_LOSS = 0.005


def main() -> int:
    options = parse_options()
    rows, data = options.only, options.data
    print(f"{machine()}.", flush=True)
    with tempfile.TemporaryDirectory(prefix="sovr-bench-") as scratch:
        runs = 1 if options.smoke else options.runs
        sovr, model_home = options.sovr.resolve(), options.home.resolve()
        setup = Setup(sovr, model_home, Path(scratch), runs, options.smoke)
        if options.smoke:
            data = setup.scratch / "data"
            write_data(Writer(setup.model), data)
        if not data and (left_out := [it for it in rows if it in NEED_DATA]):
            print(f"\nLeft out: {', '.join(left_out)}. They need --data, a folder that holds:")
            print(sets.SOURCES, flush=True)
            rows = [it for it in rows if it not in left_out]
        try:
            scores, timings, loss = measure(setup, rows, data, options.keep or setup.scratch)
        except FileNotFoundError as error:
            sys.exit(f"{error}\nThe data sets are:\n{sets.SOURCES}")

    met = show(scores, timings, loss)
    if options.json:
        figures = {"scores": scores, "timings": timings, "loss": loss}
        options.json.write_text(json.dumps(figures, default=asdict, ensure_ascii=False, indent=1))
    if options.smoke:
        print("\nThe benchmark works. A smoke run's figures and verdicts mean nothing.")
    return 0 if met or options.smoke else 1


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("--sovr", type=Path, required=True, help="the program")
    add("--home", type=Path, required=True, help="a home that has the model")
    add("--data", type=Path, help="the folder of LoCoMo, Cranfield and XQuAD")
    add("--only", nargs="+", choices=ROWS, default=ROWS, metavar="ROW", help=" ".join(ROWS))
    add("--json", type=Path, help="a file for the figures, and the questions that were missed")
    add("--keep", type=Path, help="a folder that keeps the homes of `scale` for the next run")
    add("--runs", type=int, default=5)
    add("--smoke", action="store_true", help="only check that the benchmark works")
    options = parser.parse_args()
    if options.runs < 1:
        parser.error("--runs must be at least 1")
    example = options.sovr.parent / "examples" / "embed"
    if {"query", "loss", "scale"} & set(options.only) and not example.exists():
        parser.error(f"{example} is missing; build it with `cargo build --examples`")
    return options


def measure(
    setup: Setup, rows: list[str], data: Path | None, keep: Path
) -> tuple[list[quality.Result], list[speed.Timing], dict[str, float]]:
    scores, timings, loss = [], [], {}
    for row in dict.fromkeys(rows):
        print(f"Measuring {row}", file=sys.stderr, flush=True)
        if row in PUBLIC and data:
            load, it = PUBLIC[row]
            scores += quality.measure(setup, load(data), [it])
        elif row == "identifiers":
            store = identifiers(KINDS[:1], 1) if setup.smoke else identifiers(KINDS, 20)
            scores += quality.measure(setup, [store], IDENTIFIERS)
        elif row == "query":
            timings += speed.embedding(setup, turns_and_questions(setup, data)[1])
        elif row == "import":
            timings += speed.importing(setup, turns_and_questions(setup, data)[0])
        elif row == "loss" and data:
            loss = speed.recall_of_vectors(setup, sets.locomo(data))
        elif row == "again":
            timings += speed.importing_again(setup)
        elif row == "scale":
            timings += speed.at_scale(setup, keep.resolve())
    return scores, timings, loss


def turns_and_questions(setup: Setup, data: Path | None) -> tuple[list[str], list[str]]:
    if data:
        stores = sets.locomo(data)
        turns = [turn for it in stores for turn in it.texts.values()]
        return turns, [question.text for it in stores for question in it.questions]
    writer = Writer(setup.model)
    turns = [f"{writer.sentence()} {writer.sentence()}" for _ in range(3000)]
    return turns, [writer.question(it) for it in turns]


def show(scores: list[quality.Result], timings: list[speed.Timing], loss: dict[str, float]) -> bool:
    """Prints the tables, and returns whether every target was met."""
    met = quality.table(scores) if scores else True
    if timings:
        baseline = {it.row.key: it.baseline for it in timings}
        ours = {it.row.key: it.sovr for it in timings}
        met &= table([it.row for it in timings], ["Baseline", "sovr"], [baseline, ours])
    if loss:
        theirs, lost = loss["onnxruntime"], loss["onnxruntime"] - loss["sovr"]
        verdict = f"at most {MOST_LOSS}: {'met' if lost <= MOST_LOSS else 'MISSED'}"
        cells = f"{theirs:.4f} | {loss['sovr']:.4f} | {lost:.4f} | {verdict}"
        print("\n| | onnxruntime with f32 weights | sovr | Loss | Target |\n|---|--:|--:|--:|---|")
        print(f"| LoCoMo, recall@10 by one vector a turn | {cells} |")
        met &= lost <= MOST_LOSS
    return met


if __name__ == "__main__":
    sys.exit(main())
