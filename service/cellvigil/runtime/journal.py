"""A run's SQLite journal: its messages, the frames that it has seen and each field's saved state.

The messages are the only record of the results. Tables and replays are both read from them.
"""

import sqlite3
import zlib
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any

from cellvigil.errors import CellvigilError

FILE = "journal.sqlite"
FORMAT = 1  # of the tables below and of the records that are packed into them
# SQLite's log grows by every commit while a reader is at work, and of itself would never shrink again.
_LOG_BYTES = 2**26
_TABLES = f"""
BEGIN;
CREATE TABLE records (name TEXT PRIMARY KEY, value BLOB NOT NULL);
CREATE TABLE messages (seq INTEGER PRIMARY KEY, topic TEXT NOT NULL, body BLOB NOT NULL);  -- zlib of JSON
CREATE INDEX messages_by_topic ON messages (topic, seq);
CREATE TABLE frames (field TEXT, frame INTEGER, checksum INTEGER, PRIMARY KEY (field, frame)) WITHOUT ROWID;
CREATE TABLE fields (field TEXT PRIMARY KEY, flushed INTEGER NOT NULL, state BLOB NOT NULL);
CREATE TABLE tallies (number INTEGER PRIMARY KEY, tally BLOB NOT NULL);  -- what the alert rules were given
PRAGMA user_version = {FORMAT};
COMMIT;
"""


def run_folders(out: Path) -> list[Path]:
    """Of a daemon that meets several runs."""
    return sorted(path.parent for path in out.glob(f"*/{FILE}"))


def runs_in(out: Path) -> list[Path]:
    """The folder's own run, if it has one, and those that have a folder there."""
    return [out] * (out / FILE).exists() + run_folders(out)


class Journal:
    """One connection, for one thread at a time. Readers open their own, and never block the writer."""

    def __init__(self, folder: Path, create: bool = False) -> None:
        path = folder / FILE
        if not create and not path.exists():
            raise CellvigilError(f"There is no {FILE} in {folder}. Give the folder of one run, as --out named it.")
        self._db = sqlite3.connect(path, isolation_level=None, check_same_thread=False, timeout=30)
        try:
            version = self._value("PRAGMA user_version")
            self._db.execute(f"PRAGMA journal_size_limit = {_LOG_BYTES}")
            if version == 0 and create:
                self._db.execute("PRAGMA page_size = 16384")  # states are megabytes
                self._db.execute("PRAGMA journal_mode = WAL")
                self._db.executescript(_TABLES)
            elif version != FORMAT:
                raise CellvigilError(f"{path} has format {version}, not {FORMAT}. Use the cellvigil that wrote it.")
        except (sqlite3.DatabaseError, CellvigilError) as error:
            self._db.close()
            if isinstance(error, CellvigilError):
                raise
            raise CellvigilError(f"Cannot open {path} ({error}). Restore it, or choose another --out.") from error

    def close(self) -> None:
        self._db.close()

    @contextmanager
    def transaction(self, writes: bool = False) -> Iterator[None]:
        """Writes inside it last all together or not at all, and reads inside it see one moment."""
        with self._db:
            self._db.execute("BEGIN IMMEDIATE" if writes else "BEGIN")
            yield

    def add_tables(self, script: str) -> None:
        """For the parts that keep tables of their own here, with `execute` and `execute_many`."""
        self._db.executescript(script)

    def execute(self, query: str, *parameters: object) -> sqlite3.Cursor:
        return self._db.execute(query, parameters)

    def execute_many(self, query: str, rows: Iterable[Sequence[object]]) -> None:
        self._db.executemany(query, rows)

    def record(self, name: str) -> bytes | None:
        value: bytes | None = self._value("SELECT value FROM records WHERE name = ?", name)
        return value

    def put_record(self, name: str, value: bytes) -> None:
        self._db.execute("REPLACE INTO records VALUES (?, ?)", (name, value))

    def bookmarks(self) -> list[tuple[str, bytes]]:
        """How far each field has got in the run's files."""
        rows = self._db.execute("SELECT name, value FROM records WHERE name GLOB 'bookmark/*'")
        return [(name.partition("/")[2], value) for name, value in rows]

    def put_bookmark(self, field: str, bookmark: bytes) -> None:
        self.put_record(f"bookmark/{field}", bookmark)

    def last_seq(self) -> int:
        return int(self._value("SELECT max(seq) FROM messages") or 0)

    def append(self, seq: int, topic: str, body: bytes) -> None:
        self._db.execute("INSERT INTO messages VALUES (?, ?, ?)", (seq, topic, zlib.compress(body, 1)))

    def page(self, after: int, prefixes: tuple[str, ...], most_rows: int, most_bytes: int) -> tuple[list[bytes], int]:
        """The matching messages among the next `most_rows`, and the `seq` up to which they were looked for."""
        bodies, query = [], "SELECT seq, topic, body FROM messages WHERE seq > ? ORDER BY seq LIMIT ?"
        with closing(self._db.execute(query, (after, most_rows))) as rows:
            for seq, topic, body in rows:
                after = seq
                if topic.startswith(prefixes or ""):
                    bodies.append(zlib.decompress(body))
                    if (most_bytes := most_bytes - len(bodies[-1])) <= 0:
                        break
        return bodies, after

    def body(self, seq: int) -> bytes:
        return zlib.decompress(self._value("SELECT body FROM messages WHERE seq = ?", seq))

    def bodies(self, topic: str) -> Iterator[bytes]:
        for (body,) in self._db.execute("SELECT body FROM messages WHERE topic = ? ORDER BY seq", (topic,)):
            yield zlib.decompress(body)

    def alerts(self, after: int = 0, through: int = 2**62) -> list[bytes]:
        query = """SELECT body FROM messages INDEXED BY messages_by_topic
            WHERE topic GLOB 'alert/*' AND seq > ? AND seq <= ? ORDER BY seq"""
        return [zlib.decompress(body) for (body,) in self._db.execute(query, (after, through))]

    def put_tally(self, tally: bytes) -> int:
        """Returns its number."""
        return self._db.execute("INSERT INTO tallies (tally) VALUES (?)", (tally,)).lastrowid or 0

    def tallies(self, after: int = 0) -> Iterator[bytes]:
        query = "SELECT tally FROM tallies WHERE number > ? ORDER BY number"
        return (tally for (tally,) in self._db.execute(query, (after,)))

    def fields(self) -> list[str]:
        return [field for (field,) in self._db.execute("SELECT DISTINCT field FROM frames")]

    def last_frame(self, field: str) -> int:
        last = self._value("SELECT max(frame) FROM frames WHERE field = ?", field)
        return -1 if last is None else int(last)

    def checksum(self, field: str, frame: int) -> int | None:
        checksum: int | None = self._value("SELECT checksum FROM frames WHERE field = ? AND frame = ?", field, frame)
        return checksum

    def has_any_checksum(self, checksums: list[int]) -> bool:
        query = "SELECT 1 FROM frames WHERE checksum IN (SELECT value FROM json_each(?))"
        return bool(self._value(query, str(checksums)))

    def put_frame(self, field: str, frame: int, checksum: int | None) -> None:
        self._db.execute("INSERT INTO frames VALUES (?, ?, ?)", (field, frame, checksum))

    def state(self, field: str) -> bytes | None:
        state: bytes | None = self._value("SELECT state FROM fields WHERE field = ?", field)
        return state

    def open_state(self, field: str) -> bytes | None:
        """None once its last windows are decided."""
        state: bytes | None = self._value("SELECT state FROM fields WHERE field = ? AND NOT flushed", field)
        return state

    def close_field(self, field: str) -> None:
        self._db.execute("UPDATE fields SET flushed = 1 WHERE field = ?", (field,))

    def put_state(self, field: str, state: bytes, flushed: bool) -> None:
        self._db.execute("REPLACE INTO fields VALUES (?, ?, ?)", (field, flushed, state))

    def open_fields(self) -> list[str]:
        """Those whose last windows are undecided."""
        return [field for (field,) in self._db.execute("SELECT field FROM fields WHERE NOT flushed ORDER BY field")]

    def _value(self, query: str, *parameters: object) -> Any:
        row = self._db.execute(query, parameters).fetchone()
        return row[0] if row else None
