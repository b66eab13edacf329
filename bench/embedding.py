"""Times the embedding of one text on one thread, against onnxruntime with int8 weights."""

import argparse
import hashlib
import json
import os
import subprocess
import sys
import time
from collections.abc import Callable
from functools import partial
from importlib import import_module
from pathlib import Path
from urllib.request import urlopen

from report import Row, Sample, machine, table, take_turns

Embed = Callable[[str], tuple[float, list[float]]]
"""Gives the milliseconds from text to unit vector, and the vector."""

TEXTS = {
    "A question": "When does the lease on the flat in Lisbon end?",
    "A passage": (
        "The café's owner, Zoë, agreed on 3 March to deliver 40 kg of beans every second Tuesday. "
        "She wants the invoice paid within ten days, and would rather be written to than called. "
        "If a delivery is late, her brother runs the warehouse and can send a van."
    ),
}
TARGET_RATIO = 1.0
LEAST_COSINE = 0.995
"""With the vector that the float32 weights give."""

INT8_PATH = (
    "Xenova/all-MiniLM-L6-v2/resolve/751bff37182d3f1213fa05d7196b954e230abad9"
    "/onnx/model_quantized.onnx"
)
INT8_SHA256 = "afdb6f1a0e45b715d0bb9b11772f032c399babd23bfc31fed1c170afc848bdb1"


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sovr", type=Path, required=True, help="the program")
    parser.add_argument("--home", type=Path, required=True, help="a home that has the model")
    parser.add_argument("--runs", type=int, default=200)
    parser.add_argument("--smoke", action="store_true", help="only check that the benchmark works")
    options = parser.parse_args()
    if options.runs < 1:
        parser.error("--runs must be at least 1")
    runs = 1 if options.smoke else options.runs

    # The example makes the same call as a search, without the search.
    example = options.sovr.parent / "examples" / "embed"
    if not example.exists():
        sys.exit(f"{example} is missing; build it with `cargo build --examples`.")
    env = {"SOVR_MCP_HOME": str(options.home)}
    folder = options.home / "models" / "all-MiniLM-L6-v2"
    peer = onnxruntime(folder, int8_weights(options.home))
    exact = onnxruntime(folder, folder / "model.onnx")
    pipe = subprocess.PIPE
    with subprocess.Popen([example], env=env, stdin=pipe, stdout=pipe, text=True) as process:
        ours = partial(ask, process)
        cosine = min(dot(exact(text)[1], ours(text)[1]) for text in TEXTS.values())
        columns = take_turns(runs, partial(sample, peer), partial(sample, ours))

    print(f"\n{machine()}. Median (least-most) of {runs} runs, tokenizing included.")
    rows = [Row(label, f"{label}, ms", TARGET_RATIO) for label in TEXTS]
    met = table(rows, ["onnxruntime, int8", "sovr"], columns)
    agree = abs(1 - cosine) <= 1 - LEAST_COSINE
    verdict = "agree with" if agree else "DIFFER from"
    print(f"\nThe vectors {verdict} those of float32 weights: the least cosine is {cosine:.6f}.")
    return 0 if agree and (met or options.smoke) else 1


def sample(embed: Embed) -> Sample:
    return {label: embed(text)[0] for label, text in TEXTS.items()}


def dot(first: list[float], second: list[float]) -> float:
    return sum(a * b for a, b in zip(first, second, strict=True))


def ask(process: subprocess.Popen[str], text: str) -> tuple[float, list[float]]:
    assert process.stdin and process.stdout
    print(text, file=process.stdin, flush=True)
    reply = json.loads(process.stdout.readline() or sys.exit("The example ended early."))
    return reply["ms"], reply["vector"]


def onnxruntime(folder: Path, weights: Path) -> Embed:
    """Embeds on one thread, with the tokenizer in `folder`."""
    # Imported by name, so that the type check does not need them installed.
    numpy, runtime, tokenizers = map(import_module, ["numpy", "onnxruntime", "tokenizers"])
    tokenizer = tokenizers.Tokenizer.from_file(str(folder / "tokenizer.json"))
    tokenizer.no_padding()
    settings = runtime.SessionOptions()
    settings.intra_op_num_threads = settings.inter_op_num_threads = 1
    session = runtime.InferenceSession(str(weights), settings, ["CPUExecutionProvider"])

    def embed(text: str) -> tuple[float, list[float]]:
        began = time.perf_counter()
        ids = numpy.array([tokenizer.encode(text).ids], dtype=numpy.int64)
        inputs = {
            "input_ids": ids,
            "attention_mask": numpy.ones_like(ids),
            "token_type_ids": numpy.zeros_like(ids),
        }
        mean = session.run(None, inputs)[0][0].mean(axis=0)
        vector = mean / numpy.linalg.norm(mean)
        return (time.perf_counter() - began) * 1e3, vector.tolist()

    return embed


def int8_weights(cache: Path) -> Path:
    """Downloads the published int8 weights into `cache`, unless they are there."""
    path = cache / "model_quantized.onnx"
    if path.exists() and hashlib.sha256(path.read_bytes()).hexdigest() == INT8_SHA256:
        return path
    hub = os.environ.get("HF_ENDPOINT") or "https://huggingface.co"
    url = f"{hub.rstrip('/')}/{INT8_PATH}"
    with urlopen(url, timeout=60) as response:
        contents = response.read()
    if hashlib.sha256(contents).hexdigest() != INT8_SHA256:
        sys.exit(f"{url} does not have the SHA-256 {INT8_SHA256}.")
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(contents)
    return path


if __name__ == "__main__":
    sys.exit(main())
