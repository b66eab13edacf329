"""Two clients of one relay, and the messages between them."""

import itertools
import json
import subprocess
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from statistics import median
from threading import Timer

from client import Json, Session

TEXT_BYTES = 200
EXCHANGE_LIMIT_S = 300


class Peer(Session):
    """A server that takes sovr's messaging calls."""

    def __init__(self, stack: ExitStack, command: list[str], env: dict[str, str]) -> None:
        pipe = subprocess.PIPE
        self.process = stack.enter_context(
            subprocess.Popen(command, env=env, stdin=pipe, stdout=pipe, stderr=subprocess.DEVNULL)
        )
        super().__init__(self.process, time.perf_counter())
        self.list_tools()
        self.card = self.call("sovr_contact_card")

    def send(self, to: "Peer", texts: list[str], in_flight: int) -> None:
        """Returns once the relay has accepted every text."""
        for turn in range(len(texts) + in_flight):
            if turn >= in_flight and self._next_result()["state"] not in ("sent", "delivered"):
                raise RuntimeError("the relay did not take a message")
            if turn < len(texts):
                self._start("sovr_message_send", to=to.card["address"], text=texts[turn])

    def receive(self, texts: list[str]) -> float:
        """Returns the moment at which the last text had been read."""
        missing = set(texts)
        while missing:
            for message in self.call("sovr_message_wait", limit=500)["messages"]:
                missing.remove(message["text"])
        return self._answered

    def _start(self, tool: str, **arguments: object) -> None:
        self._id += 1
        params = {"name": tool, "arguments": arguments}
        self._send({"id": self._id, "method": "tools/call", "params": params})

    def _next_result(self) -> Json:
        while "id" not in (reply := json.loads(self._stdout.readline())):
            pass
        if "result" not in reply or reply["result"].get("isError"):
            raise RuntimeError(f"a send failed: {reply}")
        content: Json = reply["result"]["structuredContent"]
        return content


@dataclass
class Pair:
    sender: Peer
    reader: Peer
    _numbers: Iterator[int] = field(default_factory=itertools.count)

    def seconds(self, count: int, in_flight: int = 1, pause: float = 0) -> float:
        """From the first send until the reader holds all the texts."""
        texts = [str(next(self._numbers)).ljust(TEXT_BYTES, ".") for _ in range(count)]
        with self._watchdog(), ThreadPoolExecutor(1) as pool:
            reading = pool.submit(self.reader.receive, texts)
            time.sleep(pause)
            began = time.perf_counter()
            try:
                self.sender.send(self.reader, texts, in_flight)
            except BaseException:
                self._kill()
                raise
            return reading.result() - began

    def latency_ms(self, count: int) -> float:
        """Each message finds the reader waiting, and the work of the one before it done."""
        return median(self.seconds(1, pause=0.02) for _ in range(count)) * 1e3

    @contextmanager
    def _watchdog(self) -> Iterator[None]:
        timer = Timer(EXCHANGE_LIMIT_S, self._kill)
        timer.start()
        try:
            yield
        finally:
            timer.cancel()

    def _kill(self) -> None:
        self.sender.process.kill()
        self.reader.process.kill()
