"""The labels that were given in a run's dashboard, and the outcome of the last training on them."""

from msgspec import structs

from cellvigil.codec import pack, unpack
from cellvigil.labels import Label
from cellvigil.runtime.journal import Journal

TABLES = """
CREATE TABLE IF NOT EXISTS answers (
    field TEXT, frame INTEGER, x REAL, y REAL, kind TEXT, answer INTEGER NOT NULL,
    PRIMARY KEY (field, frame, kind, x, y)
) WITHOUT ROWID;
"""
LESSON = "lesson"  # the record of the last training, as JSON


def answers(journal: Journal, field: str | None = None, frame: int | None = None) -> list[Label]:
    where, parameters = ("", ()) if field is None else ("WHERE field = ? AND frame = ?", (field, frame))
    rows = journal.execute(f"SELECT field, frame, x, y, kind, answer FROM answers {where}", *parameters)
    return [Label(field, frame, x, y, kind, bool(answer)) for field, frame, x, y, kind, answer in rows]


def put_answer(journal: Journal, label: Label) -> None:
    """A label without an answer takes back the one at its place."""
    if label.answer is None:
        query = "DELETE FROM answers WHERE field = ? AND frame = ? AND x = ? AND y = ? AND kind = ?"
        journal.execute(query, *structs.astuple(label)[:5])
    else:
        journal.execute("REPLACE INTO answers VALUES (?, ?, ?, ?, ?, ?)", *structs.astuple(label)[:6])


def learned_by(journal: Journal, model_id: str) -> set[Label]:
    saved = journal.record(f"learned/{model_id}")
    return unpack(saved, set[Label]) if saved else set()


def put_learned(journal: Journal, model_id: str, labels: list[Label]) -> None:
    journal.put_record(f"learned/{model_id}", pack(labels))
