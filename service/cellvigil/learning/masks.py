"""Reads the masks of wounds and myotubes, or makes them from a stain."""

from collections.abc import Iterator
from pathlib import Path

import cv2
import numpy as np
from msgspec import structs
from skimage.filters import threshold_otsu

from cellvigil.analysis.parts import prepare_image
from cellvigil.arrays import Bools, Image
from cellvigil.errors import CellvigilError
from cellvigil.frames import Exposure
from cellvigil.learning.areas import Masked
from cellvigil.runtime.calibration import calibrate, choose_channel
from cellvigil.runtime.series import Series
from cellvigil.settings import Settings
from cellvigil.sources.recording import Recording, read_frames

_MOST_MASKS = 24


def masked_images(series: Series, settings: Settings, masks: Path | None, channel: str | None) -> Iterator[Masked]:
    """A stain's `channel` is cut at one threshold for all frames, since some may have nothing stained."""
    drawn = {(f.stamp.field, f.stamp.frame): f.channels for f in read_frames(masks, is_movie=False)} if masks else {}
    pairs, remedy = list[tuple[Exposure, Image]](), "Give one for each, in the same order and the same sub-folders."
    for number, (frame, _) in enumerate(series.frames(Recording())):
        if masks and (len(drawn) != series.size or (frame.stamp.field, frame.stamp.frame) not in drawn):
            raise CellvigilError(f"The {len(drawn)} masks do not match the {series.size} frames. {remedy}")
        stain = channel and choose_channel(frame.channel_names, channel, "--mask-channel")
        names = tuple(name for name in frame.channel_names if name != stain) or frame.channel_names
        work = calibrate(structs.replace(frame, channel_names=names), settings, is_still=True)
        planes = [frame.channels.get(stain)] if stain else [*drawn[frame.stamp.field, frame.stamp.frame].values(), None]
        if (
            number % -(-series.size // _MOST_MASKS) == 0
            and isinstance(work, Exposure)
            and (mask := planes[0]) is not None
        ):
            if mask.shape != work.planes[0].shape:
                raise CellvigilError(f"Mask {number} has the shape {mask.shape}, and its frame {work.planes[0].shape}.")
            pairs.append((work, cv2.GaussianBlur(mask.astype(np.float32), (0, 0), 2) if stain else mask))
    cut = threshold_otsu(np.concatenate([mask[::4, ::4].ravel() for _, mask in pairs])) if channel and pairs else 0  # type: ignore[no-untyped-call]
    for work, mask in pairs:
        image = prepare_image(settings.profile or "", work.planes[0], work.pixel_size_um)[0]
        marked = (mask > cut if channel else _not_black(mask)).astype(np.float32)
        yield Masked(image, cv2.resize(marked, image.shape[::-1], interpolation=cv2.INTER_AREA) > 0.5)


def _not_black(mask: Image) -> Bools:
    """A JPEG rings around its edges: faint values that no flat patch has."""
    patches = cv2.erode(mask.astype(np.float32), np.ones((3, 3))) == cv2.dilate(
        mask.astype(np.float32), np.ones((3, 3))
    )
    values, counts = np.unique(mask[patches & (mask > 0)], return_counts=True)
    drawn = values[counts >= 0.002 * counts.sum()]
    is_marked: Bools = mask > (drawn.min() / 2 if len(drawn) else 0)
    return is_marked
