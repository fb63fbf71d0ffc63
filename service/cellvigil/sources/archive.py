"""Saves the planes of an acquisition, each in a file of its own, so that a crash can cost one image at most."""

import re
from collections import defaultdict
from pathlib import Path

import tifffile

from cellvigil.sources.assembly import Plane


class Archive:
    """`<channel>[_z<plane>]/<field>/t<time point>.tif`: each folder of the first level is a recording for `analyze`."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder

    def save(self, plane: Plane) -> None:
        index = defaultdict(int, plane.event.index)
        layer = f"c{index['c']}_{_channel(plane)}"
        layer += "".join(f"_{axis}{index[axis]}" for axis in ("cam", "z") if axis in plane.event.index)
        _write(self._folder / layer / plane.field / f"t{index['t']:06d}.tif", plane)

    def save_extra(self, plane: Plane, cause: str) -> None:
        """As `<channel>/<field>/<milliseconds since the start>ms.tif`."""
        name = f"{plane.meta['runner_time_ms']:010.0f}ms.tif"
        _write(self._folder / _channel(plane) / plane.field / name, plane, cause=cause)


def _channel(plane: Plane) -> str:
    return re.sub(r"[^\w-]", "_", plane.channel)[:40]


def _write(path: Path, plane: Plane, **more: str) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    about = {key: plane.meta.get(key) for key in ("pixel_size_um", "exposure_ms", "runner_time_ms", "position")}
    about |= {"label": plane.event.pos_name, "channel": plane.channel, "acquired_at": plane.acquired_at}
    tifffile.imwrite(path, plane.image, metadata=about | more)
