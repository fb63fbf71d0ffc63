"""How a possible birth looks: features of a patch that is turned so that the daughters lie left and right."""

import math

import numpy as np

from cellvigil.analysis.imaging.flatfield import NEUTRAL
from cellvigil.arrays import Floats, Image, kernel

SIDE = 18  # samples
_BLOCKS, _BINS = 3, 6
FEATURES = 4 + _BLOCKS**2 * _BINS


@kernel
def describe_patches(image: Image, before: Image, first: Floats, second: Floats) -> Floats:
    """(n, FEATURES) for daughters at `first` and `second`: the four basic features of Huh 2013, 3.2.2, then HOG."""
    features = np.zeros((len(first), FEATURES))
    for n in range(len(first)):
        patch, old = cut_patch(image, first[n], second[n]), cut_patch(before, first[n], second[n])
        body = slice(SIDE // 4, SIDE - SIDE // 4), slice(SIDE // 6, SIDE - SIDE // 6)
        features[n, 0] = patch[body].mean()  # brightness
        features[n, 1] = np.abs(patch[body] - old[body]).mean()  # its change
        features[n, 2] = patch[
            SIDE // 3 : SIDE - SIDE // 3, SIDE // 2 - 1 : SIDE // 2 + 1
        ].mean()  # where the cells touch
        features[n, 3] = np.abs(patch[body] - patch[::-1][body]).mean()  # asymmetry about the long axis
        features[n, 4:] = hog(patch)
    return features


@kernel
def cut_patch(image: Image, first: Floats, second: Floats) -> Floats:
    """A patch twice as wide as the points are apart, sampled bilinearly; 0 is the background."""
    height, width = image.shape
    along_x, along_y = 2 * (second[0] - first[0]) / SIDE, 2 * (second[1] - first[1]) / SIDE
    patch = np.zeros((SIDE, SIDE))
    for row in range(SIDE):
        for column in range(SIDE):
            u, v = column - (SIDE - 1) / 2, row - (SIDE - 1) / 2
            x = (first[0] + second[0]) / 2 + u * along_x - v * along_y
            y = (first[1] + second[1]) / 2 + u * along_y + v * along_x
            if 0 <= x < width - 1 and 0 <= y < height - 1:
                i, j, down, right = int(y), int(x), y % 1, x % 1
                upper = (1 - right) * image[i, j] + right * image[i, j + 1]
                lower = (1 - right) * image[i + 1, j] + right * image[i + 1, j + 1]
                patch[row, column] = ((1 - down) * upper + down * lower - NEUTRAL) / 64
    return patch


@kernel
def hog(patch: Floats) -> Floats:
    """Histograms of gradient directions. They are unsigned, so that dark and bright cells look alike."""
    histograms = np.zeros((_BLOCKS, _BLOCKS, _BINS))
    for y in range(1, SIDE - 1):
        for x in range(1, SIDE - 1):
            dx, dy = patch[y, x + 1] - patch[y, x - 1], patch[y + 1, x] - patch[y - 1, x]
            position, strength = math.atan2(dy, dx) % math.pi / math.pi * _BINS, math.hypot(dx, dy)
            histogram = histograms[y * _BLOCKS // SIDE, x * _BLOCKS // SIDE]
            histogram[int(position) % _BINS] += strength * (1 - position % 1)
            histogram[(int(position) + 1) % _BINS] += strength * (position % 1)
    flat = histograms.ravel()
    descriptor: Floats = np.sqrt(flat / (flat.sum() + 1e-6))
    return descriptor
