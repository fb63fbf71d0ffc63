"""Reads a journal, finished or not, into the tables."""

from collections.abc import Iterator
from contextlib import closing
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING

from natsort import natsorted

from cellvigil.codec import unpack
from cellvigil.messages import Message, decode
from cellvigil.model import Method
from cellvigil.results.tables import write_tables
from cellvigil.runtime.alerting import revised_alerts
from cellvigil.runtime.journal import Journal
from cellvigil.runtime.workers import step

if TYPE_CHECKING:
    from cellvigil.analysis.adherent import Adherent

_TOPICS = ("event/mitosis", "event/death", "tracks", "frame")


def export(folder: Path) -> None:
    """What is still open is decided on a throwaway copy of the state, and marked as not final."""
    with closing(Journal(folder)) as journal, journal.transaction():
        open_fields = journal.open_fields()

        @cache
        def analysis() -> "Adherent":
            from cellvigil.analysis.adherent import Adherent

            return Adherent(unpack(journal.record("method") or b"", Method))

        def results(field: str) -> Iterator[tuple[Message, bool]]:
            for topic in _TOPICS:
                yield from ((decode(body), True) for body in journal.bodies(f"{topic}/{field}/"))
            if field in open_fields:
                yield from ((message, False) for message in step(analysis(), journal.state(field), None).messages)

        alerts = revised_alerts(folder, journal)
        notes = [
            *(map(decode, journal.alerts()) if alerts is None else alerts),
            *map(decode, journal.bodies("status/mark/")),
        ]
        write_tables(folder, map(results, natsorted(journal.fields())), notes)
