"""Tables in the journal that answer the dashboard's questions quickly. They hold nothing that the messages do not."""

import math

from cellvigil.messages import Candidate, Death, FrameReport, Message, Mitosis, Tracks, decode
from cellvigil.runtime import answers
from cellvigil.runtime.journal import Journal

_TABLES = """
CREATE TABLE IF NOT EXISTS places (field TEXT PRIMARY KEY, label TEXT, frame INTEGER, interval_s REAL, time_s REAL);
CREATE TABLE IF NOT EXISTS counts (
    field TEXT, frame INTEGER, seq INTEGER, status TEXT, latency_s REAL, live INTEGER, dead INTEGER,
    tracks INTEGER,  -- the seq of its cells: provisional, then final
    PRIMARY KEY (field, frame)
) WITHOUT ROWID;
CREATE INDEX IF NOT EXISTS counts_by_seq ON counts (seq);
CREATE INDEX IF NOT EXISTS counts_unanalysed ON counts (seq) WHERE status != 'analysed';
CREATE TABLE IF NOT EXISTS lives (
    field TEXT, track INTEGER, parent INTEGER, first INTEGER, last INTEGER, fate TEXT, PRIMARY KEY (field, track)
) WITHOUT ROWID;
CREATE INDEX IF NOT EXISTS lives_by_parent ON lives (field, parent) WHERE parent IS NOT NULL;
CREATE TABLE IF NOT EXISTS cases (  -- the events that were reported, and those that nearly were
    seq INTEGER PRIMARY KEY, field TEXT, frame INTEGER, time_s REAL, kind TEXT, x REAL, y REAL, track INTEGER,
    probability REAL, model TEXT, reported INTEGER, certainty REAL
);
CREATE INDEX IF NOT EXISTS cases_by_frame ON cases (field, reported, frame, kind);
CREATE INDEX IF NOT EXISTS cases_by_kind ON cases (kind, reported, seq);
CREATE INDEX IF NOT EXISTS cases_by_certainty ON cases (kind, certainty);
CREATE INDEX IF NOT EXISTS near_deaths ON cases (field, track) WHERE kind = 'death' AND NOT reported;
"""
_LEAST_CHANCE = 0.005  # of a birth that is kept as a case


def catch_up(journal: Journal) -> None:
    """Add the tables, and enter the messages that were written without the catalogue."""
    journal.add_tables(_TABLES + answers.TABLES)
    while journal.record("catalogued") != str(journal.last_seq()).encode():
        with journal.transaction(writes=True):
            bodies, cursor = journal.page(int(journal.record("catalogued") or 0), (), 5000, 2**24)
            enter(journal, [decode(body) for body in bodies], cursor)


def enter(journal: Journal, messages: list[Message], last_seq: int, latency_s: float | None = None) -> None:
    for message in messages:
        match message:
            case FrameReport():
                _enter_frame(journal, message, latency_s)
            case Tracks():
                _enter_tracks(journal, message)
            case Mitosis():
                _enter_case(journal, message, "mitosis", message.probability, reported=True)
                _end(journal, message.field, [message.track], message.frame - 1, "divided")
                daughters = [(message.field, track, message.track, message.frame) for track in message.daughters]
                journal.execute_many("REPLACE INTO lives (field, track, parent, first) VALUES (?, ?, ?, ?)", daughters)
            case Death():
                query = "DELETE FROM cases WHERE field = ? AND track = ? AND kind = 'death' AND NOT reported"
                journal.execute(query, message.field, message.track)
                _enter_case(journal, message, "death", message.deadness, reported=True)
                if message.track is not None:
                    _end(journal, message.field, [message.track], message.frame, "dead")
            case Candidate(kind="birth", status="retracted") if message.probability >= _LEAST_CHANCE:
                _enter_case(journal, message, "mitosis", message.probability, reported=False)
            case Candidate(deadness=float(deadness)):
                query = "SELECT 1 FROM lives WHERE field = ? AND track = ? AND fate = 'dead'"
                if not journal.execute(query, message.field, message.track).fetchone():
                    _enter_case(journal, message, "death", deadness, reported=False)
    journal.put_record("catalogued", str(last_seq).encode())


def _enter_frame(journal: Journal, report: FrameReport, latency_s: float | None) -> None:
    row = report.field, report.frame, report.seq, report.status, latency_s, report.live, report.dead
    journal.execute("REPLACE INTO counts VALUES (?, ?, ?, ?, ?, ?, ?, NULL)", *row)
    journal.execute(
        """INSERT INTO places VALUES (?1, ?2, ?3, NULL, ?4) ON CONFLICT (field) DO UPDATE
        SET label = ?2, frame = ?3, interval_s = (?4 - time_s) / (?3 - frame), time_s = ?4""",
        *(report.field, report.label, report.frame, report.time_s),
    )


def _enter_tracks(journal: Journal, cells: Tracks) -> None:
    dead = cells.state.count("dead")
    journal.execute(
        # `live - live` keeps the NULL of a stain alone, which says nothing of the living.
        "UPDATE counts SET tracks = ?, live = live - live + ?, dead = ? WHERE field = ? AND frame = ?",
        *(cells.seq, len(cells.state) - dead, dead, cells.field, cells.frame),
    )
    if cells.final:
        journal.execute(
            """INSERT INTO lives (field, track, first) SELECT ?1, value, ?2 FROM json_each(?3) WHERE true
            ON CONFLICT (field, track) DO UPDATE SET first = ?2 WHERE first IS NULL""",
            *(cells.field, cells.frame, str(cells.track)),
        )
        _end(journal, cells.field, cells.left, cells.frame, "left")
        _end(journal, cells.field, cells.lost, cells.frame, "lost")


def _end(journal: Journal, field: str, tracks: list[int], frame: int, fate: str) -> None:
    """An event can come before the track's first final frame. A corpse that floats away stays dead."""
    journal.execute_many(
        """INSERT INTO lives (field, track, last, fate) VALUES (?1, ?2, ?3, ?4)
        ON CONFLICT (field, track) DO UPDATE SET last = ?3, fate = ?4 WHERE fate IS NULL""",
        [(field, track, frame, fate) for track in tracks],
    )


def _enter_case(
    journal: Journal, at: Candidate | Mitosis | Death, kind: str, chance: float | None, reported: bool
) -> None:
    """Certainty is the distance from even odds."""
    bounded = min(max(1.0 if chance is None else chance, 1e-4), 1 - 1e-4)
    certainty = abs(math.log(bounded / (1 - bounded)))
    row = at.seq, at.field, at.frame, at.time_s, kind, at.x, at.y, at.track
    shown = at.probability if reported else chance
    journal.execute(
        "INSERT INTO cases VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?)", *row, shown, at.model, reported, certainty
    )
