"""Rotation-invariant uniform local binary patterns (Ojala et al. 2002), counted by region."""

import numpy as np

from cellvigil.arrays import Floats, Ints, kernel

PATTERNS = 10  # 0 to 8 brighter neighbours in one arc, or any other


@kernel
def lbp_histograms(image: Floats, regions: Ints, count: int, step: int) -> Floats:
    """(count, PATTERNS) shares, for regions 1 to `count`. The eight neighbours are `step` px away."""
    height, width = image.shape
    histograms = np.zeros((count, PATTERNS))
    down, right = (0, 1, 1, 1, 0, -1, -1, -1), (1, 1, 0, -1, -1, -1, 0, 1)
    for y in range(step, height - step):
        for x in range(step, width - step):
            if regions[y, x]:
                brighter, changes, last = 0, 0, image[y - step, x + step] > image[y, x]
                for k in range(8):
                    is_brighter = image[y + step * down[k], x + step * right[k]] > image[y, x]
                    brighter, changes, last = brighter + is_brighter, changes + (is_brighter != last), is_brighter
                histograms[regions[y, x] - 1, brighter if changes <= 2 else PATTERNS - 1] += 1
    for row in range(count):
        histograms[row] /= max(histograms[row].sum(), 1)
    return histograms
