"""Two sovr agents beside two nostr-tools clients on one `sovr relay`, and reads as a store grows.

Exits with 1 if a target is missed.
"""

import argparse
import json
import os
import socket
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from statistics import median

from messaging_peers import Pair, Peer
from offline import OFFLINE
from report import Row, Sample, machine, table, take_turns

INTEROP = Path(__file__).resolve().parent.parent / "interop"
IN_FLIGHT = 16
READS = 50
# The smallest limit at which a page is never shortened.
PAGE = 51
# Half of what an outbox holds for one peer.
FILL_BATCH = 1_000
POLICY = "messaging:\n  rate_limit: 1000000/minute\n"

BESIDE_BASELINE = [
    Row("single", "Messages a second, one send at a time"),
    Row("single_ms", "The same, as ms a message", 1 / 3),
    Row("many", f"Messages a second, {IN_FLIGHT} sends at a time"),
    Row("many_ms", "The same, as ms a message", 1 / 3),
    Row("latency", "From a send to the reader's result, ms", 1 / 2),
]
AS_THE_STORE_GROWS = [
    Row("inbox", f"The newest {PAGE} in the inbox, ms", 1.2),
    Row("thread", f"The newest {PAGE} in a thread, ms", 1.2),
]


def start_relay(stack: ExitStack, sovr: Path, folder: Path) -> tuple[str, int]:
    """Its URL and process id. Its rate limit is off, since all clients here have one address."""
    with socket.create_server(("127.0.0.1", 0)) as spare:
        address = spare.getsockname()
    listen = f"127.0.0.1:{address[1]}"
    command = [str(sovr), "relay", "--listen", listen, "--rate", "0"]
    env = {"HOME": str(folder), "SOVR_MCP_HOME": str(folder)}
    relay = stack.enter_context(subprocess.Popen(command, env=env, stdout=subprocess.DEVNULL))
    stack.callback(relay.terminate)
    while relay.poll() is None:
        with socket.socket() as probe:
            if probe.connect_ex(address) == 0:
                return f"ws://{listen}", relay.pid
        time.sleep(0.02)
    raise RuntimeError("sovr relay did not start")


def agents(stack: ExitStack, sovr: Path, folder: Path, extra_env: dict[str, str]) -> Pair:
    def agent(home: Path) -> Peer:
        env = {
            "HOME": str(home),
            "SOVR_MCP_HOME": str(home),
            "SOVR_PASSPHRASE": "a benchmark's passphrase",
            **OFFLINE,
            **extra_env,
        }
        init = [str(sovr), "--json", "init", "--custody", "env", "--sandbox"]
        address = json.loads(subprocess.check_output(init, env=env))["address"]
        (home / "identities" / address / "sovr-policy.yaml").write_text(POLICY)
        return Peer(stack, [str(sovr), "mcp"], env)

    sender, reader = agent(folder / "sender"), agent(folder / "reader")
    sender.call("sovr_contact_add", card=reader.card["card"])
    reader.call("sovr_contact_add", card=sender.card["card"])
    return Pair(sender, reader)


def baseline(stack: ExitStack, relay: str) -> Pair:
    command = ["node", str(INTEROP / "support" / "nip17-peer.ts"), relay]
    env = {"PATH": os.environ["PATH"]}
    return Pair(Peer(stack, command, env), Peer(stack, command, env))


def exchanging(pair: Pair, count: int) -> Sample:
    sample: Sample = {}
    for key, in_flight in (("single", 1), ("many", IN_FLIGHT)):
        seconds = pair.seconds(count, in_flight)
        sample |= {key: count / seconds, f"{key}_ms": seconds / count * 1e3}
    return sample | {"latency": pair.latency_ms(count // 10)}


def fill(pair: Pair, size: int) -> None:
    for stored in range(0, size, FILL_BATCH):
        if stored % (10 * FILL_BATCH) == 0:
            print(f"Stored {stored:,} of {size:,} messages.", file=sys.stderr)
        pair.seconds(min(FILL_BATCH, size - stored), IN_FLIGHT)


def reading(pair: Pair) -> Sample:
    def timed(tool: str, **arguments: object) -> float:
        if len(pair.reader.call(tool, limit=PAGE, **arguments)["messages"]) != PAGE:
            raise RuntimeError(f"{tool} did not give {PAGE} messages")
        return pair.reader.last_call

    peer = pair.sender.card["address"]
    return {
        "inbox": median(timed("sovr_message_inbox") for _ in range(READS)),
        "thread": median(timed("sovr_thread_history", peer=peer) for _ in range(READS)),
    }


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sovr", type=Path, required=True, help="the program")
    parser.add_argument("--runs", type=int, default=7)
    parser.add_argument("--smoke", action="store_true", help="only check that the benchmark works")
    parser.add_argument("--no-growth", action="store_true", help="leave out the large stores")
    options = parser.parse_args()
    if options.runs < 1:
        parser.error("--runs must be at least 1")
    runs, count, sizes = options.runs, 200, (10_000, 100_000)
    extra_env = {}
    if options.smoke:
        runs, count, sizes, extra_env = 1, 20, (60, 120), {"SOVR_TEST_FAST_KDF": "1"}

    package = INTEROP / "node_modules" / "nostr-tools" / "package.json"
    version = json.loads(package.read_text())["version"]
    node = subprocess.check_output(["node", "--version"], text=True).strip()
    print(f"{machine()}. Node {node}. Median (least-most) of {runs} runs.", flush=True)

    with ExitStack() as stack:
        scratch = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="sovr-bench-")))
        sovr = options.sovr.resolve()
        relay = extra_env["SOVR_RELAY_URL"] = start_relay(stack, sovr, scratch / "relay")[0]
        pairs = [baseline(stack, relay), agents(stack, sovr, scratch / "fresh", extra_env)]
        columns = take_turns(runs, *(partial(exchanging, pair, count) for pair in pairs))
        met = table(BESIDE_BASELINE, [f"nostr-tools {version}", "sovr"], columns)
        sys.stdout.flush()

        if not options.no_growth:
            pairs = [agents(stack, sovr, scratch / str(size), extra_env) for size in sizes]
            for pair, size in zip(pairs, sizes, strict=True):
                fill(pair, size)
            columns = take_turns(runs, *(partial(reading, pair) for pair in pairs))
            met &= table(AS_THE_STORE_GROWS, [f"{size:,} messages" for size in sizes], columns)

    print(f"\nLoad at the end: {os.getloadavg()[0]:.1f}.")
    if options.smoke:
        print("The benchmark works. A smoke run's figures and verdicts mean nothing.")
    return 0 if met or options.smoke else 1


if __name__ == "__main__":
    sys.exit(main())
