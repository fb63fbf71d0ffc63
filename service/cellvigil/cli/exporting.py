"""The commands that write what users take away: export and report."""

from collections.abc import Callable
from pathlib import Path

from cellvigil.cli.terminal import console
from cellvigil.errors import CellvigilError
from cellvigil.runtime.alerting import adopt_plate_map
from cellvigil.runtime.journal import FILE, run_folders
from cellvigil.settings import Settings


def export(folder: Path, settings: Settings, format: str, field: list[str] | None) -> None:  # noqa: A002
    from cellvigil.runtime.formats import export_as

    what = {"csv": "tables", "parquet": "tables", "mp4": "movies", "gif": "movies"}.get(format, "tracks")
    _for_each_run(folder, settings, lambda run: f"The {what} are in {export_as(run, format, field or ())}.")


def report(folder: Path, settings: Settings, treated_at: str | None) -> None:
    from cellvigil.runtime.reporting import report

    beside = "with summary.csv and figures/ beside it"
    _for_each_run(folder, settings, lambda run: f"The report is {report(run, treated_at)}, {beside}.")


def _for_each_run(folder: Path, settings: Settings, write: Callable[[Path], str]) -> None:
    """The folder's run, or all the runs in it. A plate map that is given becomes the run's own."""
    runs, failed = [folder] if (folder / FILE).exists() else run_folders(folder), []
    if settings.plate_map and len(runs) > 1:
        raise CellvigilError(f"{folder} holds {len(runs)} runs. Give the folder of the one that the map describes.")
    if settings.plate_map and runs:
        adopt_plate_map(settings.plate_map, runs[0])
    for run in runs or [folder]:
        try:
            console.print(write(run))
        except CellvigilError as error:
            if len(runs) < 2:
                raise
            console.print(f"{run.name}: {error}", style="yellow")
            failed.append(run.name)
    if failed:
        raise CellvigilError(f"Of {len(runs)} runs, these are left out: {', '.join(failed)}.")
