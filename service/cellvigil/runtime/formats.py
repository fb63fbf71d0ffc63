"""Exports a run in the formats of other tools."""

from collections.abc import Sequence
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path

from cellvigil.errors import CellvigilError
from cellvigil.results.files import replacing
from cellvigil.runtime.export import export
from cellvigil.runtime.histories import histories
from cellvigil.runtime.reading import read_run

_NEEDS = {"parquet": "pyarrow", "geff": "geff"}
_MOVIES = ("mp4", "gif")


def export_as(folder: Path, kind: str, fields: Sequence[str] = ()) -> Path:
    """Returns the folder that holds what was written."""
    if kind in _NEEDS and not find_spec(_NEEDS[kind]):
        raise CellvigilError(f"--format {kind} needs {_NEEDS[kind]}. Install it: pip install 'cellvigil[export]'")
    if kind not in ("csv", "parquet"):
        _export_fields(folder, kind, fields)
        return folder / kind
    if fields:
        raise CellvigilError("The tables always hold every field. Leave out --field, or choose another --format.")
    export(folder)
    if kind == "parquet":
        import_module("cellvigil.results.parquet").write_parquet(folder)
    return folder


def _export_fields(folder: Path, kind: str, fields: Sequence[str]) -> None:
    is_movie, written = kind in _MOVIES, 0
    write = getattr(import_module(f"cellvigil.results.{'movie' if is_movie else kind}"), f"write_{kind}")
    with read_run(folder) as run:
        for history in histories(run, fields):
            if len(history.cells) or (is_movie and (history.camera.pictured or history.areas)):
                with replacing(folder / kind / (history.field + f".{kind}" * is_movie)) as scratch:
                    write(history, scratch)
                written += 1
    if not written:
        lacking = "cells or pictures" if is_movie else "cells"
        raise CellvigilError(f"There are no {lacking} to export in {folder}. For its tables, leave out --format.")
