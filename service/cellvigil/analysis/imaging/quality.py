"""Keeps frames that show nothing, or mislead, away from the tracks."""

import cv2
import numpy as np
from msgspec import Struct

from cellvigil.arrays import Floats, Image

_DARK, _BLURRED = 0.25, 0.6  # of the brightness and the sharpness of the field's last good frame
_NEW_NORMAL_FRAMES = 3  # a lamp that stays turned down, or a focus that stays, is a new setting


class Quality(Struct):
    """What a field's frames have been like. Each check returns why a frame cannot be analysed, or an empty string."""

    shape: tuple[int, ...] = ()
    brightness: float = 0.0
    sharpness: float = 0.0
    odd_frames: int = 0

    def check_pixels(self, image: Image, may_be_blank: bool = False) -> str:
        if self.shape and image.shape != self.shape:
            (height, width), (first_height, first_width) = image.shape, self.shape
            return f"damaged: {width} x {height} px, after frames of {first_width} x {first_height}"
        lowest, highest = image.min(), image.max()
        if not np.isfinite([lowest, highest]).all():
            return "damaged: some pixels are not numbers"
        if lowest == highest and not may_be_blank:
            return "blank: every pixel has the same value"
        self.shape = image.shape
        return ""

    def check_looks(self, image: Image, contrast: Floats) -> str:
        brightness, sharpness, reason = float(np.median(image[::8, ::8])), _sharpness(contrast), ""
        if brightness < _DARK * self.brightness:
            reason = f"dark: {brightness / self.brightness:.0%} of the usual brightness"
        elif sharpness < _BLURRED * self.sharpness:
            reason = f"blurred: {sharpness / self.sharpness:.0%} of the usual sharpness"
        if reason and self.odd_frames < _NEW_NORMAL_FRAMES:
            self.odd_frames += 1
            return reason
        self.brightness, self.sharpness, self.odd_frames = brightness, sharpness, 0
        return ""


def _sharpness(contrast: Floats) -> float:
    """Fine detail over coarse: a ratio, so that it does not follow the number of cells."""
    half = cv2.pyrDown(contrast)
    fine, coarse = (float(cv2.Laplacian(level, cv2.CV_32F).std()) for level in (half, cv2.pyrDown(cv2.pyrDown(half))))
    return fine / (coarse + 0.01)  # the constant is a noise level: an empty field is not sharp
