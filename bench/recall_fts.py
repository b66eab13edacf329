"""The keyword baseline: SQLite's FTS5, in memory and in this process."""

import re
import sqlite3

from recall_sets import K

STOP_WORDS = """
a about after all also am an and any are as at be been before being but by can could d did do does
for from had has have he her here hers him his how i if in into is it its just ll m me more most my
no not of on one only or other our out over re s she should so some such t than that the their them
then there these they this those to too under up us ve very was we were what when where which while
who whom whose why will with would you your
"""


class Fts5:
    def __init__(self, texts: dict[str, str]) -> None:
        self._ids = list(texts)
        self._stop_words = set(STOP_WORDS.split())
        self._db = sqlite3.connect(":memory:")
        with self._db as db:
            db.execute("CREATE VIRTUAL TABLE notes USING fts5(text, tokenize = 'porter unicode61')")
            db.executemany(
                "INSERT INTO notes(rowid, text) VALUES (?, ?)", enumerate(texts.values())
            )
            db.execute("INSERT INTO notes(notes) VALUES ('optimize')")

    def search(self, question: str) -> list[str]:
        """Any of the words, by BM25. An identifier, such as a path or a key, is a phrase."""
        words = re.findall(r"\w+(?:[./]\w+|-[a-f]*\d\w*)*", question.lower())
        words = [it for it in words if it not in self._stop_words] or words
        rows = self._db.execute(
            "SELECT rowid FROM notes WHERE notes MATCH ? ORDER BY bm25(notes) LIMIT ?",
            (" OR ".join(f'"{it}"' for it in dict.fromkeys(words)), K),
        )
        return [self._ids[row] for (row,) in rows]
