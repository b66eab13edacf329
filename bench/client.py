"""A stdio MCP client that does as little as it can, so that the times are the server's."""

import json
import subprocess
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from threading import Timer
from typing import Any

Json = dict[str, Any]

SESSION_LIMIT_S = 300


class Session:
    """Times are in milliseconds, and end when the reply's last byte has been read."""

    def __init__(self, process: subprocess.Popen[bytes], spawned: float) -> None:
        assert process.stdin and process.stdout
        self._pid, self._stdin, self._stdout = process.pid, process.stdin, process.stdout
        self._spawned = self._sent = self._answered = spawned
        self._id = 0

    @property
    def since_spawn(self) -> float:
        return (self._answered - self._spawned) * 1e3

    @property
    def last_call(self) -> float:
        return (self._answered - self._sent) * 1e3

    def list_tools(self) -> None:
        client = {"name": "sovr-bench", "version": "1"}
        hello = {"protocolVersion": "2025-06-18", "capabilities": {}, "clientInfo": client}
        self._request("initialize", hello)
        self._send({"method": "notifications/initialized"})
        self._request("tools/list", {})

    def call(self, tool: str, **arguments: object) -> Json:
        result = self._request("tools/call", {"name": tool, "arguments": arguments})
        if result.get("isError"):
            raise RuntimeError(f"{tool}: {result['content']}")
        content: Json = result["structuredContent"]
        return content

    def memory_mib(self, field: str) -> float:
        """`VmRSS` is what is resident now, `VmHWM` the most that ever was, `RssAnon` its data."""
        lines = Path(f"/proc/{self._pid}/status").read_text().splitlines()
        return next(int(line.split()[1]) for line in lines if line.startswith(field)) / 1024

    def _send(self, message: Json) -> None:
        line = json.dumps({"jsonrpc": "2.0", **message}).encode() + b"\n"
        self._sent = time.perf_counter()
        self._stdin.write(line)
        self._stdin.flush()

    def _request(self, method: str, params: Json) -> Json:
        self._id += 1
        self._send({"id": self._id, "method": method, "params": params})
        while line := self._stdout.readline():
            self._answered = time.perf_counter()
            reply = json.loads(line)
            if reply.get("id") != self._id:
                continue
            if "error" in reply:
                raise RuntimeError(f"{method}: {reply['error']}")
            result: Json = reply["result"]
            return result
        raise RuntimeError(f"{method}: the server exited, or ran past its time limit")


@contextmanager
def connect(
    command: list[str], env: dict[str, str], limit_s: float = SESSION_LIMIT_S
) -> Iterator[Session]:
    """Spawns a server and lists its tools. On leaving, waits for it to exit."""
    pipe = subprocess.PIPE
    spawned = time.perf_counter()
    process = subprocess.Popen(command, env=env, stdin=pipe, stdout=pipe, stderr=subprocess.DEVNULL)
    watchdog = Timer(limit_s, process.kill)
    watchdog.start()
    try:
        with process:
            session = Session(process, spawned)
            session.list_tools()
            yield session
    finally:
        watchdog.cancel()
