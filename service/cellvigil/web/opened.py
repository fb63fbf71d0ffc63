"""A run's folder, open for the length of one request."""

from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass
from dataclasses import field as default
from functools import cached_property
from pathlib import Path
from typing import Any, TypeVar

from werkzeug.exceptions import NotFound

from cellvigil.alerts.watch import Policy, Watch
from cellvigil.codec import unpack
from cellvigil.messages import Alert, decode
from cellvigil.protocol import RunSummary
from cellvigil.runtime.alerting import saved_watch
from cellvigil.runtime.journal import Journal
from cellvigil.runtime.pictures import Pictures

M = TypeVar("M")
Json = dict[str, Any]


@dataclass
class OpenRun:
    folder: Path
    journal: Journal
    pictures: Pictures
    _zooms: dict[str, float] = default(default_factory=dict)

    @cached_property
    def summary(self) -> RunSummary:
        return unpack(self.journal.record("summary") or b"", RunSummary)

    @cached_property
    def watch(self) -> Watch:
        return saved_watch(self.journal) or Watch(Policy())

    def rows(self, query: str, *parameters: object) -> list[Json]:
        cursor = self.journal.execute(query, *parameters)
        names = [column[0] for column in cursor.description]
        return [dict(zip(names, row, strict=True)) for row in cursor]

    def row(self, query: str, *parameters: object) -> Json:
        if not (rows := self.rows(query, *parameters)):
            raise NotFound("The run has no such field, frame, track or event.")
        return rows[0]

    def place(self, field: str) -> Json:
        return self.row("SELECT * FROM places WHERE field = ?", field)

    def zoom(self, field: str) -> float:
        """Acquired pixels per pixel of the field's pictures."""
        if field not in self._zooms:
            self._zooms[field] = sample.zoom[0] if (sample := self.pictures.sample(field)) else 1.0
        return self._zooms[field]

    def message(self, seq: int, kind: type[M]) -> M:
        if not 0 < seq <= self.journal.last_seq() or not isinstance(message := decode(self.journal.body(seq)), kind):
            raise NotFound(f"The run has no such {kind.__name__.lower()}.")
        return message

    def alerts(self) -> list[Alert]:
        return [alert for alert in map(decode, self.journal.alerts()) if isinstance(alert, Alert)]

    def fields_of(self, scope: str) -> list[str]:
        """A well's or a group's fields; any other scope is its own."""
        return self.watch.members.get(scope, [scope])


@contextmanager
def open_run(folder: Path) -> Iterator[OpenRun]:
    with closing(Journal(folder)) as journal, closing(Pictures(folder)) as pictures:
        yield OpenRun(folder, journal, pictures)
