"""The commands that write what users take away: export and report."""

from pathlib import Path

from cellvigil.cli.terminal import console
from cellvigil.errors import CellvigilError
from cellvigil.runtime.alerting import adopt_plate_map
from cellvigil.runtime.journal import FILE, run_folders
from cellvigil.settings import Settings


def export(folder: Path, settings: Settings, format: str, field: list[str] | None) -> None:  # noqa: A002
    from cellvigil.runtime.formats import export_as

    what = {"csv": "tables", "parquet": "tables", "mp4": "movies", "gif": "movies"}.get(format, "tracks")
    for run in _runs(folder, settings):
        console.print(f"The {what} are in {export_as(run, format, field or ())}.")


def report(folder: Path, settings: Settings, treated_at: str | None) -> None:
    from cellvigil.runtime import reporting

    for run in _runs(folder, settings):
        console.print(f"The report is {reporting.report(run, treated_at)}, with summary.csv and figures/ beside it.")


def _runs(folder: Path, settings: Settings) -> list[Path]:
    """The folder's run, or all the runs in it. A plate map that is given becomes the run's own."""
    runs = [folder] if (folder / FILE).exists() else run_folders(folder)
    if settings.plate_map and len(runs) > 1:
        raise CellvigilError(f"{folder} holds {len(runs)} runs. Give the folder of the one that the map describes.")
    if settings.plate_map and runs:
        adopt_plate_map(settings.plate_map, runs[0])
    return runs or [folder]
