"""A run's results as they stand, whether it is finished or not."""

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
    """Each field is read at a moment of its own. SQLite's log keeps every commit that comes during a reader's moment,
    so one for the whole of a long export would fill the disk of a run that is going on."""

    def __init__(self, folder: Path, journal: Journal) -> None:
        self.folder, self.journal = folder, journal
        self.fields = natsorted(journal.fields())
        self.summary = unpack(journal.record("summary") or b"", RunSummary)

    def results(self, field: str) -> Iterator[tuple[Message, bool]]:
        """What is still open is decided on a throwaway copy of the state, and marked as not final."""
        with closing(Journal(self.folder)) as journal, journal.transaction():
            for topic in _TOPICS:
                yield from ((decode(body), True) for body in journal.bodies(f"{topic}/{field}/"))
            state = journal.open_state(field)
        if state is not None:
            try:
                undecided = step(self._analysis, state, None).messages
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
    with closing(Journal(folder)) as journal:
        yield Reading(folder, journal)
