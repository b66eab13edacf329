"""Times a paid request beside the official x402 client, against the same seller on anvil."""

import argparse
import itertools
import socket
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack, closing, suppress
from http.client import HTTPConnection
from pathlib import Path

from client import connect
from offline import OFFLINE
from report import Row, Sample, machine, table, take_turns

SUPPORT = Path(__file__).parent.parent / "interop/support"


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return int(listener.getsockname()[1])


def mint(port: int, holder: str) -> None:
    """Waits for the seller to start."""
    for _ in range(600):
        with suppress(ConnectionRefusedError), closing(HTTPConnection("127.0.0.1", port)) as shop:
            shop.request("POST", f"/mint/{holder}")
            shop.getresponse().read()
            return
        time.sleep(0.1)
    raise RuntimeError("the seller did not start")


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sovr", type=Path, required=True)
    parser.add_argument("--runs", type=int, default=101, help="at most 900")
    parser.add_argument("--smoke", action="store_true", help="only check that the benchmark works")
    options = parser.parse_args()
    runs, node, seller = 3 if options.smoke else options.runs, free_port(), free_port()
    shop, pipe = f"http://127.0.0.1:{seller}/shop", subprocess.PIPE
    urls = (f"{shop}/data?page={page}" for page in itertools.count())

    with ExitStack() as stack:
        home = stack.enter_context(tempfile.TemporaryDirectory(prefix="sovr-bench-"))
        market = subprocess.Popen(["node", str(SUPPORT / "market.ts"), str(node), str(seller)])
        stack.callback(market.terminate)
        command = ["node", str(SUPPORT / "official-buyer.ts")]
        peer = stack.enter_context(subprocess.Popen(command, stdin=pipe, stdout=pipe, text=True))
        assert peer.stdin and peer.stdout
        orders, times = peer.stdin, peer.stdout
        mint(seller, times.readline().strip())

        env = {"HOME": home, "SOVR_MCP_HOME": home, "SOVR_PASSPHRASE": "a passphrase", **OFFLINE}
        env["SOVR_USDC_RPC_URL"] = f"http://127.0.0.1:{node}"
        policy = f'spending: {{ daily_max: {{ usdc: 10 }}, sellers: ["{shop}"] }}'
        Path(home, "sovr-policy.yaml").write_text(policy)
        subprocess.run([options.sovr, "init"], env=env, check=True, stdout=subprocess.DEVNULL)
        session = stack.enter_context(connect([str(options.sovr), "mcp"], env))
        mint(seller, session.call("sovr_wallet_addresses")["usdc"]["address"])

        def official() -> Sample:
            print(next(urls), file=orders, flush=True)
            return {"ms": float(times.readline())}

        def ours() -> Sample:
            if session.call("sovr_fetch", url=next(urls), maxPrice="0.01")["body"] != "the goods":
                raise RuntimeError("sovr_fetch got no goods")
            return {"ms": session.last_call}

        samples = take_turns(runs, official, ours)

    print(f"Buying on {machine()}, {runs} runs")
    met = table([Row("ms", "A paid request, ms", at_most=1)], ["@x402/fetch", "sovr"], samples)
    return 0 if met or options.smoke else 1


if __name__ == "__main__":
    sys.exit(main())
