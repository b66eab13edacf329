"""A home with the built-in model, and the ways to search its identity's memory."""

import json
import subprocess
import time
from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from tempfile import mkdtemp

from client import Json, Session, connect
from embedding import Embed, ask
from offline import OFFLINE
from recall_sets import K

SESSION_LIMIT_S = 3600


@dataclass(frozen=True)
class Setup:
    sovr: Path
    model_home: Path
    scratch: Path
    runs: int
    smoke: bool

    @property
    def model(self) -> Path:
        return self.model_home / "models" / "all-MiniLM-L6-v2"


class Home:
    def __init__(self, setup: Setup, folder: Path | None = None) -> None:
        self._sovr = setup.sovr
        self.folder = folder or Path(mkdtemp(dir=setup.scratch))
        self._env = {
            "HOME": str(self.folder),
            "SOVR_MCP_HOME": str(self.folder),
            "SOVR_PASSPHRASE": "a benchmark's passphrase",
            "HF_ENDPOINT": OFFLINE["SOVR_SCRT_LCD_URL"],
            **OFFLINE,
            **({"SOVR_TEST_FAST_KDF": "1"} if setup.smoke else {}),
        }
        if not (self.folder / "identities").exists():
            self.run("init", "--custody", "env", "--sandbox")
        self.run("memory", "setup", "--from", setup.model)

    def run(self, *args: str | Path) -> float:
        """Gives the seconds from spawn to exit."""
        began = time.perf_counter()
        done = subprocess.run([self._sovr, *args], env=self._env, capture_output=True, text=True)
        if done.returncode:
            raise RuntimeError(f"sovr {' '.join(map(str, args))}: {done.stderr}")
        return time.perf_counter() - began

    def connect(self) -> AbstractContextManager[Session]:
        return connect([str(self._sovr), "mcp"], self._env, SESSION_LIMIT_S)

    def count(self, collection: str) -> int:
        with self.connect() as session:
            return int(session.call("arkivector_count", collection=collection)["count"])

    @contextmanager
    def embedder(self) -> Iterator[Embed]:
        """The example makes the same call as a search, without the search."""
        example, pipe = self._sovr.parent / "examples" / "embed", subprocess.PIPE
        with subprocess.Popen([example], env=self._env, stdin=pipe, stdout=pipe, text=True) as it:
            yield partial(ask, it)


def write_lines(path: Path, texts: Iterable[str]) -> None:
    """As `sovr memory import` reads them."""
    lines = (json.dumps({"id": str(n), "document": text}) + "\n" for n, text in enumerate(texts))
    path.write_text("".join(lines))


def by_vector(session: Session, text: str) -> list[str]:
    arguments = {"collection": "memory", "text": text, "k": K, "mode": "vector"}
    return _ids(session.call("arkivector_search", **arguments))


def by_hybrid(session: Session, text: str) -> list[str]:
    return _ids(session.call("arkivector_search", collection="memory", text=text, k=K))


def by_notes(session: Session, text: str) -> list[str]:
    return _ids(session.call("sovr_memory_search", query=text, limit=K))


def _ids(result: Json) -> list[str]:
    if "notice" in result:
        raise RuntimeError(f"not the search that was meant: {result['notice']}")
    return [hit["id"] for hit in result["results"]]
