"""Reads a journal, finished or not, into the tables."""

import logging
from collections.abc import Iterator
from contextlib import closing
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING

from msgspec import structs
from natsort import natsorted

from cellvigil.codec import unpack
from cellvigil.messages import Message, decode
from cellvigil.protocol import RunSummary
from cellvigil.results.tables import write_tables
from cellvigil.runtime.alerting import revised_alerts
from cellvigil.runtime.journal import Journal
from cellvigil.runtime.models import given_method, model_in_use
from cellvigil.runtime.workers import step

if TYPE_CHECKING:
    from cellvigil.analysis.pipeline import Pipeline

log = logging.getLogger(__name__)
_WRITTEN = ".finished"
_TOPICS = ("event/mitosis", "event/death", "area", "tracks", "frame")


def export(folder: Path) -> None:
    """What is still open is decided on a throwaway copy of the state, and marked as not final."""
    with closing(Journal(folder)) as journal, journal.transaction():
        open_fields = journal.open_fields()

        @cache
        def analysis() -> "Pipeline":
            from cellvigil.analysis.pipeline import Pipeline

            return Pipeline(structs.replace(given_method(journal), model=model_in_use(folder, journal)))

        def results(field: str) -> Iterator[tuple[Message, bool]]:
            for topic in _TOPICS:
                yield from ((decode(body), True) for body in journal.bodies(f"{topic}/{field}/"))
            if field in open_fields:
                try:
                    undecided = step(analysis(), journal.state(field), None).messages
                except Exception as error:  # one field must not cost the others their tables
                    log.error("The last frames of %s cannot be decided (%r), and are left out.", field, error)
                else:
                    yield from ((message, False) for message in undecided)

        profile = given_method(journal).model.weights.profile
        alerts = revised_alerts(folder, journal)
        notes = [
            *(map(decode, journal.alerts()) if alerts is None else alerts),
            *map(decode, journal.bodies("status/mark/")),
        ]
        write_tables(folder, map(results, natsorted(journal.fields())), notes, profile)
        is_finished = unpack(journal.record("summary") or b"", RunSummary).state == "finished"
    if is_finished:
        (folder / _WRITTEN).touch()


def is_wound_up(folder: Path) -> bool:
    """Whether the run is finished, and its tables were written after that."""
    return (folder / _WRITTEN).exists()
