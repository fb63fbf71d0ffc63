"""Removes the lamp, the vignetting and the magnification from an image."""

import cv2
import numpy as np

from cellvigil.arrays import Floats, Image

MODEL_PIXEL_UM = 1.6
NEUTRAL = 128  # the grey level of the background in a quantised image
_BLOCK = 8  # px; the background is estimated on blocks of this size
_MEDIAN_BLOCKS = 15  # about 190 µm: wider than a cell, narrower than the shading


def resample(image: Image, pixel_size_um: float) -> Floats:
    """The image at the model's scale."""
    scale = pixel_size_um / MODEL_PIXEL_UM
    height, width = (max(1, round(side * scale)) for side in image.shape)
    method = cv2.INTER_AREA if scale < 1 else cv2.INTER_CUBIC
    return cv2.resize(image.astype(np.float32), (width, height), interpolation=method)


def flatten(image: Floats) -> Floats:
    """Contrast against the smooth background: 0 on it, -1 for black, 1 for twice as bright."""
    height, width = image.shape
    blocks = cv2.resize(image, (-(-width // _BLOCK), -(-height // _BLOCK)), interpolation=cv2.INTER_AREA)
    # OpenCV's wide median takes 8 bits only. Half the range lies above the median, whatever the bit depth.
    level = float(np.median(blocks)) / NEUTRAL
    if level <= 0:
        return np.zeros_like(image)
    median = cv2.medianBlur(np.clip(blocks / level + 0.5, 1, 255).astype(np.uint8), _MEDIAN_BLOCKS)
    smooth = cv2.GaussianBlur(median.astype(np.float32), (0, 0), 3) * np.float32(level)
    contrast: Floats = image / cv2.resize(smooth, (width, height)) - np.float32(1)
    return contrast


def quantise(contrast: Floats) -> Image:
    """Eight bits, in fine steps near the background, where faint cells are, and coarse ones in the halos."""
    scaled = np.float32(10) * contrast
    # asinh, in place and through OpenCV: several times faster than np.arcsinh
    work = scaled * scaled
    work += 1
    cv2.sqrt(work, work)
    work += scaled
    cv2.log(work, work)
    return np.asarray(cv2.addWeighted(work, 36, work, 0, NEUTRAL, dtype=cv2.CV_8U))


def contrast_of(image: Image) -> Floats:
    """Undoes `quantise`."""
    return np.sinh((image.astype(np.float32) - NEUTRAL) / 36) / 10
