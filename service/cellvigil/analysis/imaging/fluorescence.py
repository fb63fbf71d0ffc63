"""Makes fluorescence images comparable: no camera offset, no haze, and light counted in units of the noise."""

import cv2
import numpy as np

from cellvigil.arrays import Floats, Image

DARK, PER_E_FOLD = 32, 30  # the grey level of the background, and how many more each factor of e is given
_BLOCK, _WIDEST_BLOCKS = 8, 11  # haze is what is wider than any cluster of cells
_WIDEST_RANGE = 600.0  # of the brightest light over the noise; in a cleaner image, ripples would pass for cells


def levelled(image: Floats) -> Image:
    """Eight bits that hold a 16-bit image's range: linear within the noise, and logarithmic above it.

    A change of gain or exposure changes next to nothing in it.
    """
    height, width = image.shape
    blocks = cv2.resize(image, (-(-width // _BLOCK), -(-height // _BLOCK)), interpolation=cv2.INTER_AREA)
    floor = cv2.morphologyEx(blocks, cv2.MORPH_OPEN, np.ones((_WIDEST_BLOCKS, _WIDEST_BLOCKS), np.uint8))
    light: Floats = image - cv2.resize(cv2.GaussianBlur(floor, (0, 0), 3), (width, height))
    smooth = cv2.GaussianBlur(light, (0, 0), 2)[::2, ::2]
    is_dark = smooth <= np.quantile(smooth, 0.4)
    light -= np.float32(np.quantile(smooth, 0.25))
    noise = float((light[::2, ::2] - smooth)[is_dark].std())
    noise = max(noise, float(np.quantile(light[::2, ::2], 0.999)) / _WIDEST_RANGE, 1e-12)
    grey: Image = np.clip(DARK + 0.5 + PER_E_FOLD * np.arcsinh(light / np.float32(2 * noise)), 0, 255).astype(np.uint8)
    return grey
