"""Puts each field's results together with its pictures and its scale, for the exports and the report."""

from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, closing, nullcontext
from functools import partial
from typing import Any

from msgspec import Struct

from cellvigil.codec import unpack
from cellvigil.errors import CellvigilError
from cellvigil.messages import FrameReport, decode
from cellvigil.profiles import model_pixel_um
from cellvigil.results.history import Camera, History
from cellvigil.results.overlay import acquired_size
from cellvigil.runtime.models import given_method
from cellvigil.runtime.pictures import FILE, Pictures
from cellvigil.runtime.reading import Reading


class _Quality(Struct):
    shape: tuple[int, ...] = ()


class _State(Struct):
    """As much of a saved state as tells the size of its frames."""

    quality: _Quality | None = None


def histories(run: Reading, names: Sequence[str] = ()) -> Iterator[History]:
    """Of the fields with these ids or labels, or of all. One at a time, since each may hold a million cells."""
    fields = _named(run, names) if names else run.fields
    with kept_pictures(run) as pictures:
        for field in fields:
            yield History.of(run.results(field), _camera(run, field, pictures))


def kept_pictures(run: Reading) -> AbstractContextManager[Pictures | None]:
    return closing(Pictures(run.folder)) if (run.folder / FILE).exists() else nullcontext()


def saved_settings(run: Reading) -> dict[str, Any]:
    """Those that the analysis depends on. No address is among them."""
    return unpack(saved, dict) if (saved := run.journal.record("settings")) else {}


def _named(run: Reading, names: Sequence[str]) -> list[str]:
    firsts = (decode(next(run.journal.bodies(f"frame/{field}/"))) for field in run.fields)
    labels = {report.field: report.label for report in firsts if isinstance(report, FrameReport)}
    chosen = set()
    for name in names:
        found = [name] if name in labels else [f for f, label in labels.items() if label.casefold() == name.casefold()]
        if not found:
            known = ", ".join(f"{field} ({label})" for field, label in list(labels.items())[:4])
            raise CellvigilError(f"The run has no field {name!r}. Give --field an id or a label, as in: {known}.")
        chosen.update(found)
    return [field for field in run.fields if field in chosen]


def _camera(run: Reading, field: str, pictures: Pictures | None) -> Camera:
    settings, sample = saved_settings(run), pictures.sample(field) if pictures else None
    pixel_um = settings.get("pixel_size")
    if pictures is None or sample is None:
        quality = unpack(saved, _State).quality if (saved := run.journal.state(field)) else None
        return Camera(quality.shape if quality else (), pixel_um)
    if not pixel_um and not settings.get("cell_diameter"):
        # The metadata's pixel size is not journalled, but the picture was resampled by it.
        pixel_um = model_pixel_um(given_method(run.journal).model.weights.profile) * 2 / sum(sample.zoom)
    return Camera(acquired_size(sample)[::-1], pixel_um, pictures.frames(field), partial(pictures.get, field))
