"""Keeps frames that show nothing away from the tracks."""

import numpy as np
from msgspec import Struct

from cellvigil.arrays import Image

_DARK = 0.25  # of the field's usual brightness
_NEW_NORMAL_FRAMES = 3


class Quality(Struct):
    """What a field's frames have been like."""

    shape: tuple[int, ...] = ()
    brightness: float = 0.0
    dark_frames: int = 0

    def objection(self, image: Image) -> str:
        """Why the image cannot be analysed, or an empty string."""
        if self.shape and image.shape != self.shape:
            (height, width), (first_height, first_width) = image.shape, self.shape
            return f"damaged: {width} x {height} px, after frames of {first_width} x {first_height}"
        lowest, highest = image.min(), image.max()
        if not np.isfinite([lowest, highest]).all():
            return "damaged: some pixels are not numbers"
        if lowest == highest:
            return "blank: every pixel has the same value"
        brightness = float(np.median(image[::8, ::8]))
        # A lamp that stays turned down is a new setting, not a shutter that was late.
        if brightness < _DARK * self.brightness and self.dark_frames < _NEW_NORMAL_FRAMES:
            self.dark_frames += 1
            return f"dark: {brightness / self.brightness:.0%} of the usual brightness"
        self.shape, self.brightness, self.dark_frames = image.shape, brightness, 0
        return ""
