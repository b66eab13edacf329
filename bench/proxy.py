"""The proxy of `sovr run` beside mitmproxy: time per request, downloads, memory and events.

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
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from pathlib import Path
from queue import Empty, SimpleQueue
from statistics import median
from threading import Thread

from buying import free_port
from client import Json
from fetch import BODY, SECRET, append
from holding import PASSPHRASE
from offline import OFFLINE
from proxy_site import MB, WORDS, Content, Site, encrypted, head, json_text, random_bytes
from proxy_wire import LIMIT_S
from report import Row, Sample, Samples, machine, table, take_turns

HERE = Path(__file__).resolve().parent
PYTHON = Path(sys.executable).resolve()
PLACEHOLDER = "placeholder-for-mitmproxy"
HELD_AFTER_S = 1
LEVEL = 1.2
SPEED = [
    Row("request", "A request on a kept connection, ms"),
    Row("added", "Added to a direct request, ms", at_most=1 / 3),
    Row("random", "Download of random bytes, MB/s", at_least=5),
    Row("json", "Download of JSON text, MB/s", at_least=5),
    Row("random cpu", "The proxy's processor time for random bytes, s/GB"),
    Row("json cpu", "The proxy's processor time for JSON text, s/GB"),
    Row("delay", "An event's delay, ms"),
]
MEMORY = [
    Row("mitmproxy", "Peak memory of mitmproxy, MiB"),
    Row("sovr", "Peak memory of sovr's holder, supervisor and relay, summed, MiB", at_most=LEVEL),
]


class Client:
    """A running proxy_client.py, and the processes of the proxy that it goes through."""

    def __init__(self, process: subprocess.Popen[bytes]) -> None:
        assert process.stdin and process.stdout
        self.pid, self._stdin, self._stdout = process.pid, process.stdin, process.stdout
        self.proxy: list[int] = []
        self.sent = 0
        self._lines: SimpleQueue[bytes] = SimpleQueue()
        Thread(target=self._listen, daemon=True).start()
        self.key: str = self.hear()["key"]

    def ask(self, **command: int) -> None:
        self.sent += command.get("requests", 1)
        self._stdin.write(json.dumps(command).encode() + b"\n")
        self._stdin.flush()

    def hear(self, within: float = LIMIT_S) -> Json:
        if not (line := self._lines.get(timeout=within)):
            raise RuntimeError("the client exited")
        fields: Json = json.loads(line)
        return fields

    def peak_mib(self) -> float:
        texts = (Path(f"/proc/{pid}/status").read_text() for pid in self.proxy)
        return sum(int(text.partition("VmHWM:")[2].split()[0]) for text in texts) / 1024

    def cpu_seconds(self) -> float:
        # Linux names a process's clock thus. The ticks in /proc are too coarse.
        return sum(time.clock_gettime(~pid << 3 | 2) for pid in self.proxy)

    def _listen(self) -> None:
        for line in self._stdout:
            self._lines.put(line)
        self._lines.put(b"")


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sovr", type=Path, required=True, help="the program")
    parser.add_argument("--mitmdump", type=Path, required=True, help="mitmproxy's program")
    parser.add_argument("--runs", type=int, default=7)
    parser.add_argument("--smoke", action="store_true", help="only check that the benchmark works")
    options = parser.parse_args()
    if options.runs < 1:
        parser.error("--runs must be at least 1")
    runs, count, small, large = (1, 5, 1, 4) if options.smoke else (options.runs, 300, 100, 1_000)
    version = subprocess.check_output([options.mitmdump, "--version"], text=True).split()[1]
    print(
        f"{machine()}. Median (least-most) of {runs} runs, each of {count} requests,",
        f"{count} events and two downloads of {large:,} MB.",
        flush=True,
    )

    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="sovr-bench-")))
        site = Site(stack.enter_context(socket.create_server(("127.0.0.1", 0))), folder)
        log = os.open(folder / "log", os.O_WRONLY | os.O_APPEND | os.O_CREAT)
        stack.callback(os.close, log)
        env = {"BENCH_KEY": SECRET, "SSL_CERT_FILE": str(site.authority)}
        clients = [
            stack.enter_context(start_client(site, env)),
            stack.enter_context(behind_mitmproxy(options.mitmdump, site, folder)),
            stack.enter_context(in_jail(options.sovr.resolve(), site, folder, options.smoke)),
        ]
        contents = {"random": random_bytes(), "json": json_text()}

        def in_turns(times: int, measure: Callable[[Client], Sample]) -> list[Samples]:
            return take_turns(times, *(partial(measure, client) for client in clients))

        *columns, synced = take_turns(
            runs,
            *(partial(requests, count, client) for client in clients),
            lambda: {"ms": median(append(log)["ms"] for _ in range(count))},
        )
        for column in columns[1:]:
            pairs = zip(column["request"], columns[0]["request"], strict=True)
            column["added"] = [proxied - direct for proxied, direct in pairs]
        streams = in_turns(runs, partial(events, site, count))
        peaks = []
        for times, megabytes in ((1, small), (runs, large)):
            transfers = in_turns(times, partial(downloads, site, contents, megabytes))
            peaks.append({"mitmproxy": [clients[1].peak_mib()], "sovr": [clients[2].peak_mib()]})

    for column, stream, transfer in zip(columns, streams, transfers, strict=True):
        column |= stream | transfer
    met = table(SPEED, ["Direct", f"mitmproxy {version}", "`sovr run`"], columns)
    met &= table(MEMORY, [f"After {small:,} MB", f"After {large:,} MB"], peaks)
    theirs, ours = (sum(column["held"]) for column in columns[1:])
    met &= ours == 0
    print(f"\nOf {runs * count:,} events, mitmproxy held back {theirs:.0f} and sovr {ours:.0f}.")
    print(f"Target 0: {'MISSED' if ours else 'met'}.")
    print(f"One synced append, as for each audit entry, takes {median(synced['ms']):.2f} ms.")
    print(f"Load at the end: {os.getloadavg()[0]:.1f}.")
    if options.smoke:
        print("The benchmark works. A smoke run's figures and verdicts mean nothing.")
    return 0 if met or options.smoke else 1


def requests(count: int, client: Client) -> Sample:
    client.ask(requests=count)
    result = client.hear()
    if result["bodies"] != [BODY.decode()]:
        raise RuntimeError(f"a request gave another body: {result['bodies']}")
    return {"request": result["seconds"] * 1e3}


def downloads(site: Site, contents: dict[str, Content], megabytes: int, client: Client) -> Sample:
    """Times each from the server's first byte to the client's last."""
    sample = {}
    for name, content in contents.items():
        client.ask(download=megabytes * MB)
        with site.next_request() as tls, encrypted(tls, content, megabytes) as (reply, checksum):
            used, began = client.cpu_seconds(), time.monotonic()
            tls.tcp.sendfile(reply)
            tls.tcp.shutdown(socket.SHUT_WR)
            result = client.hear()
        if (result["size"], result["checksum"]) != (megabytes * MB, checksum):
            raise RuntimeError(f"the {name} download of {megabytes} MB was changed: {result}")
        sample[name] = megabytes / (result["ended"] - began)
        if client.proxy:
            sample[f"{name} cpu"] = (client.cpu_seconds() - used) * 1e3 / megabytes
    return sample


def events(site: Site, count: int, client: Client) -> Sample:
    """Sends each event once the client has the one before, or that one counts as held back."""
    # Some end in the start of the key, which a scrubber might wait on.
    words = [*WORDS, SECRET[:1], SECRET[:3]]
    texts = [f"id: {n}\ndata: {words[-n % len(words)]}" for n in range(count)]
    sent: list[float] = []
    heard: list[Json] = []
    held = 0
    client.ask(events=count)
    with site.next_request() as tls:
        tls.send(head("text/event-stream", "Transfer-Encoding: chunked", "Connection: close"))
        for text in texts:
            chunk = tls.encrypt(f"{len(text) + 2:x}\r\n{text}\n\n\r\n".encode())
            sent.append(time.monotonic())
            tls.tcp.sendall(chunk)
            try:
                while len(heard) < len(sent):
                    heard.append(client.hear(HELD_AFTER_S))
            except Empty:
                held += 1
        tls.send(b"0\r\n\r\n")
        while "event" in (last := client.hear()):
            heard.append(last)
    if [event["event"] for event in heard] != texts or last["rest"]:
        raise RuntimeError(f"the events were changed: {heard}, {last}")
    delays = (event["arrived"] - began for event, began in zip(heard, sent, strict=True))
    return {"delay": median(delays) * 1e3, "held": held}


@contextmanager
def start_client(
    site: Site, env: dict[str, str], under: Sequence[str | Path] = (), cwd: Path | None = None
) -> Iterator[Client]:
    command = [*under, PYTHON, HERE / "proxy_client.py", str(site.port)]
    pipe = subprocess.PIPE
    with subprocess.Popen(command, env=env, cwd=cwd, stdin=pipe, stdout=pipe) as process:
        try:
            yield Client(process)
        finally:
            process.terminate()
            process.wait()


@contextmanager
def behind_mitmproxy(mitmdump: Path, site: Site, folder: Path) -> Iterator[Client]:
    port, settings = free_port(), folder / "mitmproxy"
    command: list[str | Path] = [mitmdump, "--quiet", "--scripts", HERE / "proxy_addon.py"]
    command += ["--listen-host", "127.0.0.1", "--listen-port", str(port)]
    command += ["--set", f"confdir={settings}"]
    command += ["--set", f"ssl_verify_upstream_trusted_ca={site.authority}"]
    env = {"PLACEHOLDER": PLACEHOLDER, "SECRET": SECRET}
    with subprocess.Popen(command, env=env, stdin=subprocess.DEVNULL) as process:
        try:
            deadline = time.monotonic() + LIMIT_S
            while not listens(port):
                if process.poll() is not None or time.monotonic() > deadline:
                    raise RuntimeError("mitmdump did not start")
                time.sleep(0.1)
            env = {"BENCH_KEY": PLACEHOLDER, "HTTPS_PROXY": f"http://127.0.0.1:{port}"}
            env["SSL_CERT_FILE"] = str(settings / "mitmproxy-ca-cert.pem")
            with start_client(site, env) as client:
                client.proxy = [process.pid]
                yield client
        finally:
            process.terminate()


@contextmanager
def in_jail(sovr: Path, site: Site, folder: Path, smoke: bool) -> Iterator[Client]:
    home, project, owners = folder / "home", folder / "project", folder / "passphrase"
    home.mkdir()
    env = {"HOME": str(home), "PATH": os.environ["PATH"], "SSL_CERT_FILE": str(site.authority)}
    env |= OFFLINE | ({"SOVR_TEST_FAST_KDF": "1"} if smoke else {})
    subprocess.run(["git", "init", "--quiet", project], env=env, check=True)
    owners.write_text(PASSPHRASE["SOVR_PASSPHRASE"])

    def as_owner(*args: str, extra: dict[str, str] | None = None, typed: bytes = b"") -> Json:
        command = [str(sovr), "--json", "--owner-passphrase-file", str(owners), *args]
        ran = subprocess.run(command, env=env | (extra or {}), input=typed, capture_output=True)
        if ran.returncode:
            raise RuntimeError(f"sovr {' '.join(args)}: {(ran.stdout + ran.stderr).decode()}")
        result: Json = json.loads(ran.stdout)
        return result

    def audited() -> int:
        return sum(log.read_bytes().count(b"\n") for log in home.rglob("audit.jsonl"))

    # The home that `sovr init` makes at a terminal.
    as_owner("owner", "init")
    as_owner("init", "--sandbox", "--custody", "human", extra=PASSPHRASE)
    add = ["secret", "add", "BENCH_KEY", "--custody", "human"]
    as_owner(*add, extra=PASSPHRASE, typed=SECRET.encode())
    as_owner("secret", "grant", "BENCH_KEY", "--url", f"https://localhost:{site.port}/v1")
    holder = as_owner("unlock")["holder"]["pid"]
    try:
        shown = [f"--allow-read={path}" for path in (HERE, sys.base_prefix)]
        with start_client(site, env, [sovr, "run", *shown, "--"], project) as client:
            if SECRET in client.key:
                raise RuntimeError("the jail was shown the key")
            client.proxy = [holder, *family(client.pid, sovr.name)]
            before = audited()
            yield client
            if (entries := audited() - before) < client.sent:
                raise RuntimeError(f"{client.sent} requests left only {entries} audit entries")
    finally:
        as_owner("lock")


def listens(port: int) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


def family(ancestor: int, program: str) -> list[int]:
    """That process and its descendants that run this program: the supervisor and its relay."""
    names, parents = {}, {}
    for stat in Path("/proc").glob("[0-9]*/stat"):
        with suppress(OSError):
            name, _, rest = stat.read_text().partition("(")[2].rpartition(")")
            pid = int(stat.parent.name)
            names[pid], parents[pid] = name, int(rest.split()[1])
    found = [ancestor]
    for member in found:
        found += [pid for pid, parent in parents.items() if parent == member]
    return [pid for pid in found if names[pid] == program]


if __name__ == "__main__":
    sys.exit(main())
