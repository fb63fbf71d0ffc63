"""The `fluorescence` profile's proposals: extremal regions, of which the best non-overlapping set is chosen by dynamic
programming on their tree (Kostelec et al. 2015, section 2.2; Arteta et al. 2012)."""

from collections.abc import Sequence

import cv2
import numpy as np

from cellvigil.analysis.detection.heads import FAINT
from cellvigil.analysis.detection.proposals import Proposals, radial_profiles
from cellvigil.analysis.imaging.fluorescence import DARK, PER_E_FOLD
from cellvigil.arrays import Bools, Floats, Image, Ints, kernel

BRIGHTNESS = 0  # column of the looks
_LEVEL, _FLOOR = 3.0, DARK + 6  # grey values: between thresholds, and below which nothing is a cell
_SMALLEST_PX, _LARGEST_PX, _GROWTH = 10, 2200, 1.12
_PROFILE = np.array([0.3, 0.7, 1.0, 1.3, 1.7, 2.5])  # radii
# The sums that a region keeps:
_AREA, _X, _Y, _XX, _YY, _XY, _GREY, _SQUARED, _FLUX, _SLOPE, _PERIMETER, _SUMS = range(12)


class ExtremalRegions(Proposals):
    def __init__(self, images: Sequence[Image]) -> None:
        grey = images[0].astype(np.float32)
        smooth, wide, wider = (cv2.GaussianBlur(grey, (0, 0), sigma) for sigma in (1.2, 2.5, 5))
        # A band-pass deepens the neck between cells that touch.
        sharp = (smooth + 1.5 * (smooth - wide) + 2 * (wide - wider)) * (smooth > _FLOOR)
        levels = np.clip((sharp - _FLOOR) / _LEVEL + 1, 0, 255).astype(np.uint8)
        smooth = (smooth - DARK) / np.float32(PER_E_FOLD)
        slope = cv2.magnitude(*(cv2.Sobel(smooth, cv2.CV_32F, *order, scale=1 / 8) for order in ((1, 0), (0, 1))))
        order = np.argsort(255 - levels.ravel(), kind="stable")[: np.count_nonzero(levels)]
        sums, self._parents, self._owners = _grow_tree(levels, order, smooth, cv2.Laplacian(smooth, cv2.CV_32F), slope)
        area, level = sums[:, _AREA], sums[:, _SUMS] * _LEVEL / PER_E_FOLD
        means = sums.T / area
        xx, yy, xy = means[_XX] - means[_X] ** 2, means[_YY] - means[_Y] ** 2, means[_XY] - means[_X] * means[_Y]
        middle, half = (xx + yy) / 2 + 0.1, np.hypot((xx - yy) / 2, xy)
        axes = np.column_stack(
            [2 * np.sqrt(middle + half), 2 * np.sqrt(middle - half), np.arctan2(2 * xy, xx - yy) / 2]
        )
        self.centres, self.radii = np.column_stack([means[_X], means[_Y]]), np.sqrt(area / np.pi)

        grey, perimeter = means[_GREY], sums[:, _PERIMETER]
        intensity = [grey, grey - level, np.sqrt(np.maximum(means[_SQUARED] - grey**2, 0)), means[_SLOPE] * self.radii]
        intensity += [grey - top for top in np.quantile(smooth[::2, ::2], [0.9, 0.99, 0.9995])]
        profiles = radial_profiles(smooth, self.centres, axes, _PROFILE) - grey[:, None, None]
        border = [sums[:, _FLUX] / perimeter, profiles.reshape(len(area), 3 * len(_PROFILE))]
        shape = [np.log(area), np.log(axes[:, 0] / axes[:, 1]), area / (np.pi * axes[:, 0] * axes[:, 1])]
        to_edge = np.minimum(self.centres, np.array(smooth.shape[::-1]) - 1 - self.centres).min(axis=1)
        shape += [np.log(perimeter / np.sqrt(area)), np.minimum(to_edge / self.radii, 2)]
        history = _histories(self._parents, area, level)
        # The frame's most stable regions tell how large and how bright its cells are.
        trust = np.maximum(-border[0], 0) ** 2 * area * (history[:, 2] < 0.1) * (shape[2] > 0.93) + 1e-9
        relative = [own - (np.average(own, weights=trust) if len(area) else 0) for own in (np.log(area), grey)]
        # In tissue that glows itself, a faint region means less than on a clean dish.
        clutter = np.mean((smooth[::2, ::2] > 0.35) & (smooth[::2, ::2] < 1.3) & (slope[::2, ::2] < 0.12))
        self.features = np.column_stack([*intensity, *border, *shape, *relative, np.full(len(area), clutter), history])

    def choose(self, scores: Floats) -> Ints:
        return np.flatnonzero(_best_antichain(self._parents, scores - FAINT))

    def matches(self, dots: Floats, reach: float) -> tuple[Ints, Bools]:
        """A region stands for a dot if it holds that one alone, near its middle."""
        x, y = np.rint(dots).astype(int).clip(0, np.array(self._owners.shape[::-1]) - 1).T
        counts, owners = np.zeros(len(self.radii), int), np.full(len(self.radii), -1)
        nodes, which = self._owners[y, x], np.arange(len(dots))
        while len(nodes := nodes[(inside := nodes >= 0)]):
            which = which[inside]
            np.add.at(counts, nodes, 1)
            owners[nodes], nodes = which, self._parents[nodes]
        nearest = Proposals.matches(self, dots, 1.2 * reach)[1] & (counts == 0)
        off_centre = np.linalg.norm(self.centres - np.vstack([dots, [0, 0]])[owners], axis=1) > 0.45 * self.radii + 1.5
        return np.where((counts == 1) & ~off_centre, owners, -1), nearest

    def regions(self, rows: Ints) -> Ints:
        numbers = np.zeros(len(self._parents) + 1, np.int32)  # the last is for pixels in no region
        numbers[rows] = np.arange(len(rows)) + 1
        regions: Ints = _hand_down(self._parents, numbers)[self._owners]
        return regions


@kernel
def _grow_tree(levels: Image, order: Ints, grey: Floats, flux: Floats, slope: Floats) -> tuple[Floats, Ints, Ints]:
    """Lowers a threshold, joining pixels by union-find, and notes each region whenever it has grown enough.

    Returns each noted region's sums and level; the next one around it, or −1; and each pixel's smallest one, or −1.
    """
    height, width = levels.shape
    place = np.full((height, width), -1)
    root, sums = np.arange(len(order)), np.zeros((len(order), _SUMS))
    # What a region has taken in since it was last noted is a linked list of pixels and of noted regions.
    first, last, following = np.arange(len(order)), np.arange(len(order)), np.full(2 * len(order), -1)
    noted_area, taken_by = np.zeros(len(order)), np.full(2 * len(order), -1)
    noted, start = [np.zeros(_SUMS + 1)], 0
    for at in range(len(order)):
        y, x = divmod(order[at], width)
        place[y, x], own = at, at
        u, v, light = 1.0 * x, 1.0 * y, np.float64(grey[y, x])
        sums[at] = 1.0, u, v, u * u, v * v, u * v, light, light**2, np.float64(flux[y, x]), np.float64(slope[y, x]), 4.0
        for i, j in ((y - 1, x), (y + 1, x), (y, x - 1), (y, x + 1)):
            if 0 <= i < height and 0 <= j < width and place[i, j] >= 0:
                other = _root_of(root, place[i, j])
                sums[own, _PERIMETER] -= 2
                if other != own:
                    own, other = (own, other) if sums[own, _AREA] >= sums[other, _AREA] else (other, own)
                    root[other], following[last[own]], last[own] = own, first[other], last[other]
                    for term in range(_SUMS):
                        sums[own, term] += sums[other, term]
        if at + 1 < len(order) and levels.flat[order[at + 1]] == levels[y, x]:
            continue
        for pixel in range(start, at + 1):
            own = _root_of(root, pixel)
            if max(_SMALLEST_PX, _GROWTH * noted_area[own]) <= sums[own, _AREA] <= _LARGEST_PX:
                member, number = first[own], len(noted) - 1
                while member >= 0:
                    taken_by[member], member = number, following[member]
                first[own] = last[own] = len(order) + number
                noted_area[own] = sums[own, _AREA]
                noted.append(np.append(sums[own], levels[y, x]))
        start = at + 1
    table, owners = np.empty((len(noted) - 1, _SUMS + 1)), np.full(height * width, -1)
    for number in range(len(table)):
        table[number] = noted[number + 1]
    owners[order] = taken_by[: len(order)]
    return table, taken_by[len(order) : len(order) + len(table)].copy(), owners.reshape(height, width)


@kernel
def _root_of(root: Ints, pixel: int) -> int:
    while root[pixel] != pixel:
        root[pixel] = root[root[pixel]]
        pixel = root[pixel]
    return pixel


@kernel
def _histories(parents: Ints, area: Floats, level: Floats) -> Floats:
    """For each region: its depth below its peak; the depth and the share of the second peak in it; and its stability.

    Regions come before those around them.
    """
    count = len(parents)
    histories, peak, largest = np.zeros((count, 7)), level.copy(), np.zeros(count)
    second_depth, second_area = np.zeros(count), np.zeros(count)
    for node in range(count):
        histories[node, :3] = peak[node] - level[node], second_depth[node], second_area[node] / area[node]
        histories[node, 3] = largest[node] / area[node]
        above = node
        for step in range(3):
            above = parents[above] if above >= 0 else -1
            histories[node, 4 + step] = min(np.log(area[above] / area[node]), 2) if above >= 0 else 0.5 * (step + 1)
        parent = parents[node]
        if parent >= 0:
            depth = min(peak[node], peak[parent]) - level[parent] if largest[parent] else 0.0
            second_depth[parent] = max(second_depth[parent], second_depth[node], depth)
            second_area[parent] = max(second_area[parent], second_area[node], min(largest[parent], area[node]))
            peak[parent], largest[parent] = max(peak[parent], peak[node]), max(largest[parent], area[node])
    return histories


@kernel
def _best_antichain(parents: Ints, gains: Floats) -> Bools:
    """The regions, none within another, with the largest sum of gains: each counts as itself or as its parts."""
    within, wins = np.zeros(len(gains) + 1), np.zeros(len(gains), np.bool_)
    for node in range(len(gains)):
        wins[node] = gains[node] > within[node]
        within[parents[node]] += max(gains[node], within[node])
    is_covered = np.zeros(len(gains) + 1, np.bool_)
    for node in range(len(gains) - 1, -1, -1):
        wins[node] &= not is_covered[parents[node]]
        is_covered[node] = wins[node] or is_covered[parents[node]]
    return wins


@kernel
def _hand_down(parents: Ints, numbers: Ints) -> Ints:
    for node in range(len(parents) - 1, -1, -1):
        numbers[node] = numbers[node] or numbers[parents[node]]
    return numbers
