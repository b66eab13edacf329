"""Times the embedding of one text on one thread, against onnxruntime on the same weights."""

import argparse
import json
import subprocess
import sys
import time
from collections.abc import Callable
from functools import partial
from importlib import import_module
from pathlib import Path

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
TARGET_RATIO = 1.3
LEAST_COSINE = 0.9999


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
    env = {"SOVR_MCP_HOME": str(options.home), "RTEN_NUM_THREADS": "1"}
    peer = onnxruntime(options.home / "models" / "all-MiniLM-L6-v2")
    pipe = subprocess.PIPE
    with subprocess.Popen([example], env=env, stdin=pipe, stdout=pipe, text=True) as process:
        ours = partial(ask, process)
        cosine = min(dot(peer(text)[1], ours(text)[1]) for text in TEXTS.values())
        columns = take_turns(runs, partial(sample, peer), partial(sample, ours))

    print(f"\n{machine()}. Median (least-most) of {runs} runs, tokenizing included.")
    rows = [Row(label, f"{label}, ms", TARGET_RATIO) for label in TEXTS]
    met = table(rows, ["onnxruntime", "sovr"], columns)
    agree = abs(1 - cosine) <= 1 - LEAST_COSINE
    print(f"\nThe vectors {'agree' if agree else 'DIFFER'}: the least cosine is {cosine:.6f}.")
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


def onnxruntime(folder: Path) -> Embed:
    # Imported by name, so that the type check does not need them installed.
    numpy, runtime, tokenizers = map(import_module, ["numpy", "onnxruntime", "tokenizers"])
    tokenizer = tokenizers.Tokenizer.from_file(str(folder / "tokenizer.json"))
    tokenizer.no_padding()
    settings = runtime.SessionOptions()
    settings.intra_op_num_threads = settings.inter_op_num_threads = 1
    weights = str(folder / "model.onnx")
    session = runtime.InferenceSession(weights, settings, ["CPUExecutionProvider"])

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


if __name__ == "__main__":
    sys.exit(main())
