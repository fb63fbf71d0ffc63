"""What all layouts have in common, and the limits on what they read."""

import os
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from math import prod
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

from natsort import natsort_keygen, ns

from cellvigil.arrays import Image
from cellvigil.errors import CellvigilError
from cellvigil.frames import MOST_FIELDS, Affine

MOST_PIXELS = 170_000_000
LONGEST_METADATA_BYTES = 2**24
Place = int | str  # a position: its index, or a name where the files give no index
Moment = int | str  # a time point: its index, or a name that only tells the order
ALL_CHANNELS = ""
natural: Callable[[Any], Any] = natsort_keygen(alg=ns.IGNORECASE)


@dataclass(frozen=True)
class Shot:
    """Pixels, and what the file says of them."""

    channels: dict[str, Image]
    label: str = ""
    pixel_size_um: float | None = None
    interval_s: float | None = None
    time_s: float | None = None  # since the start of the acquisition
    acquired_at: float | None = None  # Unix time
    to_stage: Affine | None = None


class Entry(NamedTuple):
    """An image that is listed, and may not be written yet. `read` raises unless it is whole."""

    place: Place
    moment: Moment
    channel: str
    z: int
    read: Callable[[], Shot]


@dataclass(frozen=True)
class Plan:
    """What the acquisition set out to do, as far as its files say. Zero and empty stand for unknown."""

    channels: tuple[str, ...] = ()
    planes: int = 0  # of one frame
    times: int = 0
    positions: int = 0
    labels: tuple[str, ...] = ()
    interval_s: float | None = None
    pixel_size_um: float | None = None

    def channel(self, index: int) -> str:
        return self.channels[index] if 0 <= index < len(self.channels) else str(index)

    def label(self, place: Place) -> str:
        if isinstance(place, str):
            return place
        return self.labels[place] if place < len(self.labels) else ""


class Layout(ABC):
    """The files of one acquisition. They are only ever read, and those that may be growing are not held open."""

    description: str
    can_grow = True
    marks_whole_planes = False  # whether a plane's last bytes prove that its pixels were written

    def __init__(self, path: Path) -> None:
        self.path, self.plan = path, Plan()
        self.is_closed = False  # the writer has left its end mark

    @abstractmethod
    def scan(self, now: float) -> Iterable[Entry]:
        """The images that have not been listed before. `now` is a monotonic clock's seconds."""

    def close(self) -> None:  # noqa: B027 - most layouts hold nothing
        pass


def check_shape(shape: Sequence[int]) -> None:
    """Of a plane, before it is read. Up to four samples make a pixel."""
    if prod(sorted(shape)[-2:]) > MOST_PIXELS or prod(shape) > 4 * MOST_PIXELS:
        raise ValueError(f"{' x '.join(map(str, shape))} px is above the limit of {MOST_PIXELS // 10**6} megapixels")


def check_fields(count: int, path: Path) -> None:
    if count > MOST_FIELDS:
        raise CellvigilError(f"{path} has more positions than the limit of {MOST_FIELDS:,}. Analyse it in parts.")


def read_at(file: BinaryIO, offset: int, length: int) -> bytes:
    """A damaged file can claim any length, so none is believed beyond the file's end."""
    if offset + length > os.fstat(file.fileno()).st_size:
        raise ValueError("the file ends too soon")
    file.seek(offset)
    return file.read(length)
