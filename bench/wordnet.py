"""The data set: glosses of Princeton's WordNet 3.0, embedded by all-MiniLM-L6-v2 (int8 weights)."""

import os
import random
import sys
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any
from urllib.request import urlopen

import numpy as np  # type: ignore[import-not-found, unused-ignore]
import onnxruntime  # type: ignore[import-not-found, import-untyped, unused-ignore]
from tokenizers import Tokenizer  # type: ignore[import-not-found, unused-ignore]

Array = Any
"""A NumPy array. The type checker runs without NumPy."""

WORDNET = Path("/usr/share/wordnet")
MODEL = "Xenova/all-MiniLM-L6-v2"
ROWS, QUERIES, BATCH = 100_000, 1000, 32


def load(cache: Path) -> tuple[Array, Array, Array]:
    """The rows, the queries, which are not among them, and each row's topic. Made once."""
    path = cache / "wordnet.npz"
    if not path.exists():
        texts, topics = zip(*glosses()[: QUERIES + ROWS], strict=True)
        draft = path.with_suffix(".draft.npz")
        np.savez(draft, vectors=embed(list(texts)), topics=np.array(topics, np.uint8))
        draft.rename(path)
    with np.load(path) as kept:
        vectors = kept["vectors"]
        return vectors[QUERIES:], vectors[:QUERIES], kept["topics"][QUERIES:]


def glosses() -> list[tuple[str, int]]:
    if not WORDNET.is_dir():
        sys.exit("WordNet is missing. Install Debian's wordnet-base.")
    topics: dict[str, int] = {}
    for part in ("noun", "verb", "adj", "adv"):
        for line in (WORDNET / f"data.{part}").read_text("latin-1").splitlines():
            if not line.startswith(" "):  # The licence is indented.
                head, gloss = line.split("|", 1)
                topics.setdefault(gloss.strip(), int(head.split()[1]))
    rows = sorted(topics.items())
    random.Random(0).shuffle(rows)
    return rows


def download(name: str) -> bytes:
    hub = os.environ.get("HF_ENDPOINT", "https://huggingface.co")
    with urlopen(f"{hub}/{MODEL}/resolve/main/{name}") as reply:
        return bytes(reply.read())


def embed(texts: list[str]) -> Array:
    """A batch holds texts of one length, so that none is padded."""
    tokenizer = Tokenizer.from_buffer(download("tokenizer.json"))
    tokenizer.no_padding()
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    model = onnxruntime.InferenceSession(download("onnx/model_quantized.onnx"), options)
    tokens = [list(tokenizer.encode(text).ids) for text in texts]
    by_length = defaultdict(list)
    for row, ids in enumerate(tokens):
        by_length[len(ids)].append(row)
    vectors = np.empty((len(texts), 384), np.float32)

    def fill(rows: list[int]) -> None:
        ids = np.array([tokens[row] for row in rows], np.int64)
        feed = {"input_ids": ids, "attention_mask": ids * 0 + 1, "token_type_ids": ids * 0}
        vectors[rows] = model.run(None, feed)[0].mean(axis=1)

    groups = by_length.values()
    batches = [rows[at : at + BATCH] for rows in groups for at in range(0, len(rows), BATCH)]
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        for done, _ in enumerate(pool.map(fill, batches)):
            if done % 200 == 0:
                print(f"Embedding batch {done} of {len(batches)}", file=sys.stderr)
    vectors /= np.linalg.norm(vectors, axis=1, keepdims=True)
    return vectors
