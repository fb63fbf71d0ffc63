"""Tells whether two images, up to hours apart, show the same piece of a culture."""

from collections.abc import Sequence

import cv2
import numpy as np

from cellvigil.analysis.imaging.drift import correlate, detail
from cellvigil.analysis.imaging.flatfield import flatten, quantise, resample
from cellvigil.arrays import Floats, Image

_LEAST, _LEAD = 0.45, 0.2  # correlation, and how far it must be above that of other places


def shows_the_same_place(now: Image, before: Image, elsewhere: Sequence[Image], pixel_size_um: float) -> bool:
    """Cells change their shape long before they leave their place, so it is compared where there is texture.

    Mirror images tell what chance gives. Images from `elsewhere` on the plate tell what dust on the camera gives.
    """
    if now.shape != before.shape:
        return False
    new, old, *others = (
        _texture(image, pixel_size_um) for image in (now, before, *elsewhere) if image.shape == now.shape
    )
    own, *controls = (correlate(new, other).max() for other in (old, old[::-1], old[:, ::-1], *others))
    return bool(own >= max(_LEAST, max(controls) + _LEAD))


def _texture(image: Image, pixel_size_um: float) -> Floats:
    energy = cv2.pyrDown(np.abs(detail(quantise(flatten(resample(image, pixel_size_um))))))
    texture: Floats = cv2.GaussianBlur(energy, (0, 0), 1.5) - cv2.GaussianBlur(energy, (0, 0), 8)
    return texture
