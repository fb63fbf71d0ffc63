"""Writes a run's tables."""

from pathlib import Path

from cellvigil.results.tables import write_tables
from cellvigil.runtime.models import given_method
from cellvigil.runtime.reading import read_run

_WRITTEN = ".finished"


def export(folder: Path) -> None:
    with read_run(folder) as run:
        write_tables(folder, map(run.results, run.fields), run.notes(), given_method(run.journal).model.weights.profile)
    if run.summary.state == "finished":
        (folder / _WRITTEN).touch()


def is_wound_up(folder: Path) -> bool:
    """Whether the run is finished, and its tables were written after that."""
    return (folder / _WRITTEN).exists()
