"""The public data sets, read from their makers' files, and how each is scored."""

import json
import math
import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from datetime import datetime
from pathlib import Path

from client import Json

K = 10
SOURCES = """\
  locomo*.json                       github.com/snap-research/locomo
  cran.all.1400, cran.qry, cranqrel  Cleverdon's Cranfield collection: github.com/olivernn/cranfield
  xquad.{en,de,ru,zh}.json           github.com/google-deepmind/xquad"""


@dataclass(frozen=True)
class Question:
    text: str
    relevant: frozenset[str]


@dataclass(frozen=True)
class Store:
    """What one identity saves, and is then asked."""

    texts: dict[str, str]
    """By id, in the order of saving."""
    questions: list[Question]
    details: dict[str, Json] = field(default_factory=dict)
    """Further arguments with which a note is saved."""


def recall(found: Sequence[str], relevant: frozenset[str]) -> float:
    return len(relevant.intersection(found[:K])) / len(relevant)


def ndcg(found: Sequence[str], relevant: frozenset[str]) -> float:
    """Every relevant note has the same gain."""
    discounts = [1 / math.log2(rank + 2) for rank in range(K)]
    gain = sum(it for it, note in zip(discounts, found, strict=False) if note in relevant)
    return gain / sum(discounts[: len(relevant)])


def first(found: Sequence[str], relevant: frozenset[str]) -> float:
    return float(bool(found) and found[0] in relevant)


def locomo(data: Path) -> list[Store]:
    files = sorted(data.glob("locomo*.json"))
    if not files:
        raise FileNotFoundError(f"No file is named {data}/locomo*.json")
    return [_conversation(it) for file in files for it in json.loads(file.read_bytes())]


def cranfield(data: Path) -> list[Store]:
    relevant = defaultdict(set)
    for line in (data / "cranqrel").read_text().splitlines():
        query, document, grade = map(int, line.split())
        if 1 <= grade <= 4:
            relevant[query].add(str(document))
    # The judgements number a query by its place in the file, not by its own number.
    queries = enumerate(_abstracts(data / "cran.qry").values(), 1)
    questions = [Question(text, frozenset(relevant[n])) for n, text in queries if relevant[n]]
    return [Store(_abstracts(data / "cran.all.1400"), questions)]


def xquad(language: str, data: Path) -> list[Store]:
    articles = json.loads((data / f"xquad.{language}.json").read_bytes())["data"]
    paragraphs = list(enumerate(it for article in articles for it in article["paragraphs"]))
    questions = [
        Question(qa["question"], frozenset([str(n)])) for n, it in paragraphs for qa in it["qas"]
    ]
    return [Store({str(n): it["context"] for n, it in paragraphs}, questions)]


def _conversation(sample: Json) -> Store:
    texts, details = {}, {}
    for session, turns in sample["conversation"].items():
        if not isinstance(turns, list):
            continue
        when = sample["conversation"][f"{session}_date_time"]
        at = datetime.strptime(when, "%I:%M %p on %d %B, %Y").isoformat() + "Z"
        for turn in turns:
            texts[turn["dia_id"]] = f"{turn['speaker']}: {turn['text']}"
            details[turn["dia_id"]] = {"at": at, "thread": session}
    questions = []
    for qa in sample["qa"]:
        # A few entries of the evidence name two turns, or one that does not exist.
        evidence = texts.keys() & re.findall(r"D\d+:\d+", " ".join(qa["evidence"]))
        # The fifth category asks about what was never said.
        if qa["category"] <= 4 and evidence:
            questions.append(Question(qa["question"], frozenset(evidence)))
    return Store(texts, questions, details)


def _abstracts(file: Path) -> dict[str, str]:
    """The `.W` field of each record, which starts with the title. Empty ones are left out."""
    texts = {}
    for record in re.split(r"^\.I ", file.read_text(), flags=re.MULTILINE)[1:]:
        head, _, body = record.partition("\n.W")
        if words := body.split():
            texts[str(int(head.split()[0]))] = " ".join(words)
    return texts
