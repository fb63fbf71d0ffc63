"""A run's results as they stand at one moment, whether it is finished or not."""

import logging
from collections.abc import Iterator
from contextlib import closing, contextmanager
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

from msgspec import structs
from natsort import natsorted

from cellvigil.codec import unpack
from cellvigil.messages import Message, decode
from cellvigil.protocol import RunSummary
from cellvigil.runtime.alerting import revised_alerts
from cellvigil.runtime.journal import Journal
from cellvigil.runtime.models import given_method, model_in_use
from cellvigil.runtime.workers import step

if TYPE_CHECKING:
    from cellvigil.analysis.pipeline import Pipeline

log = logging.getLogger(__name__)
_TOPICS = ("event/mitosis", "event/death", "area", "tracks", "frame")


class Reading:
    def __init__(self, folder: Path, journal: Journal) -> None:
        self.folder, self.journal = folder, journal
        self.fields, self._open_fields = natsorted(journal.fields()), journal.open_fields()
        self.summary = unpack(journal.record("summary") or b"", RunSummary)

    def results(self, field: str) -> Iterator[tuple[Message, bool]]:
        """What is still open is decided on a throwaway copy of the state, and marked as not final."""
        for topic in _TOPICS:
            yield from ((decode(body), True) for body in self.journal.bodies(f"{topic}/{field}/"))
        if field in self._open_fields:
            try:
                undecided = step(self._analysis, self.journal.state(field), None).messages
            except Exception as error:  # one field must not cost the others their tables
                log.error("The last frames of %s cannot be decided (%r), and are left out.", field, error)
            else:
                yield from ((message, False) for message in undecided)

    def notes(self) -> list[Message]:
        """The alerts, under the present plate map, and the marks."""
        alerts = revised_alerts(self.folder, self.journal)
        marks = map(decode, self.journal.bodies("status/mark/"))
        return [*(map(decode, self.journal.alerts()) if alerts is None else alerts), *marks]

    @cached_property
    def _analysis(self) -> "Pipeline":
        from cellvigil.analysis.pipeline import Pipeline

        return Pipeline(structs.replace(given_method(self.journal), model=model_in_use(self.folder, self.journal)))


@contextmanager
def read_run(folder: Path) -> Iterator[Reading]:
    with closing(Journal(folder)) as journal, journal.transaction():
        yield Reading(folder, journal)
