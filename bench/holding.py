"""With a holder: `sovr mcp` beside server-memory, and `sovr run` beside sandbox-runtime.

Exits with 1 if a target is missed.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from functools import partial
from pathlib import Path

from client import Json
from offline import OFFLINE
from report import Row, Sample, machine, table, take_turns
from serving import idle

PASSPHRASE = {"SOVR_PASSPHRASE": "a benchmark's passphrase"}
FORWARDING = [
    Row("answered", "Spawn to the first call's answer, ms", 1 / 20),
    Row("peak", "Peak memory, MiB", 1 / 10),
    Row("own", "Resident memory that no other process shares, MiB"),
    Row("call", "Trivial call, ms"),
]
JAILING = [Row("ran", "Running `true` in a jail, ms", 1 / 5)]


def run_true(command: list[str], env: dict[str, str], project: Path) -> Sample:
    began = time.perf_counter()
    # With a time limit, Python would poll for the end, and round the time up.
    subprocess.run([*command, "true"], env=env, cwd=project, stdin=subprocess.DEVNULL, check=True)
    return {"ran": (time.perf_counter() - began) * 1e3}


def manifest(package: Path) -> Json:
    fields: Json = json.loads((package / "package.json").read_text())
    return fields


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sovr", type=Path, required=True, help="the program")
    parser.add_argument("--baseline", type=Path, required=True, help="server-memory's npm folder")
    parser.add_argument("--sandbox", type=Path, required=True, help="sandbox-runtime's npm folder")
    parser.add_argument("--runs", type=int, default=21)
    parser.add_argument("--smoke", action="store_true", help="only check that the benchmark works")
    options = parser.parse_args()
    if options.runs < 1:
        parser.error("--runs must be at least 1")
    runs, sovr = 1 if options.smoke else options.runs, str(options.sovr.resolve())
    node = subprocess.check_output(["node", "--version"], text=True).strip()
    print(f"{machine()}. Node {node}. Median (least-most) of {runs} runs.", flush=True)

    with tempfile.TemporaryDirectory(prefix="sovr-bench-") as scratch:
        project, owners = Path(scratch, "project"), Path(scratch, "passphrase")
        plain = {"HOME": scratch, "PATH": os.environ["PATH"]}
        env = plain | OFFLINE | ({"SOVR_TEST_FAST_KDF": "1"} if options.smoke else {})
        subprocess.run(["git", "init", "--quiet", project], env=plain, check=True)
        owners.write_text(PASSPHRASE["SOVR_PASSPHRASE"])

        def as_owner(*args: str, extra: dict[str, str] | None = None) -> None:
            command = [sovr, "--owner-passphrase-file", str(owners), *args]
            subprocess.run(command, env=env | (extra or {}), stdout=subprocess.DEVNULL, check=True)

        # The home that `sovr init` makes at a terminal.
        as_owner("owner", "init")
        as_owner("init", "--sandbox", "--custody", "human", extra=PASSPHRASE)
        as_owner("unlock")
        try:
            baseline = ["node", str(options.baseline / "dist" / "index.js")]
            baseline_env = plain | {"MEMORY_FILE_PATH": f"{scratch}/graph.jsonl"}
            columns = take_turns(
                runs,
                partial(idle, baseline, baseline_env, "read_graph", {"entities": []}),
                partial(idle, [sovr, "mcp"], env, "sovr_identity_status", {"unlocked": True}),
            )
            name = f"server-memory {manifest(options.baseline)['version']}"
            met = table(FORWARDING, [name, "`sovr mcp`"], columns)

            sandbox, settings = manifest(options.sandbox), Path(scratch, "sandbox.json")
            files = {"denyRead": [], "allowWrite": ["."], "denyWrite": []}
            network = {"allowedDomains": ["example.com"], "deniedDomains": []}
            settings.write_text(json.dumps({"filesystem": files, "network": network}))
            srt = ["node", str(options.sandbox / sandbox["bin"]["srt"]), "-s", str(settings)]
            columns = take_turns(
                runs,
                partial(run_true, srt, plain, project),
                partial(run_true, [sovr, "run", "--"], env, project),
            )
            name = f"sandbox-runtime {sandbox['version']}"
            met &= table(JAILING, [name, "`sovr run`"], columns)
        finally:
            as_owner("lock")

    print(f"\nLoad at the end: {os.getloadavg()[0]:.1f}.")
    if options.smoke:
        print("The benchmark works. A smoke run's figures and verdicts mean nothing.")
    return 0 if met or options.smoke else 1


if __name__ == "__main__":
    sys.exit(main())
