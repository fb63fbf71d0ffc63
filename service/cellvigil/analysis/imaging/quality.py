"""Keeps frames that show nothing, or mislead, away from the tracks."""

import zlib

import cv2
import numpy as np
from msgspec import Struct

from cellvigil.arrays import Floats, Image

_DARK, _BLURRED = 0.25, 0.6  # of the brightness and the sharpness of the field's last good frame
_SATURATED = 0.2  # of the image, more than in the last good frame
_ONLY_NOISE = 3.5  # fine detail over coarse: about 4.3 for white noise, and under 3 for cells
# Correlations with the last good frame. Other fields of the same microscope reach about 0.1.
_TELLING, _UNRELATED, _UNLIKE = 0.3, 0.15, 0.35  # the last is a share of what is expected
_NEW_NORMAL_FRAMES = 3  # a lamp that stays turned down, a focus or a place that stays, is a new setting
_PEAK_KEPT = 0.999  # per frame


class Quality(Struct):
    """What a field's frames have been like. Each check returns why a frame cannot be analysed, or an empty string."""

    shape: tuple[int, ...] = ()
    brightness: float = 0.0
    sharpness: float = 0.0
    odd_frames: int = 0
    checksum: int | None = None
    saturation: float = 0.0
    peak_sharpness: float = 0.0
    likeness: float = 0.0  # the usual correlation between one frame and the next
    is_elsewhere: bool = False  # the last frame checked showed another place

    @property
    def focus(self) -> float:
        """The last good frame's sharpness, as a share of the best of late. It shows a slow drift too."""
        return round(min(self.sharpness / self.peak_sharpness, 1.0), 3) if self.peak_sharpness else 1.0

    def check_pixels(self, image: Image, may_be_blank: bool = False) -> str:
        if self.shape and image.shape != self.shape:
            (height, width), (first_height, first_width) = image.shape, self.shape
            return f"damaged: {width} x {height} px, after frames of {first_width} x {first_height}"
        lowest, highest = image.min(), image.max()
        if not np.isfinite([lowest, highest]).all():
            return "damaged: some pixels are not numbers"
        if lowest == highest and not may_be_blank:
            return "blank: every pixel has the same value"
        last, self.checksum, self.shape = self.checksum, zlib.crc32(np.ascontiguousarray(image).data), image.shape
        return "repeated: the same pixels as the frame before" if last == self.checksum and lowest != highest else ""

    def check_looks(self, image: Image, contrast: Floats, likeness: float, steps: int) -> str:
        """`likeness` is the correlation with the last good frame, `steps` frames ago."""
        brightness, (fine, coarse) = brightness_of(image), _detail(contrast)
        # A ratio, so that it does not follow the number of cells. The constant is a noise level.
        sharpness = fine / (coarse + 0.01)
        # The camera's ceiling is 4095 as often as 65535, so it is read off the image.
        saturation = int(np.count_nonzero(image == image.max())) / image.size
        expected, reason, is_hopeless = self.likeness**steps, "", False
        self.is_elsewhere = (self.is_elsewhere and likeness < _UNRELATED) or (
            expected > _TELLING and likeness < _UNLIKE * expected
        )
        if brightness < _DARK * self.brightness:
            reason = f"dark: {brightness / self.brightness:.0%} of the usual brightness"
            is_hopeless = fine >= _ONLY_NOISE * coarse
        elif saturation > (self.saturation + _SATURATED if self.brightness else 0.9):
            reason, is_hopeless = f"saturated: {saturation:.0%} of the pixels", saturation > 0.9
        elif sharpness < _BLURRED * self.sharpness:
            reason = f"blurred: {sharpness / self.sharpness:.0%} of the usual sharpness"
        self.is_elsewhere &= not reason  # such a frame is unlike the last wherever it was taken
        if self.is_elsewhere:
            reason = "wrong place: it does not show what the frame before did"
        if reason and (is_hopeless or self.odd_frames < _NEW_NORMAL_FRAMES):
            self.odd_frames += not is_hopeless
            return reason
        if steps == 1 and self.brightness:
            self.likeness = ((self.likeness or likeness) + likeness) / 2
        # A sharpness has to hold for two frames to be a peak.
        self.peak_sharpness = max(_PEAK_KEPT * self.peak_sharpness, min(sharpness, self.sharpness))
        self.brightness, self.sharpness, self.saturation, self.odd_frames = brightness, sharpness, saturation, 0
        return ""


def brightness_of(image: Image) -> float:
    return float(np.nan_to_num(np.median(image[::8, ::8])))


def _detail(contrast: Floats) -> tuple[float, float]:
    half = cv2.pyrDown(contrast)
    fine, coarse = (float(cv2.Laplacian(level, cv2.CV_32F).std()) for level in (half, cv2.pyrDown(cv2.pyrDown(half))))
    return fine, coarse
