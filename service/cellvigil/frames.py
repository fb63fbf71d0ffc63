"""What sources deliver, and what analysis is given."""

import secrets
import time
from collections.abc import Mapping, Sequence
from typing import Annotated, Any, Literal, TypeVar

import numpy as np
from msgspec import Meta, Struct

from cellvigil.arrays import Floats, Image, Ints

T = TypeVar("T")
SafeName = Annotated[str, Meta(pattern=r"\A[A-Za-z0-9][A-Za-z0-9_-]{0,63}\Z")]  # fit for a topic and for a path
Affine = tuple[float, float, float, float, float, float]  # x' = a x + b y + c, y' = d x + e y + f
_Seconds = Annotated[float, Meta(ge=-1e15, le=1e15)]  # so neither infinite nor NaN, which JSON lacks
Missing = tuple[Literal["rejected", "skipped"], str]  # why a frame has no pixels
MOST_FIELDS = 10_000  # of a run


class Stamp(Struct, frozen=True):
    """Which frame this is."""

    field: SafeName
    label: str
    frame: Annotated[int, Meta(ge=0, lt=2**31)]
    time_s: _Seconds | None = None  # since the start of the run; None if only the interval can tell
    acquired_at: _Seconds | None = None  # Unix time
    index: dict[str, int] = {}  # useq's axes t, p and g
    to_stage: Affine | None = None  # from pixels to the stage's µm

    def header(self) -> dict[str, Any]:
        """The fields of a message about this frame."""
        return {name: getattr(self, name) for name in ("field", "label", "frame", "time_s", "acquired_at", "index")}


class Frame(Struct, frozen=True):
    """All the channels of one field at one time, with what the source knows of its calibration."""

    stamp: Stamp
    channels: dict[str, Image]  # grey, (height, width)
    channel_names: tuple[str, ...]  # of the whole run: a channel may be left out at some times
    pixel_size_um: float | None = None
    interval_s: float | None = None
    missing: Missing | None = None

    @property
    def nbytes(self) -> int:
        return sum(image.nbytes for image in self.channels.values())


class Exposure(Struct, frozen=True):
    """The image to analyse, with its calibration settled."""

    stamp: Stamp
    image: Image | None  # None where the stain is the only channel
    pixel_size_um: float
    interval_s: float
    stain: Image | None = None  # None without --death-stain, and at times when it was not imaged
    background: Image | None = None  # likewise, for --background-channel

    @property
    def planes(self) -> list[Image]:
        return [plane for plane in (self.image, self.stain, self.background) if plane is not None]


class Picture(Struct, frozen=True):
    """A frame as it was analysed, kept to be looked at and learned from."""

    jpeg: bytes  # flattened, at the model's scale
    zoom: tuple[float, float]  # acquired pixels per pixel of the picture, in x and y
    centres: Floats  # (n, 2) x, y of each cell, in the picture
    rays: Ints  # (n, directions) half pixels from each centre to its cell's edge, at equal angles


def field_id(position: int, tile: int | None = None) -> str:
    """A name that is safe in topics and paths. Labels cannot serve: they may be any text, and may repeat."""
    return f"p{position}" if tile is None else f"p{position}g{tile}"


def new_run_id() -> str:
    return f"{time.strftime('%Y%m%d-%H%M%S')}-{secrets.token_hex(2)}"


def stage_affine(camera: Sequence[Any], x: float | None, y: float | None, shape: Sequence[int]) -> Affine | None:
    """Micro-Manager's `camera` affine turns pixels from the image's centre into µm from the stage's position."""
    a, b, _, d, e, _ = map(float, camera)
    if x is None or y is None or not any((a, b, d, e)):
        return None
    middle_y, middle_x = ((side - 1) / 2 for side in shape[:2])
    return a, b, x - a * middle_x - b * middle_y, d, e, y - d * middle_x - e * middle_y


def to_grey(plane: Image) -> Image:
    """The mean of red, green and blue for a colour image, so that grey saved as colour stays what it was."""
    if plane.ndim == 2:
        return plane
    grey: Image = plane[..., :3].mean(axis=2, dtype=np.float32) if plane.shape[2] >= 3 else plane[..., 0]
    return grey


def middle_plane(stack: Mapping[int, T]) -> T:
    """The rule for z-stacks. Users focus on the middle, and the sharpest plane would change from frame to frame."""
    return stack[sorted(stack)[len(stack) // 2]]
