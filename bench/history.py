"""Gives an identity a long past, by copying a payment that the program itself has recorded."""

import hashlib
import itertools
import json
from collections.abc import Iterable, Iterator
from pathlib import Path

from client import Json

MINUTE_MS = 60_000
TWO_DAYS_MS = 2 * 24 * 60 * MINUTE_MS
CHAINING = ("v", "seq", "prevHash", "hash")


def rewrite(identity: Path, lines: int) -> None:
    """Puts `lines` old lines into both the ledger and the audit log, and deletes the index."""
    ledger, audit = identity / "spend-ledger.jsonl", identity / "audit.jsonl"
    opened, *recent = _read(ledger)
    steps = {line["step"]: line for line in recent}
    began = opened["at"]["wall"] - TWO_DAYS_MS - lines * MINUTE_MS
    payments = itertools.chain.from_iterable(
        _settled(steps["reserved"], steps["signed"], number, began + number * MINUTE_MS)
        for number in itertools.count()
    )
    _write(ledger, [opened, *itertools.islice(payments, lines), *recent])

    entries = _read(audit)
    copies = zip(range(lines), itertools.cycle(entries))
    _write(audit, [*(entry | {"ts": began + n * MINUTE_MS} for n, entry in copies), *entries])

    (identity / "audit-checkpoint.json").unlink(missing_ok=True)
    for derived in identity.glob("store/ledger-index.db*"):
        derived.unlink()


def _settled(reserved: Json, signed: Json, number: int, wall: int) -> list[Json]:
    """The four lines of a confirmed payment, each to a payee of its own."""
    txid = hashlib.sha256(str(number).encode()).hexdigest()
    # An unknown boot leaves the wall clock alone to say how old the payment is.
    common = {"at": {"wall": wall, "mono": 0, "boot": 0}, "id": txid[:16]}
    return [
        reserved | common | {"transfer": reserved["transfer"] | {"to": f"bcrt1q{txid[:38]}"}},
        signed | common | {"txid": txid},
        common | {"step": "submitted"},
        common | {"step": "confirmed"},
    ]


def _read(journal: Path) -> list[Json]:
    lines = map(json.loads, journal.read_text().splitlines())
    return [{key: value for key, value in line.items() if key not in CHAINING} for line in lines]


def _write(journal: Path, bodies: Iterable[Json]) -> None:
    journal.write_text("".join(_chained(bodies)))
    journal.with_suffix(".mark").unlink(missing_ok=True)


def _chained(bodies: Iterable[Json]) -> Iterator[str]:
    previous = "0" * 64
    for seq, body in enumerate(bodies, start=1):
        line = json.dumps({"v": 1, "seq": seq, "prevHash": previous, **body}, separators=(",", ":"))
        previous = hashlib.sha256(line.encode()).hexdigest()
        yield f'{line[:-1]},"hash":"{previous}"}}\n'
