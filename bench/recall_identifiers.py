"""Notes like commits and tickets. Each has one identifier, and two others nearly have it."""

import re
from collections.abc import Callable
from random import Random
from uuid import UUID

from recall_sets import Question, Store

Kind = Callable[[Random], list[str]]
"""Makes a family of three identifiers."""

VERBS = ["parse", "load", "flush", "retry", "merge", "close", "check", "render", "sync", "build"]
NOUNS = ["config", "cache", "session", "token", "invoice", "queue", "index", "upload", "report"]
PROJECTS = ["JIRA", "OPS", "PAY", "WEB", "DATA"]
CHANGES = ["Fixed", "Reverted", "Reviewed", "Reopened", "Tested", "Looked into", "Closed"]
FAULTS = ["a crash in", "a timeout in", "a slow start of", "a leak in", "an error in"]
NOTES = [
    "{change} {fault} the {noun} service; see {name}.",
    "{name}: {fault} the {noun} job, which took {number} ms on staging",
    "{change} {fault} the {noun} page ({name}) after {number} users wrote in.",
    "The team decided that {name} must wait until the {noun} change is released.",
]
QUESTIONS = [
    "What happened with {}?",
    "Who fixed the crash in {}?",
    "What did we decide about {} in the end?",
    "Is {} released yet?",
]


def identifiers(kinds: list[Kind], families: int) -> Store:
    """`families` of each kind. Each note is asked for by its identifier alone."""
    random = Random(0)
    names: list[str] = []
    for kind in kinds:
        wanted = len(names) + 3 * families
        while len(names) < wanted:
            family = kind(random)
            if len(set(family) - set(names)) == 3:
                names += family
    # A bare number that is also some ticket's is one more near miss.
    numbers = [name[1:] for name in names if name.startswith("#")] or ["20"]
    random.shuffle(names)
    texts = {
        f"note-{n}": random.choice(NOTES).format(
            name=name,
            change=random.choice(CHANGES),
            fault=random.choice(FAULTS),
            noun=random.choice(NOUNS),
            number=random.choice(numbers),
        )
        for n, name in enumerate(names)
    }
    asked = zip(names, texts, strict=True)
    return Store(texts, [Question(name, frozenset([note])) for name, note in asked])


def in_questions(alone: list[Question]) -> list[Question]:
    random = Random(1)
    return [Question(random.choice(QUESTIONS).format(it.text), it.relevant) for it in alone]


def abbreviated(alone: list[Question]) -> list[Question]:
    """Each full hash, as git shortens it."""
    hashes = (it for it in alone if re.fullmatch("[0-9a-f]{40}", it.text))
    return [Question(it.text[:7], it.relevant) for it in hashes]


def _hashes(length: int) -> Kind:
    def family(random: Random) -> list[str]:
        digits = random.randbytes(20).hex()[:length]
        return [digits[:5] + it + digits[6:] for it in random.sample("0123456789abcdef", 3)]

    return family


def _numbers(random: Random) -> list[str]:
    n = random.randrange(1000, 9999)
    return [f"#{n}", f"#{n + 1}", f"#{n // 10}"]


def _tickets(random: Random) -> list[str]:
    (one, other), n = random.sample(PROJECTS, 2), random.randrange(100, 999)
    return [f"{one}-{n}", f"{other}-{n}", f"{one}-{n}{random.randrange(10)}"]


def _snake_case(random: Random) -> list[str]:
    verb, (one, other) = random.choice(VERBS), random.sample(NOUNS, 2)
    return [f"{verb}_{one}", f"{verb}_{one}_{other}", f"{verb}_{other}_{one}"]


def _camel_case(random: Random) -> list[str]:
    return [re.sub("_(.)", lambda it: it[1].upper(), name) for name in _snake_case(random)]


def _paths(random: Random) -> list[str]:
    one, other = random.sample(NOUNS, 2)
    return [f"src/{one}/{other}.rs", f"src/{other}/{one}.rs", f"tests/{one}/{other}.rs"]


def _versions(random: Random) -> list[str]:
    a, b, c = (random.randrange(1, 10) for _ in range(3))
    return [f"v{a}.{b}.{c}", f"v{a}.{c}.{b}", f"v{a}.{b}.{c}0"]


def _uuids(random: Random) -> list[str]:
    bits = random.getrandbits(128)
    return [str(UUID(int=bits ^ flip, version=4)) for flip in (0, 1, 1 << 100)]


def _error_codes(random: Random) -> list[str]:
    n = random.randrange(100, 999)
    if random.random() < 0.5:
        return [f"E0{n}", f"E0{n + 1}", f"TS{n}"]
    return [f"ERR_{name.upper()}" for name in _snake_case(random)]


KINDS: list[Kind] = [
    _hashes(40),
    _hashes(7),
    _numbers,
    _tickets,
    _snake_case,
    _camel_case,
    _paths,
    _versions,
    _uuids,
    _error_codes,
]
