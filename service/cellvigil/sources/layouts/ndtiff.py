"""NDTiff, versions 2 and 3. An index entry is written after its image, and only the index's axes are right."""

import struct
from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from pathlib import Path, PureWindowsPath
from typing import BinaryIO

from cellvigil.sources.layouts import studio
from cellvigil.sources.layouts.base import Entry, Layout, Place, Shot

INDEX, FULL_RESOLUTION = "NDTiff.index", "Full resolution"
_LONGEST_NAME_BYTES = 2**16
_SUMMARY_MAGIC = struct.pack("<I", 2355492)
_NUMBERS = struct.Struct("<4I4x2I4x")  # offset of the pixels, width, height, their type; offset and length of the JSON
_GREY_8, _RGB_8 = 0, 2  # the other types come in 16 bits


class NdTiff(Layout):
    description, marks_whole_planes = "NDTiff", True

    def __init__(self, path: Path) -> None:
        super().__init__(path)
        self._folder = path / FULL_RESOLUTION if (path / FULL_RESOLUTION).is_dir() else path
        self._offset, self._was_padded = 0, False

    def scan(self, now: float) -> Iterator[Entry]:
        with (self._folder / INDEX).open("rb") as index:
            index.seek(self._offset)
            with suppress(struct.error, ValueError):  # the entry is not whole yet
                while True:
                    entry = self._next_entry(index)
                    self._offset = index.tell()
                    yield entry
            spare = index.seek(0, 2) - self._offset
        # Studio fills an open index with zeros, and cuts them off at the end. Other writers leave no such sign.
        self._was_padded |= spare > 1024
        is_studios = self._was_padded or bool(self.plan.times)
        self.is_closed = not spare and (is_studios or (self.path / "display_settings.txt").exists())

    def _next_entry(self, index: BinaryIO) -> Entry:
        axes, name = studio.parse(_text(index)), PureWindowsPath(_text(index)).name
        numbers = _NUMBERS.unpack(index.read(_NUMBERS.size))
        if not numbers[-1]:
            raise ValueError
        path = self._folder / name
        if not self._offset:
            self._read_plan(path)
        time, channel, z = (axes.pop(axis, 0) for axis in ("time", "channel", "z"))
        channel = self.plan.channel(channel) if isinstance(channel, int) else str(channel) or "0"
        moment = time if isinstance(time, int) else str(time)
        return Entry(
            _place(axes), moment, channel, z if isinstance(z, int) else 0, partial(_read, path, channel, *numbers)
        )

    def _read_plan(self, path: Path) -> None:
        with suppress(FileNotFoundError, ValueError, struct.error), path.open("rb") as file:
            header = file.read(28)
            start = header.index(_SUMMARY_MAGIC, 16) + 8  # version 3 has one more word before it
            self.plan = studio.plan_of(studio.read_metadata(file, start, *struct.unpack_from("<I", header, start - 4)))


def _text(index: BinaryIO) -> str:
    (length,) = struct.unpack("<I", index.read(4))
    if not 0 < length <= _LONGEST_NAME_BYTES:
        raise ValueError
    return index.read(length).decode(errors="replace")


def _place(axes: studio.Metadata) -> Place:
    """Any axis but time, channel and z tells fields apart."""
    position = axes.pop("position", None if axes else 0)
    if isinstance(position, int) and not axes:
        return position
    return ", ".join([str(position)] * (position is not None) + [f"{axis} {axes[axis]}" for axis in sorted(axes)])


def _read(path: Path, channel: str, offset: int, width: int, height: int, kind: int, *metadata_at: int) -> Shot:
    with path.open("rb") as file:
        metadata = studio.read_metadata(file, *metadata_at)
        shape = (height, width, 3 if kind == _RGB_8 else 1)
        pixels = studio.read_pixels(file, offset, shape, "u1" if kind in (_GREY_8, _RGB_8) else "<u2")
    return studio.shot_of(channel, pixels, metadata)
