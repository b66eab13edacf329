"""onnxruntime at its fastest on one thread, which is in batches, and an exact nearest search."""

from collections import defaultdict
from collections.abc import Callable
from importlib import import_module
from pathlib import Path

from recall_sets import K

BATCH = 32


def in_batches(folder: Path, weights: Path) -> Callable[[list[str]], None]:
    """A batch holds texts of one length, so that none is padded."""
    # Imported by name, so that the type check does not need them installed.
    numpy, runtime, tokenizers = map(import_module, ["numpy", "onnxruntime", "tokenizers"])
    tokenizer = tokenizers.Tokenizer.from_file(str(folder / "tokenizer.json"))
    tokenizer.no_padding()
    settings = runtime.SessionOptions()
    settings.intra_op_num_threads = settings.inter_op_num_threads = 1
    session = runtime.InferenceSession(str(weights), settings, ["CPUExecutionProvider"])

    def embed(texts: list[str]) -> None:
        by_length = defaultdict(list)
        for text in texts:
            tokens = tokenizer.encode(text).ids
            by_length[len(tokens)].append(tokens)
        for rows in by_length.values():
            for at in range(0, len(rows), BATCH):
                ids = numpy.array(rows[at : at + BATCH], dtype=numpy.int64)
                feed = {"input_ids": ids, "attention_mask": ids * 0 + 1, "token_type_ids": ids * 0}
                session.run(None, feed)[0].mean(axis=1)

    return embed


def nearest(queries: list[list[float]], rows: list[list[float]]) -> list[list[int]]:
    numpy = import_module("numpy")
    scores = numpy.array(queries) @ numpy.array(rows).T
    return list(numpy.argsort(-scores, kind="stable")[:, :K].tolist())
