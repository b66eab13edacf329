"""How well each kind of search finds the notes that answer a question."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from statistics import mean

from client import Json
from recall_fts import Fts5
from recall_home import Home, Setup, by_hybrid, by_notes, by_vector
from recall_sets import Question, Store

JUDGED = "`sovr_memory_search`"
TOOLS = {"Vector order": by_vector, "`arkivector_search`": by_hybrid, JUDGED: by_notes}
COLUMNS = ["FTS5", *TOOLS]


@dataclass(frozen=True)
class Measure:
    label: str
    score: Callable[[Sequence[str], frozenset[str]], float]
    at_least: float | None
    reword: Callable[[list[Question]], list[Question]] = list


@dataclass(frozen=True)
class Result:
    label: str
    at_least: float | None
    questions: int
    scores: dict[str, float]
    misses: list[Json]
    """The questions for which the judged tool scored 0, with the note that it put first."""


def measure(setup: Setup, stores: list[Store], measures: list[Measure]) -> list[Result]:
    scores: dict[tuple[Measure, str], list[float]] = defaultdict(list)
    misses: dict[Measure, list[Json]] = defaultdict(list)
    for store in stores:
        with Home(setup).connect() as session:
            for note, text in store.texts.items():
                session.call("sovr_memory_save", text=text, id=note, **store.details.get(note, {}))
            searches: dict[str, Callable[[str], list[str]]] = {"FTS5": Fts5(store.texts).search}
            searches |= {name: partial(tool, session) for name, tool in TOOLS.items()}
            for it in measures:
                for question in it.reword(store.questions):
                    found = {name: search(question.text) for name, search in searches.items()}
                    for name, notes in found.items():
                        scores[it, name].append(it.score(notes, question.relevant))
                    if not scores[it, JUDGED][-1]:
                        best = [store.texts[note] for note in found[JUDGED][:1]]
                        misses[it].append({"question": question.text, "first": best})
    return [
        Result(
            it.label,
            it.at_least,
            len(scores[it, JUDGED]),
            {name: mean(scores[it, name]) for name in COLUMNS},
            misses[it],
        )
        for it in measures
    ]


def table(results: list[Result]) -> bool:
    """Prints the scores, and returns whether every target was met."""
    print(f"\n| | Questions | {' | '.join(COLUMNS)} | Target |")
    print(f"|---|--:|{'--:|' * len(COLUMNS)}---|")
    all_met = True
    for it in results:
        verdict = ""
        if it.at_least is not None:
            met = it.scores[JUDGED] >= it.at_least
            verdict = f"at least {it.at_least:.2f}: {'met' if met else 'MISSED'}"
            all_met &= met
        cells = " | ".join(f"{it.scores[name]:.3f}" for name in COLUMNS)
        print(f"| {it.label} | {it.questions} | {cells} | {verdict} |")
    return all_met
