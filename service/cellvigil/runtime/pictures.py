"""The pictures of a run, within a budget of disk space. They are a file of their own, which users may delete."""

import sqlite3
from collections.abc import Iterable
from pathlib import Path

from cellvigil.codec import pack, unpack
from cellvigil.frames import Picture

FILE = "pictures.sqlite"
_REPRIEVE = 4  # a frame whose number is a multiple of 2^k counts as newer by this many times 2^k
_TABLES = """
PRAGMA page_size = 8192;
PRAGMA journal_mode = WAL;
PRAGMA synchronous = NORMAL;
CREATE TABLE IF NOT EXISTS shelf (
    id INTEGER PRIMARY KEY, field TEXT, frame INTEGER, worth REAL, UNIQUE (field, frame)
);
CREATE INDEX IF NOT EXISTS shelf_by_worth ON shelf (worth);
CREATE TABLE IF NOT EXISTS pictures (id INTEGER PRIMARY KEY, picture BLOB NOT NULL);
"""
_PINNED = 2.0**40


class Pictures:
    """Over budget, old frames thin out: every second goes, later every second of the rest, and so on.

    Each field's newest picture stays, and pinned ones go last.
    """

    def __init__(self, folder: Path) -> None:
        self._db = sqlite3.connect(folder / FILE, check_same_thread=False, timeout=30)
        try:
            self._db.executescript(_TABLES)
        except sqlite3.Error:
            self._db.close()
            raise

    def close(self) -> None:
        self._db.close()

    @property
    def nbytes(self) -> int:
        pages, free, size = (
            self._db.execute(f"PRAGMA {name}").fetchone()[0] for name in ("page_count", "freelist_count", "page_size")
        )
        return int((pages - free) * size)

    def put(self, field: str, frame: int, picture: Picture, budget_bytes: float) -> None:
        worth = frame + _REPRIEVE * (frame & -frame) if frame else _PINNED / 2
        with self._db:
            self._db.execute("INSERT OR IGNORE INTO shelf VALUES (NULL, ?, ?, ?)", (field, frame, worth))
            query = "REPLACE INTO pictures SELECT id, ? FROM shelf WHERE field = ? AND frame = ?"
            self._db.execute(query, (pack(picture), field, frame))
            while self.nbytes > budget_bytes and (spare := self._least_worth()):
                for table in ("shelf", "pictures"):
                    self._db.execute(f"DELETE FROM {table} WHERE id = ?", spare)

    def pin(self, field: str, frames: Iterable[int]) -> None:
        with self._db:
            query = "UPDATE shelf SET worth = ? + frame WHERE field = ? AND frame = ?"
            self._db.executemany(query, ((_PINNED, field, frame) for frame in frames))

    def frames(self, field: str, first: int = 0, last: int = 2**31) -> list[int]:
        query = "SELECT frame FROM shelf WHERE field = ? AND frame BETWEEN ? AND ? ORDER BY frame"
        return [frame for (frame,) in self._db.execute(query, (field, first, last))]

    def newest(self, field: str) -> int | None:
        frame: int | None = self._db.execute("SELECT max(frame) FROM shelf WHERE field = ?", (field,)).fetchone()[0]
        return frame

    def get(self, field: str, frame: int | None) -> Picture | None:
        query = "SELECT picture FROM shelf JOIN pictures USING (id) WHERE field = ? AND frame = ?"
        row = self._db.execute(query, (field, frame)).fetchone()
        return unpack(row[0], Picture) if row else None

    def sample(self, field: str) -> Picture | None:
        """The newest, which is always kept."""
        return self.get(field, self.newest(field))

    def _least_worth(self) -> tuple[int] | None:
        is_old = "frame < (SELECT max(frame) FROM shelf WHERE field = own.field)"
        row: tuple[int] | None = self._db.execute(
            f"SELECT id FROM shelf AS own WHERE {is_old} ORDER BY worth LIMIT 1"
        ).fetchone()
        return row
