"""Generated text: notes and queries, a folder, and tiny files in the data sets' formats."""

import json
from itertools import accumulate
from pathlib import Path
from random import Random


class Writer:
    """Draws English words by Zipf's law. Two writers write the same."""

    def __init__(self, model: Path) -> None:
        # The model's vocabulary lists whole words from the commonest down.
        tokens = json.loads((model / "tokenizer.json").read_bytes())["model"]["vocab"]
        words = (it for it in tokens if it.isascii() and it.isalpha() and len(it) > 1)
        self._words = sorted(words, key=tokens.get)
        self._weights = list(accumulate(1 / rank for rank in range(1, len(self._words) + 1)))
        self._random = Random(0)

    def words(self, count: int) -> list[str]:
        return self._random.choices(self._words, cum_weights=self._weights, k=count)

    def sentence(self) -> str:
        return " ".join(self.words(self._random.randint(8, 24))).capitalize() + "."

    def question(self, note: str) -> str:
        """Five of the note's words, and three others."""
        words = self._random.sample(note.rstrip(".").lower().split(), 5) + self.words(3)
        return " ".join(words) + "?"


def write_folder(writer: Writer, folder: Path, files: int, size: int) -> None:
    """Markdown, code and HTML in equal parts."""
    for n in range(files):
        kind, parts = ("md", "py", "html")[n % 3], list[str]()
        while sum(map(len, parts)) < size:
            name, text = writer.words(3), [writer.sentence() for _ in range(3)]
            title, body = " ".join(name), " ".join(text)
            forms = {
                "md": f"## {title}\n\n{body}\n\n",
                "py": f'def {"_".join(name)}(it):\n    """{text[0]}"""\n    return it + {n}\n\n\n',
                "html": f"<h2>{title}</h2>\n<p>{body}</p>\n",
            }
            parts.append(forms[kind])
        path = folder / f"part-{n % 10}" / f"file-{n}.{kind}"
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(("<!doctype html>\n" if kind == "html" else "") + "".join(parts))


def write_data(writer: Writer, data: Path) -> None:
    """What a smoke run reads in place of the data sets."""
    texts = [writer.sentence() for _ in range(4)]
    rows = [(n, text, writer.question(text)) for n, text in enumerate(texts, 1)]
    conversation = {
        "speaker_a": "A",
        "session_1_date_time": "1:56 pm on 8 May, 2023",
        "session_1": [{"speaker": "A", "dia_id": f"D1:{n}", "text": text} for n, text, _ in rows],
    }
    qa = [{"question": asked, "evidence": [f"D1:{n}"], "category": n + 1} for n, _, asked in rows]
    paragraphs = [{"context": text, "qas": [{"question": asked}]} for _, text, asked in rows]
    xquad = json.dumps({"data": [{"paragraphs": paragraphs}]})
    files = {
        "locomo.json": json.dumps([{"conversation": conversation, "qa": qa}]),
        "cran.all.1400": "".join(f".I {n}\n.T\n.A\n.B\n.W\n{text}\n" for n, text, _ in rows),
        "cran.qry": "".join(f".I {2 * n:03}\n.W\n{asked}\n" for n, _, asked in rows),
        "cranqrel": "".join(f"{n} {n} {n} \n{n} {5 - n} -1 \n" for n, _, _ in rows),
        **{f"xquad.{language}.json": xquad for language in ("en", "de", "ru", "zh")},
    }
    data.mkdir()
    for name, text in files.items():
        (data / name).write_text(text)
