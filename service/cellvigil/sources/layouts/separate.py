"""Studio's separate image files, with a `metadata.txt` in each position's folder.

A file has its final name from the start, and its pixels come last.
"""

import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path

import tifffile

from cellvigil.sources.layouts import studio
from cellvigil.sources.layouts.base import LONGEST_METADATA_BYTES, Entry, Layout, Place, Plan, Shot, check_shape
from cellvigil.sources.layouts.listing import Listing

_VERSION_1 = re.compile(r"img_(?P<time>\d{9})_(?P<name>.*)_(?P<z>\d{3,})\.tiff?", re.IGNORECASE)
_VERSION_2 = re.compile(r"img((?:_(?:channel|position|time|z)\d{3,})+)\.tiff?", re.IGNORECASE)
_METADATA = "metadata.txt"


def is_plane(name: str) -> bool:
    return bool(_VERSION_1.fullmatch(name) or _VERSION_2.fullmatch(name))


class SeparateFiles(Layout):
    description = "Micro-Manager image files"

    def __init__(self, path: Path) -> None:
        super().__init__(path)
        self._listing = Listing(path, depth=1)
        self._folders: dict[int, Path] = {}  # by position
        self._open: list[Path] = []  # metadata files that lack their last brace
        self._has_metadata = False

    def scan(self, now: float) -> Iterator[Entry]:
        files = list(self._listing.new_files(now))
        self._open += [path for path in files if path.name == _METADATA]
        self._has_metadata |= bool(self._open)
        if self._open and self.plan == Plan():
            with suppress(ValueError), self._open[0].open("rb") as file:
                summary = file.read(LONGEST_METADATA_BYTES).partition(b'"Summary"')[2].lstrip(b": \r\n")
                self.plan = studio.plan_of(studio.parse(summary))
        while self._open and _is_closed(self._open[-1]):
            self._open.pop()
        self.is_closed = self._has_metadata and not self._open
        for path in files:
            if match := _VERSION_1.fullmatch(path.name):
                axes, channel = {axis: int(match[axis]) for axis in ("time", "z")}, match["name"] or "0"
            elif match := _VERSION_2.fullmatch(path.name):
                axes = {axis: int(number) for axis, number in re.findall(r"([a-z]+)(\d+)", match[1].lower())}
                channel = self.plan.channel(axes.get("channel", 0))
            else:
                continue
            place = self._place(path.parent, axes.get("position"))
            yield Entry(place, axes.get("time", 0), channel, axes.get("z", 0), partial(_read, path, channel))

    def _place(self, folder: Path, position: int | None) -> Place:
        """Labels may repeat, so the index counts; but two folders are never one position."""
        if position is None and folder.name in self.plan.labels:
            position = self.plan.labels.index(folder.name)
        return (
            position if position is not None and self._folders.setdefault(position, folder) == folder else folder.name
        )


def _is_closed(metadata: Path) -> bool:
    """Entries end in a brace at the start of a line, and the whole file in a second one."""
    with metadata.open("rb") as file:
        file.seek(max(file.seek(0, 2) - 16, 0))
        return bool(re.search(rb"\n}\s*\n}\s*\Z", file.read()))


def _read(path: Path, channel: str) -> Shot:
    with tifffile.TiffFile(path, is_imagej=True) as tiff:
        check_shape(tiff.pages.first.shape)
        imagej, pixels = tiff.imagej_metadata or {}, tiff.pages.first.asarray()
    metadata = {}
    with suppress(ValueError):  # it lies before the pixels, so it tells nothing about them
        metadata = studio.parse(imagej.get("Info", ""))
    shot = studio.shot_of(channel, pixels, metadata)
    return replace(shot, label=shot.label or path.parent.name)
