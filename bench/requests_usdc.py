"""Counts the node requests of a USDC wallet that is a day old, and of one that is a year old."""

import argparse
import json
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from threading import Lock, Thread
from typing import Any

from client import Json, connect
from offline import OFFLINE

TOKEN = "0x036CbD53842c5426634e7929541eC2318f3dCF7e"
TRANSFER = "0xddf252ad1be2c89b69c2b068fc378daa952ba7f163c4a11628f55a4df523b3ef"
PAYER = "0x70997970C51812dc3A010C7d01b50e0d17dc79C8"
DAY_BLOCKS = 43_200
TARGET = 15


def word(value: int) -> str:
    return f"{value:#066x}"


class Node:
    """Base's pace and depth of finality. Its answers cover only what these calls ask."""

    def __init__(self) -> None:
        self.height, self.page_blocks, self.requests = 30_000_000, 500, 0
        self.genesis = int(time.time()) - 2 * self.height
        self.holder = ""
        self.paid_at = range(0)
        """The blocks in which the holder got a dollar."""
        self.lock = Lock()

    def answer(self, method: str, params: list[Any]) -> Json:
        with self.lock:
            self.requests += 1
        if method == "eth_getLogs":
            return self.logs(params[0])
        if method == "eth_getBlockByNumber":
            return {"result": self.block(params[0])}
        if method == "eth_call":
            asks_decimals = params[0]["data"] == "0x313ce567"
            return {"result": word(6 if asks_decimals else 10**6 * len(self.paid_at))}
        fixed = {
            "eth_chainId": hex(84532),
            "eth_blockNumber": hex(self.height),
            "eth_getTransactionCount": "0x0",
            "eth_getBalance": hex(10**18),
            "eth_estimateGas": hex(45_000),
            "eth_feeHistory": {"baseFeePerGas": [hex(5_000_000)], "reward": [[hex(1000)]]},
            "eth_sendRawTransaction": word(0),
        }
        return {"result": fixed.get(method)}

    def block(self, tag: str) -> Json:
        named = {"latest": self.height, "finalized": self.height - 600}
        number = named.get(tag) or int(tag, 16)
        hashes = {"hash": word(number), "parentHash": word(number - 1)}
        return {"number": hex(number), "timestamp": hex(self.genesis + 2 * number), **hashes}

    def logs(self, wanted: Json) -> Json:
        first, last = int(wanted["fromBlock"], 16), int(wanted["toBlock"], 16)
        if last - first >= self.page_blocks:
            return {"error": {"code": -32614, "message": "block range is too wide"}}
        is_inbound = wanted["topics"][1] is None
        return {"result": [self.log(n) for n in self.paid_at if is_inbound and first <= n <= last]}

    def log(self, block: int) -> Json:
        return {
            "address": TOKEN,
            "topics": [TRANSFER, word(int(PAYER, 16)), word(int(self.holder, 16))],
            "data": word(10**6),
            "blockNumber": hex(block),
            "transactionHash": word(block),
            "logIndex": "0x0",
        }

    def serve(self) -> ThreadingHTTPServer:
        answer = self.answer

        class Handler(BaseHTTPRequestHandler):
            def do_POST(self) -> None:
                call = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
                reply = {"jsonrpc": "2.0", "id": 1, **answer(call["method"], call["params"])}
                self.send_response(200)
                self.end_headers()
                self.wfile.write(json.dumps(reply).encode())

            def log_message(self, *_: object) -> None:
                pass

        server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
        Thread(target=server.serve_forever, daemon=True).start()
        return server


def measure(sovr: Path, days: int, transfers: int) -> dict[str, int]:
    node = Node()
    with tempfile.TemporaryDirectory(prefix="sovr-bench-") as home, node.serve() as server:
        env = {"HOME": home, "SOVR_MCP_HOME": home, "SOVR_PASSPHRASE": "a passphrase", **OFFLINE}
        env["SOVR_USDC_RPC_URL"] = f"http://127.0.0.1:{server.server_port}"
        Path(home, "sovr-policy.yaml").write_text("spending: { daily_max: { usdc: 10 } }")
        subprocess.run([sovr, "init"], env=env, check=True, stdout=subprocess.DEVNULL)
        [path] = Path(home).glob("identities/*/identity.json")
        profile = json.loads(path.read_text())
        profile["createdAt"] -= days * 86_400_000
        path.write_text(json.dumps(profile))

        # Getting up to date is not measured, and wide pages make it quick.
        node.page_blocks, blocks = sys.maxsize, days * DAY_BLOCKS
        node.paid_at = range(node.height - blocks + 1, node.height, blocks // transfers)
        with connect([str(sovr), "mcp"], env) as session:
            node.holder = session.call("sovr_wallet_addresses")["usdc"]["address"]
            session.call("sovr_payment_history", chain="usdc")
            if "partial" in session.call("sovr_invoice_status", chain="usdc", amount="2"):
                raise RuntimeError("the wallet did not get up to date")
        node.page_blocks, node.height = 500, node.height + 150

        def count(tool: str, is_right: Callable[[Json], bool], **arguments: str) -> int:
            with connect([str(sovr), "mcp"], env) as session:
                before = node.requests
                if not is_right(result := session.call(tool, chain="usdc", **arguments)):
                    raise RuntimeError(f"{tool} gave {result}")
                return node.requests - before

        def is_whole(history: Json) -> bool:
            return len(history["usdc"]["records"]) == 25 and "partial" not in history["usdc"]

        held = str(transfers)
        counts = {
            "A history": count("sovr_payment_history", is_whole),
            "A balance": count("sovr_wallet_balance", lambda it: it["confirmed"] == held),
            "A payment": count(
                "sovr_payment_send", lambda it: it["state"] == "submitted", to=PAYER, amount="1"
            ),
        }
        server.shutdown()
        return counts


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sovr", type=Path, required=True)
    parser.add_argument("--runs", type=int, help="ignored, since the counts do not vary")
    parser.add_argument("--smoke", action="store_true", help="only check that the benchmark works")
    options = parser.parse_args()
    few, many = (30, 30) if options.smoke else (300, 3000)
    day, year = measure(options.sovr, 1, few), measure(options.sovr, 365, many)
    print(f"\n| Requests | A day old, {few} transfers | A year old, {many:,} transfers | Target |")
    print("|---|--:|--:|---|")
    for call in day:
        verdict = "met" if max(day[call], year[call]) <= TARGET else "MISSED"
        print(f"| {call} | {day[call]} | {year[call]} | at most {TARGET}: {verdict} |")
    return int(max(*day.values(), *year.values()) > TARGET)


if __name__ == "__main__":
    sys.exit(main())
