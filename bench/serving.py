"""Start-up, memory and call times of `sovr mcp`, beside server-memory and as its files grow.

Exits with 1 if a target is missed.
"""

import argparse
import itertools
import json
import os
import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path
from statistics import median

import history
from client import Json, Session, connect
from offline import OFFLINE
from report import Row, Sample, machine, table, take_turns

CALLS = 200
PAYMENTS = 5
PAYEE = "bcrt1q6rz28mcfaxtmd6v789l9rrlrusdprr9pz3cppk"
POLICY = """\
spending:
  per_tx_max: { btc: 0.001 }
  daily_max: { btc: 1 }
  daily_fee_max: { btc: 1 }
"""

BESIDE_BASELINE = [
    Row("listed", "Spawn to `tools/list`, ms", 1 / 20),
    Row("resident", "Resident memory, MiB", 1 / 3),
    Row("call", "Trivial call, ms", 1),
    Row("answered", "Spawn to the first call's answer, ms"),
    Row("peak", "Peak memory, MiB"),
]
AS_FILES_GROW = [
    Row("listed", "Spawn to `tools/list`, ms", 1.2),
    Row("ready", "Spawn to unlocked, with the budget read, ms", 1.2),
    Row("first", "First payment after start-up, ms", 1.2),
    Row("payment", "Later payments, ms", 1.2),
    Row("indexing", "Once: spawn to first payment with no index, ms"),
]


class Home:
    """A self-unlocking identity with play money, in a folder of its own."""

    def __init__(self, sovr: Path, folder: Path, extra_env: dict[str, str]) -> None:
        self.command = [str(sovr), "mcp"]
        self.env = {
            "HOME": str(folder),
            "SOVR_MCP_HOME": str(folder),
            "SOVR_PASSPHRASE": "a benchmark's passphrase",
            **OFFLINE,
            **extra_env,
        }
        self._memos = itertools.count()
        address = json.loads(self.run("--json", "init", "--custody", "env", "--sandbox"))["address"]
        self.identity = folder / "identities" / address
        (self.identity / "sovr-policy.yaml").write_text(POLICY)
        with connect(self.command, self.env) as session:
            self.run("faucet", session.call("sovr_wallet_addresses")["btc"]["address"], "1")
            self.pay(session)

    def run(self, *args: str) -> bytes:
        return subprocess.check_output([self.command[0], *args], env=self.env)

    def pay(self, session: Session) -> float:
        # Each memo differs, or the duplicate guard would answer without paying.
        memo = str(next(self._memos))
        paid = session.call("sovr_payment_send", chain="btc", to=PAYEE, amount="0.00001", memo=memo)
        if paid["duplicate"] or paid["state"] not in ("submitted", "confirmed"):
            raise RuntimeError(f"not a new payment: {paid}")
        return session.last_call


def idle(command: list[str], env: dict[str, str], tool: str, expected: Json) -> Sample:
    with connect(command, env) as session:
        sample = {"listed": session.since_spawn}
        answer = session.call(tool)
        if not expected.items() <= answer.items():
            raise RuntimeError(f"{tool} should give {expected}, not {answer}")
        sample["answered"] = session.since_spawn
        sample["resident"] = session.memory_mib("VmRSS")
        sample["peak"] = session.memory_mib("VmHWM")
        sample["own"] = session.memory_mib("RssAnon")
        times = []
        for _ in range(CALLS):
            session.call(tool)
            times.append(session.last_call)
        return sample | {"call": median(times)}


def paying(home: Home) -> Sample:
    with connect(home.command, home.env) as session:
        sample = {"listed": session.since_spawn}
        session.call("sovr_policy_status")
        sample["ready"] = session.since_spawn
        sample["first"] = home.pay(session)
        return sample | {"payment": median(home.pay(session) for _ in range(PAYMENTS))}


def age(home: Home, lines: int) -> float:
    """Gives the home a long past, and returns what it costs to meet that past the first time."""
    history.rewrite(home.identity, lines)
    with connect(home.command, home.env) as session:
        home.pay(session)
        indexing = session.since_spawn
    home.run("audit", "verify")
    return indexing


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sovr", type=Path, required=True, help="the program")
    parser.add_argument("--baseline", type=Path, required=True, help="server-memory's npm folder")
    parser.add_argument("--runs", type=int, default=21)
    parser.add_argument("--smoke", action="store_true", help="only check that the benchmark works")
    options = parser.parse_args()
    if options.runs < 1:
        parser.error("--runs must be at least 1")
    runs, sizes = (1, (100, 1_000)) if options.smoke else (options.runs, (10_000, 100_000))
    extra_env = {"SOVR_TEST_FAST_KDF": "1"} if options.smoke else {}

    version = json.loads((options.baseline / "package.json").read_text())["version"]
    node = subprocess.check_output(["node", "--version"], text=True).strip()
    print(f"{machine()}. Node {node}. Median (least-most) of {runs} runs.", flush=True)

    with tempfile.TemporaryDirectory(prefix="sovr-bench-") as scratch:
        fresh, *aged = (
            Home(options.sovr.resolve(), Path(scratch, str(size)), extra_env)
            for size in (0, *sizes)
        )
        baseline = ["node", str(options.baseline / "dist" / "index.js")]
        baseline_env = {"PATH": os.environ["PATH"], "MEMORY_FILE_PATH": f"{scratch}/graph.jsonl"}
        columns = take_turns(
            runs,
            partial(idle, baseline, baseline_env, "read_graph", {"entities": []}),
            partial(idle, fresh.command, fresh.env, "sovr_identity_status", {"unlocked": True}),
        )
        met = table(BESIDE_BASELINE, [f"server-memory {version}", "sovr"], columns)

        indexing = [age(home, size) for home, size in zip(aged, sizes, strict=True)]
        columns = take_turns(runs, *(partial(paying, home) for home in aged))
        for column, once in zip(columns, indexing, strict=True):
            column["indexing"] = [once]
        met &= table(AS_FILES_GROW, [f"{size:,} lines" for size in sizes], columns)

    print(f"\nLoad at the end: {os.getloadavg()[0]:.1f}.")
    if options.smoke:
        print("The benchmark works. A smoke run's figures and verdicts mean nothing.")
    return 0 if met or options.smoke else 1


if __name__ == "__main__":
    sys.exit(main())
