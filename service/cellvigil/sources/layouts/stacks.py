"""Studio's image stacks, `<prefix>_MMStack_<label>.ome.tif`.

An open stack is filled with zeros for the whole plan, and an aborted one may end in blank planes, so only its index is
believed. A plane's index row is written first, then its pixels, then its JSON: it is whole once the JSON parses.
"""

import logging
import struct
from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import BinaryIO

from cellvigil.errors import CellvigilError
from cellvigil.sources.layouts import studio
from cellvigil.sources.layouts.base import Entry, Layout, Plan, Shot, read_at
from cellvigil.sources.layouts.listing import Listing

log = logging.getLogger(__name__)
_HEADER = struct.Struct("<8x2I16s4xI")  # magic, offset of the index, what closing fills in, length of the summary
_ROW = struct.Struct("<4iI")  # channel, z, time, position, offset of the plane's TIFF directory
_MAGIC, _ROWS_AT_ONCE = 54773648, 200
_WIDTH, _HEIGHT, _PIXELS, _SAMPLES, _BYTES, _JSON = 256, 257, 273, 277, 279, 51123
_DTYPES = {1: "u1", 2: "<u2", 4: "<f4"}


def prefix_of(name: str) -> str | None:
    """None unless this is the name of a stack."""
    prefix, found, _ = name.partition("MMStack")
    return prefix if found and name.lower().endswith((".tif", ".tiff")) else None


def is_stack(path: Path) -> bool:
    """Or is about to be one. A stack that another program has saved again keeps its name, and loses its index."""
    with path.open("rb") as file:
        header = file.read(12)
    return header[8:] == struct.pack("<I", _MAGIC) or (
        (len(header) < 12 or not any(header)) and prefix_of(path.name) is not None
    )


class Stacks(Layout):
    """`path` is a folder, or one of its stacks, which then stands for all those with its prefix."""

    description, marks_whole_planes = "Micro-Manager image stacks", True

    def __init__(self, path: Path) -> None:
        super().__init__(path)
        self._is_folder = path.is_dir()
        self._prefix = None if self._is_folder else prefix_of(path.name)
        self._listing = Listing(path if self._is_folder else path.parent)
        self._rows_read: dict[Path, int] = {}  # of the files that are open

    def scan(self, now: float) -> Iterator[Entry]:
        self._rows_read |= dict.fromkeys(filter(self._belongs, self._listing.new_files(now)), 0)
        for path in list(self._rows_read):
            with path.open("rb", buffering=0) as file, suppress(struct.error):  # its header is yet to come
                yield from self._tail(path, file)
        self.is_closed = not self._rows_read

    def _belongs(self, path: Path) -> bool:
        if (prefix := prefix_of(path.name)) is None:
            return path == self.path
        if not is_stack(path):
            log.warning("%s is left out: another program has saved it, without Micro-Manager's index.", path)
            return False
        if self._is_folder and self._prefix is None:
            self._prefix = prefix
        if self._is_folder and prefix != self._prefix:
            cause = f"{self.path} holds the stacks of several acquisitions, {self._prefix} and {prefix}"
            raise CellvigilError(f"{cause}. Give one file of the acquisition that you mean.")
        return prefix == self._prefix

    def _tail(self, path: Path, file: BinaryIO) -> Iterator[Entry]:
        magic, index, closing, summary_length = _HEADER.unpack(file.read(_HEADER.size))
        if magic != _MAGIC or not index:
            return
        file.seek(index)
        _, slots = struct.unpack("<2I", file.read(8))
        if self.plan == Plan():
            with suppress(ValueError):  # the planes can be read without it
                self.plan = studio.plan_of(studio.read_metadata(file, _HEADER.size, summary_length))
        file.seek(index + 8 + _ROW.size * self._rows_read[path])
        for channel, z, time, position, directory in _rows(file, slots - self._rows_read[path]):
            self._rows_read[path] += 1
            name = self.plan.channel(channel)
            yield Entry(position, time, name, z, partial(_read, path, directory, name))
        if any(closing) and self._rows_read[path]:
            del self._rows_read[path]


def _rows(file: BinaryIO, most: int) -> Iterator[tuple[int, ...]]:
    for done in range(0, most, _ROWS_AT_ONCE):
        chunk = file.read(_ROW.size * min(most - done, _ROWS_AT_ONCE))
        for row in _ROW.iter_unpack(chunk[: len(chunk) - len(chunk) % _ROW.size]):
            if not row[-1]:
                return
            yield row
        if len(chunk) < _ROW.size * _ROWS_AT_ONCE:
            return


def _read(path: Path, directory: int, channel: str) -> Shot:
    with path.open("rb") as file:
        (count,) = struct.unpack("<H", read_at(file, directory, 2))
        entries = struct.iter_unpack("<H2xII", read_at(file, directory + 2, 12 * count))
        tags = {tag: (length, value) for tag, length, value in entries}
        if _JSON not in tags:
            raise ValueError("it was never written")
        metadata = studio.read_metadata(file, *reversed(tags[_JSON]))
        height, width, samples = tags[_HEIGHT][1], tags[_WIDTH][1], tags.get(_SAMPLES, (1, 1))[1] & 0xFFFF
        dtype = _DTYPES.get(tags[_BYTES][1] // max(height * width * samples, 1), "<u2")
        pixels = studio.read_pixels(file, tags[_PIXELS][1], (height, width, samples), dtype)
    return studio.shot_of(channel, pixels, metadata)
