"""The `suspension` profile's proposals: round cells, by ring filters (Huh 2013, section 3.3.1)."""

from collections.abc import Sequence
from functools import lru_cache

import cv2
import numpy as np
from scipy import fft
from scipy.spatial import KDTree

from cellvigil.analysis.detection.proposals import Proposals, radial_profiles, region_means
from cellvigil.analysis.detection.regions import find_peaks
from cellvigil.analysis.imaging.flatfield import NEUTRAL
from cellvigil.arrays import Bools, Floats, Image, Ints, kernel

_RADII_PX = 3.6 * 1.17 ** np.arange(10)
_RING_PX, _LEAST_RESPONSE = 1.0, 0.12
_GAIN = 6.0  # `find_peaks` centres on what lies within 1 of the top
_REACH_PX = int(_RADII_PX[-1] + 3 * _RING_PX)
_PROFILE = np.array([0.1, 0.35, 0.6, 0.8, 1.0, 1.2, 1.45, 1.8])  # radii


class Rings(Proposals):
    """A ring filter sums the slope towards the centre along a circle, where a cell meets its halo."""

    def __init__(self, images: Sequence[Image]) -> None:
        self._now, self._before = (
            cv2.GaussianBlur((i.astype(np.float32) - NEUTRAL) / 64, (0, 0), 0.7) for i in images[:2]
        )
        slopes = [cv2.Sobel(self._now, cv2.CV_32F, *order, scale=1 / 8) for order in ((1, 0), (0, 1))]
        strength = cv2.magnitude(*slopes)
        # Slopes count by their direction once they stand out, so that a faint cell is as round as a strong one.
        damping = 1 / (
            strength
            + np.float32(max(2 * np.median(strength[::4, ::4]), 0.3 * np.quantile(strength[::4, ::4], 0.99), 1e-3))
        )
        responses = _ring_responses(slopes[0] * damping, slopes[1] * damping)
        found = [
            (sign, find_peaks(_GAIN * np.max(sign * responses, axis=0), _GAIN * _LEAST_RESPONSE)) for sign in (1, -1)
        ]
        self.centres = np.vstack([peaks[:, :2] for _, peaks in found])
        signs = np.concatenate([np.full(len(peaks), sign) for sign, peaks in found])
        x, y = np.rint(self.centres).astype(int).T
        own, rows = responses[:, y, x].T * signs[:, None], np.arange(len(x))
        best = own[:, 1:-1].argmax(axis=1) + 1
        # The middle of the response over the radii is steadier than its top, since cells are not quite round.
        top, steps = own[rows, best], np.arange(len(_RADII_PX))
        shares = np.maximum(own - 0.4 * top[:, None], 0) * (np.abs(steps - best[:, None]) <= 2) + 1e-9
        summit, self._signs = shares @ steps / shares.sum(axis=1), signs
        self.radii, self._roundness = _RADII_PX[0] * (_RADII_PX[1] / _RADII_PX[0]) ** summit, top
        circles = np.column_stack([self.radii, self.radii, np.zeros(len(x))])
        self._profiles = radial_profiles(self._now, self.centres, circles, _PROFILE)
        self._rims = radial_profiles(strength * damping, self.centres, circles, _PROFILE[2:7])
        around = own[rows[:, None], np.clip(best[:, None] + np.arange(-3, 4), 0, len(_RADII_PX) - 1)]
        to_edge = np.minimum(self.centres, np.array(self._now.shape[::-1]) - 1 - self.centres).min(axis=1)
        # Each is weighed against the image's best, since what is a cell's edge differs between microscopes.
        is_strong = top >= np.quantile(top, 0.9) if len(x) else np.empty(0, bool)
        typical = [np.median(values[is_strong]) if len(x) else 0 for values in (top, np.log(self.radii), signs)]
        relative = top - typical[0], np.log(self.radii) - typical[1], signs * typical[2]
        self.features = np.column_stack(
            [
                *(signs, np.log(self.radii), np.minimum(to_edge / self.radii, 1.5), *relative, around),
                *(profiles.reshape(len(x), 3 * profiles.shape[1]) for profiles in (self._profiles, self._rims)),
            ]
        )

    def choose(self, scores: Floats) -> Ints:
        """All cells of a frame have rims of one sign. The other rings lie around their halos."""
        is_outward = self._signs > 0
        return super().choose(
            scores * (is_outward == (np.sum(scores[is_outward] ** 2) >= np.sum(scores[~is_outward] ** 2)))
        )

    def matches(self, dots: Floats, reach: float) -> tuple[Ints, Bools]:
        """A cell has a ring at its rim, and often a weaker one of the other sign around its halo."""
        distance, dot = KDTree(dots.reshape(-1, 2)).query(self.centres)
        is_rim = self._signs * np.sum((self._signs * self._roundness**2)[distance < 0.4 * reach]) > 0
        return np.where(is_rim & (distance < 0.5 * reach), dot, -1), np.zeros(len(dot), bool)

    def regions(self, rows: Ints) -> Ints:
        return _discs(self._now.shape, self.centres[rows], self.radii[rows])

    def measures(self, rows: Ints, regions: Ints) -> tuple[Floats, Floats]:
        return np.pi * self.radii[rows] ** 2, np.ones(len(rows))

    def looks(self, rows: Ints, regions: Ints) -> Floats:
        """Radius, roundness, motion and contact (4.2.2), and then texture. Most count against the frame's others."""
        count, rims, profiles = len(rows), self._rims[rows], self._profiles[rows]
        change, rough = np.abs(self._now - self._before), np.abs(cv2.Laplacian(self._now, cv2.CV_32F))
        motion, texture = (np.log(region_means(values, regions, count) + 0.01) for values in (change, rough))
        spread = np.log(profiles[:, :, 2] - profiles[:, :, 1] + 0.02)
        own = [np.log(self.radii[rows]), self._roundness[rows], motion, rims[:, 4, 2], texture, *rims[:, 2].T]
        own += [np.log(np.ptp(profiles[:, :, 0], axis=1) + 0.02), *spread[:, 1:5].T]
        looks = np.column_stack(own)
        looks -= np.median(looks, axis=0) if count else 0
        absolute = [self._roundness[rows], motion - texture, np.abs(looks[:, 4])]
        return np.column_stack([looks, *absolute, self.features[rows]])


def _ring_responses(along_x: Floats, along_y: Floats) -> Floats:
    """(radii, height, width): the mean outward part of the slopes on each circle."""
    height, width = along_x.shape
    shape = tuple(fft.next_fast_len(side + 2 * _REACH_PX, real=True) for side in along_x.shape)
    spectra, inside = [fft.rfft2(part, shape) for part in (along_x, along_y)], np.s_[_REACH_PX:, _REACH_PX:]
    responses = (fft.irfft2(spectra[0] * of_x + spectra[1] * of_y, shape) for of_x, of_y in _ring_spectra(shape))
    return np.array([response[inside][:height, :width] for response in responses])


@lru_cache(1)
def _ring_spectra(shape: tuple[int, ...]) -> list[list[Floats]]:
    y, x = np.mgrid[-_REACH_PX : _REACH_PX + 1, -_REACH_PX : _REACH_PX + 1].astype(np.float32)
    distance, spectra = np.hypot(x, y), []
    for radius in _RADII_PX.tolist():
        ring = np.exp(-0.5 * ((distance - radius) / _RING_PX) ** 2)
        ring /= -ring.sum() * np.maximum(distance, 1)  # negative, since a convolution mirrors its kernel
        spectra.append([fft.rfft2(ring * axis, shape) for axis in (x, y)])
    return spectra


@kernel
def _discs(shape: tuple[int, int], centres: Floats, radii: Floats) -> Ints:
    regions, nearest = np.zeros(shape, np.int32), np.ones(shape, np.float32)
    for row in range(len(centres)):
        x, y, radius = centres[row, 0], centres[row, 1], radii[row]
        for v in range(max(int(y - radius), 0), min(int(y + radius) + 2, shape[0])):
            for u in range(max(int(x - radius), 0), min(int(x + radius) + 2, shape[1])):
                share = ((u - x) ** 2 + (v - y) ** 2) / radius**2
                if share < nearest[v, u]:
                    regions[v, u], nearest[v, u] = row + 1, share
    return regions
