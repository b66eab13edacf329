"""What embedding, importing and searching cost, each beside its baseline."""

import os
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from random import Random
from statistics import mean, median

from client import Session
from embedding import Embed, int8_weights, onnxruntime
from recall_fts import Fts5
from recall_home import Home, Setup, by_hybrid, by_notes, write_lines
from recall_onnx import in_batches, nearest
from recall_sets import Store, recall
from recall_text import Writer, write_folder
from report import Row, Sample, take_turns

TOOLS = {"`arkivector_search`": by_hybrid, "`sovr_memory_search`": by_notes}
QUERIES = 100


@dataclass(frozen=True)
class Timing:
    row: Row
    baseline: list[float]
    sovr: list[float]


def embedding(setup: Setup, questions: list[str]) -> list[Timing]:
    def sample(embed: Embed) -> Sample:
        return {"ms": median(embed(it)[0] for it in questions[:QUERIES])}

    home = Home(setup)
    with _one_core(), home.embedder() as ours:
        peer = onnxruntime(setup.model, int8_weights(setup.model_home))
        before, after = take_turns(setup.runs, partial(sample, peer), partial(sample, ours))
    row = Row("query", "Embedding one query, ms, against onnxruntime with int8 weights", 1)
    return [Timing(row, before["ms"], after["ms"])]


def importing(setup: Setup, texts: list[str]) -> list[Timing]:
    def peer() -> Sample:
        began = time.perf_counter()
        embed_all(texts)
        batches = time.perf_counter() - began
        return {"in batches": batches, "singly": sum(embed(it)[0] for it in texts) / 1e3}

    def ours() -> Sample:
        name = next(names)
        home.run("memory", "create", name)
        return {"s": home.run("memory", "import", name, file)}

    home, file = Home(setup), setup.scratch / "turns.jsonl"
    names = (f"turns-{n}" for n in range(setup.runs + 1))
    write_lines(file, texts)
    with _one_core():
        weights = int8_weights(setup.model_home)
        embed, embed_all = onnxruntime(setup.model, weights), in_batches(setup.model, weights)
        before, after = take_turns(setup.runs, peer, ours)
    _check_count(home, "turns-0", len(texts))
    label = f"Importing {len(texts):,} notes, s, against onnxruntime with int8 weights"
    return [Timing(Row(how, f"{label}, {how}", 1), before[how], after["s"]) for how in before]


def recall_of_vectors(setup: Setup, stores: list[Store]) -> dict[str, float]:
    """Each note is one vector, so that only the arithmetic differs."""

    def score(embed: Embed) -> float:
        def vectors(texts: list[str]) -> list[list[float]]:
            return [embed(" ".join(it.split()))[1] for it in texts]

        scores = []
        for store in stores:
            ids, asked = list(store.texts), store.questions
            found = nearest(vectors([it.text for it in asked]), vectors([*store.texts.values()]))
            for rows, question in zip(found, asked, strict=True):
                scores.append(recall([ids[row] for row in rows], question.relevant))
        return mean(scores)

    with Home(setup).embedder() as ours:
        peer = onnxruntime(setup.model, setup.model / "model.onnx")
        return {"onnxruntime": score(peer), "sovr": score(ours)}


def importing_again(setup: Setup) -> list[Timing]:
    home, folder = Home(setup), setup.scratch / "folder"
    files, size = (3, 300) if setup.smoke else (210, 10_000)
    write_folder(Writer(setup.model), folder, files, size)
    home.run("memory", "create", "files")
    first, *again = (home.run("memory", "import", "files", folder) for _ in range(setup.runs + 1))
    _check_count(home, "files", files)
    label = (
        f"Importing an unchanged folder of {files * size / 1e6:.1f} MB, s, against the first time"
    )
    return [Timing(Row("again", label, 1 / 50), [first], again)]


def at_scale(setup: Setup, keep: Path) -> list[Timing]:
    """The filled homes stay in `keep`, and those that are there already are used."""
    small, large, asked = (5, 50, 2) if setup.smoke else (10_000, 100_000, QUERIES)
    writer = Writer(setup.model)
    notes = [writer.sentence() for _ in range(large)]
    queries = [writer.question(it) for it in Random(0).sample(notes[:small], asked)]
    homes = [_filled(setup, keep / f"notes-{size}", notes[:size]) for size in (small, large)]
    fts5 = Fts5({str(n): it for n, it in enumerate(notes)})

    def peer() -> Sample:
        times = []
        for query in queries:
            began = time.perf_counter()
            fts5.search(query)
            times.append((time.perf_counter() - began) * 1e3)
        return {"ms": median(times)}

    def ours(session: Session, embed: Embed) -> Sample:
        sample = {}
        for name, tool in TOOLS.items():
            times = []
            for query in queries:
                if not tool(session, query):
                    raise RuntimeError(f"{name} finds nothing for '{query}'")
                times.append(session.last_call - embed(query)[0])
            sample[name] = median(times)
            if sample[name] <= 0 and not setup.smoke:
                raise RuntimeError("embedding took longer than searching; is the example stale?")
        return sample

    # On one core, no part of a search can hide behind the embedding that is subtracted.
    with _one_core(), ExitStack() as stack:
        embed = stack.enter_context(homes[0].embedder())
        subjects = [partial(ours, stack.enter_context(it.connect()), embed) for it in homes]
        alone, few, many = take_turns(setup.runs, peer, *subjects)
    timings = []
    for name in TOOLS:
        label = f"{name} on {large:,} notes, ms, embedding aside, against"
        timings += [
            Timing(Row(f"{name} fts5", f"{label} FTS5", 1), alone["ms"], many[name]),
            Timing(Row(f"{name} growth", f"{label} {small:,} notes", 4), few[name], many[name]),
        ]
    return timings


def _filled(setup: Setup, folder: Path, notes: list[str]) -> Home:
    home = Home(setup, folder)
    if home.count("memory") != len(notes):
        file = setup.scratch / "notes.jsonl"
        write_lines(file, notes)
        home.run("memory", "import", "memory", file)
        _check_count(home, "memory", len(notes))
    return home


def _check_count(home: Home, collection: str, least: int) -> None:
    if (count := home.count(collection)) < least:
        raise RuntimeError(f"the import stored {count} of {least}")


@contextmanager
def _one_core() -> Iterator[None]:
    """For this thread, and the programs that it starts meanwhile."""
    cores = os.sched_getaffinity(0)
    os.sched_setaffinity(0, {max(cores)})
    try:
        yield
    finally:
        os.sched_setaffinity(0, cores)
