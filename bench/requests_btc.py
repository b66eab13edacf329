"""Counts the requests that a Bitcoin wallet makes of its node, after many paid invoices."""

import argparse
import subprocess
import sys
import tempfile
from pathlib import Path

from client import Json, Session, connect
from offline import OFFLINE

LIMIT = 15
PER_BLOCK = 150
SATS, AMOUNT = 10_000, "0.0001"
PAYEE = "bcrt1qw508d6qejxtdg4y5r3zarvary0c5xw7kygt080"
CALLS: dict[str, tuple[str, Json]] = {
    "A balance": ("sovr_wallet_balance", {}),
    "A history": ("sovr_payment_history", {}),
    "A payment from 11 coins": ("sovr_payment_send", {"to": PAYEE, "amount": "0.001"}),
}


class Node:
    def __init__(self, process: subprocess.Popen[str]) -> None:
        assert process.stdin and process.stdout
        self._orders, self._answers = process.stdin, process.stdout
        self.url = self._answers.readline().strip()

    def mine(self, *paid: str) -> None:
        self._ask(" ".join([str(SATS), *paid]))

    def requests(self) -> int:
        return self._ask("")

    def _ask(self, line: str) -> int:
        print(line, file=self._orders, flush=True)
        return int(self._answers.readline())


def sell(session: Session, node: Node, count: int) -> None:
    invoices = [
        session.call("sovr_invoice_create", chain="btc", amount=AMOUNT) for _ in range(count)
    ]
    node.mine(*(invoice["address"] for invoice in invoices))
    for invoice in invoices:
        if not session.call("sovr_invoice_status", invoiceId=invoice["invoiceId"])["settled"]:
            raise RuntimeError("a paid invoice is not settled")


def measure(sovr: Path, invoices: int) -> list[int]:
    """Each call is the first of a new server, and comes after a new block."""
    program, pipe = sovr.parent / "examples/esplora_node", subprocess.PIPE
    with (
        tempfile.TemporaryDirectory(prefix="sovr-bench-") as home,
        subprocess.Popen([program], stdin=pipe, stdout=pipe, text=True) as process,
    ):
        node, server = Node(process), [str(sovr), "mcp"]
        env = {"HOME": home, "SOVR_MCP_HOME": home, "SOVR_PASSPHRASE": "a passphrase", **OFFLINE}
        env |= {"SOVR_BTC_NETWORK": "regtest", "SOVR_BTC_ESPLORA_URL": node.url}
        Path(home, "sovr-policy.yaml").write_text("spending: { daily_max: { btc: 1 } }")
        subprocess.run([sovr, "init"], env=env, check=True, stdout=subprocess.DEVNULL)
        for sold in range(0, invoices, PER_BLOCK):
            print(f"{sold} of {invoices} invoices", file=sys.stderr)
            with connect(server, env) as session:
                sell(session, node, min(PER_BLOCK, invoices - sold))

        counts = []
        for tool, arguments in CALLS.values():
            node.mine()
            before = node.requests()
            with connect(server, env) as session:
                result = session.call(tool, chain="btc", **arguments)
            counts.append(node.requests() - before)
            if tool == "sovr_wallet_balance" and int(result["confirmedBase"]) != invoices * SATS:
                raise RuntimeError(f"the balance is {result['confirmed']}")
        return counts


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sovr", type=Path, required=True)
    parser.add_argument("--runs", type=int, help="unused, since counts do not vary")
    parser.add_argument("--smoke", action="store_true", help="only check that the benchmark works")
    options = parser.parse_args()
    sizes = [20] if options.smoke else [300, 3_000]
    columns = [measure(options.sovr, size) for size in sizes]

    print(f"| Requests | {' | '.join(f'{size:,} paid invoices' for size in sizes)} | Target |")
    print(f"|---|{'--:|' * len(sizes)}---|")
    for label, *counts in zip(CALLS, *columns, strict=True):
        verdict = "met" if max(counts) <= LIMIT else "MISSED"
        print(f"| {label} | {' | '.join(map(str, counts))} | at most {LIMIT}: {verdict} |")
    return 0 if max(map(max, columns)) <= LIMIT else 1


if __name__ == "__main__":
    sys.exit(main())
