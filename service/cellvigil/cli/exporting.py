"""The commands that write what users take away: export and report."""

from pathlib import Path

from cellvigil.cli.terminal import console
from cellvigil.errors import CellvigilError
from cellvigil.runtime import export as exporting
from cellvigil.runtime.alerting import adopt_plate_map
from cellvigil.runtime.journal import FILE, run_folders
from cellvigil.settings import Settings


def export(folder: Path, settings: Settings, **_: object) -> None:
    runs = [folder] if (folder / FILE).exists() else run_folders(folder)
    if settings.plate_map and len(runs) > 1:
        raise CellvigilError(f"{folder} holds {len(runs)} runs. Give the folder of the one that the map describes.")
    if settings.plate_map and runs:
        adopt_plate_map(settings.plate_map, runs[0])
    for run in runs or [folder]:
        exporting.export(run)
        console.print(f"The tables are in {run}.")
