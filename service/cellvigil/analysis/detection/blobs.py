"""The `classic` profile's proposals: peaks of the restored image, described by HOG."""

from collections.abc import Sequence

import cv2
import numpy as np

from cellvigil.analysis.detection.proposals import Proposals, radial_profiles, region_means
from cellvigil.analysis.detection.regions import find_peaks, grow_regions
from cellvigil.analysis.detection.textures import lbp_histograms
from cellvigil.analysis.events.patches import SIDE, cut_patch, hog
from cellvigil.analysis.imaging.flatfield import NEUTRAL
from cellvigil.analysis.imaging.phase import restore
from cellvigil.arrays import Floats, Image, Ints, kernel

BRIGHTNESS, BRIGHT_AREA, DARK_AREA = range(3)  # columns of the looks; the last two also of the signs
_SCALES_PX, _LEAST_PEAK = (1.4, 3.2), 0.012
_PRESENT = 0.12  # restored share, above which a pixel belongs to a cell
_PATCH_PX, _NEIGHBOURHOOD_PX = 27.0, 15
_RINGS = np.array([1.5, 3, 5, 7.5, 11, 16])


class Blobs(Proposals):
    def __init__(self, images: Sequence[Image]) -> None:
        self._now, self._before = ((image.astype(np.float32) - NEUTRAL) / 64 for image in images[:2])
        self._dark, self._bright = restore(self._now)
        columns, points, sizes = list[Floats](), [], []
        smooth = [[cv2.GaussianBlur(m, (0, 0), s) for s in (*_SCALES_PX, 7)] for m in (self._dark, self._bright)]
        for levels in smooth:
            for level, sigma in enumerate(_SCALES_PX):
                points.append(find_peaks(levels[level] - 0.7 * levels[level + 1], _LEAST_PEAK)[:, :2])
                sizes.append(np.full(len(points[-1]), 3.2 + 2.8 * (sigma > _SCALES_PX[0])))
        self.centres, self.radii = np.vstack(points), np.concatenate(sizes)
        x, y = np.rint(self.centres).astype(int).T
        source = np.repeat(np.arange(len(points)), [len(found) for found in points])
        columns += [*(source == np.arange(len(points))[:, None]), *(m[y, x] for levels in smooth for m in levels)]

        # Patches are turned along the cell, by the structure tensor, so that a linear filter need not learn each angle.
        along_x, along_y = (cv2.Sobel(self._now, cv2.CV_32F, *order, scale=1 / 8) for order in ((1, 0), (0, 1)))
        xx, yy, xy = (cv2.GaussianBlur(p, (0, 0), 3)[y, x] for p in (along_x**2, along_y**2, along_x * along_y))
        angles = np.arctan2(2 * xy, xx - yy).astype(float) / 2 + np.pi / 2
        columns += [np.hypot(2 * xy, xx - yy) / (xx + yy + 1e-6), np.log(xx + yy + 1e-5)]
        circles = np.tile([1.0, 1, 0], (len(x), 1))
        profiles = radial_profiles(self._now, self.centres, circles, _RINGS).reshape(len(x), 3 * len(_RINGS))
        reach = _PATCH_PX / 4 * np.column_stack([np.cos(angles), np.sin(angles)])
        self._ends, self._images = (self.centres - reach, self.centres + reach), images
        self._contrast = float(np.log(self._now.std() + 0.01))
        self.features = np.column_stack(
            [*columns, profiles, _describe(images[0], *self._ends), np.full(len(x), self._contrast)]
        )

    def regions(self, rows: Ints) -> Ints:
        return grow_regions(self._dark + self._bright > _PRESENT, self.centres[rows])

    def looks(self, rows: Ints, regions: Ints) -> Floats:
        x, y = np.rint(self.centres[rows]).astype(int).T
        near: list[Floats] = [self._now, *((m > 2 * _PRESENT).astype(np.float32) for m in (self._bright, self._dark))]
        brightness, *areas = (
            cv2.blur(m, (side, side))[y, x] for m, side in zip(near, (5, *[_NEIGHBOURHOOD_PX] * 2), strict=True)
        )
        change, count = self._now - self._before, len(rows)
        roughness = np.abs(cv2.Laplacian(cv2.GaussianBlur(self._now, (0, 0), 0.8), cv2.CV_32F))
        changes = [region_means(values, regions, count) for values in (change, np.abs(change), roughness)]
        textures, earlier = (
            lbp_histograms(self._now, regions, count, 1),
            _describe(self._images[1], *(e[rows] for e in self._ends)),
        )
        size, elongation = np.log(self.measures(rows, regions))
        return np.column_stack([brightness, *areas, *changes, textures, size, elongation, self.features[rows], earlier])


@kernel
def _describe(image: Image, first: Floats, second: Floats) -> Floats:
    """The HOG and a coarse copy of each patch, both folded so that its two ends, and its two sides, count alike."""
    features, third = np.zeros((len(first), 30 + 18)), SIDE // 6
    for n in range(len(first)):
        patch = cut_patch(image, first[n], second[n])
        blocks = hog(patch).reshape(9, 6)
        features[n, :30] = (blocks[:5] + blocks[:3:-1]).ravel()
        for row in range(SIDE // 2):
            for column in range(SIDE // 2):
                left, right = (
                    patch[row, column] + patch[-1 - row, column],
                    patch[row, -1 - column] + patch[-1 - row, -1 - column],
                )
                if row >= third:
                    place = 30 + (row - third) // 2 * 3 + column // third
                    features[n, place] += (left + right) / 24
                    features[n, place + 9] += abs(left - right) / 12
    return features
