"""How the console's pages grow with an agent's past."""

import argparse
import re
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from http.client import HTTPConnection
from pathlib import Path
from statistics import median
from urllib.parse import urlsplit

from report import Row, Sample, machine, table, take_turns
from serving import Home, age

LINES_PER_PAYMENT = 4
LOADS = 20
ROWS = [
    Row("/", "All agents, ms", 1.5),
    Row("agent", "One agent's page, ms", 1.5),
    Row("/parts/pending", "What waits, ms", 1.5),
    Row("verification", "The audit log's verification, which loads afterwards, ms"),
]


class Browser:
    def __init__(self, link: str) -> None:
        url = urlsplit(link)
        self._server = HTTPConnection(url.netloc)
        form = "application/x-www-form-urlencoded"
        headers = {"origin": f"http://{url.netloc}", "content-type": form}
        self._server.request("POST", "/login", url.query, headers)
        response = self._server.getresponse()
        response.read()
        self._cookie = response.headers["set-cookie"].split(";")[0]

    def load(self, path: str, expected: str) -> float:
        began = time.perf_counter()
        self._server.request("GET", path, headers={"cookie": self._cookie})
        page = self._server.getresponse().read().decode()
        elapsed = (time.perf_counter() - began) * 1e3
        if not re.search(expected, page):
            raise RuntimeError(f"{path} lacks {expected}: {page}")
        return elapsed


@contextmanager
def console(home: Home) -> Iterator[Browser]:
    command = [home.command[0], "console", "--listen", "127.0.0.1:0"]
    pipe = subprocess.PIPE
    with subprocess.Popen(command, env=home.env, stdin=pipe, stdout=pipe, text=True) as process:
        try:
            assert process.stdout
            process.stdout.readline()
            yield Browser(process.stdout.readline().strip())
        finally:
            process.kill()


def browse(browser: Browser, agent: str) -> Sample:
    def usual(path: str, expected: str) -> float:
        return median(browser.load(path, expected) for _ in range(LOADS))

    return {
        "/": usual("/", "BTC in 14 days"),
        "agent": usual(agent, "confirmed"),
        "/parts/pending": usual("/parts/pending", "Nothing needs"),
        "verification": browser.load(f"{agent}/verification", "Intact"),
    }


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sovr", type=Path, required=True)
    parser.add_argument("--runs", type=int, default=7)
    parser.add_argument("--smoke", action="store_true", help="one small run; judges no target")
    args = parser.parse_args()
    runs, sizes = (1, (100, 200)) if args.smoke else (args.runs, (10_000, 100_000))
    extra_env = {"SOVR_TEST_FAST_KDF": "1"} if args.smoke else {}

    with tempfile.TemporaryDirectory(prefix="sovr-bench-") as scratch, ExitStack() as stack:
        subjects = []
        for size in sizes:
            home = Home(args.sovr.resolve(), Path(scratch, str(size)), extra_env)
            age(home, LINES_PER_PAYMENT * size)
            browser = stack.enter_context(console(home))
            subjects.append(partial(browse, browser, f"/agents/{home.identity.name}"))
        samples = take_turns(runs, *subjects)
    print(f"The console on {machine()}, {runs} runs")
    met = table(ROWS, [f"{size:,} payments" for size in sizes], samples)
    return 0 if met or args.smoke else 1


if __name__ == "__main__":
    sys.exit(main())
