"""Finds cells without a network: a profile proposes many, a learned classifier scores them, and the best stay."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence

import numpy as np
from msgspec import structs
from scipy.spatial import KDTree
from scipy.special import expit

from cellvigil.analysis.detection.cells import Cells, pairs_within
from cellvigil.analysis.detection.heads import FAINT, Trait
from cellvigil.analysis.detection.regions import measure_regions
from cellvigil.arrays import Bools, Floats, Image, Ints, kernel
from cellvigil.model import Weights
from cellvigil.profiles import PROFILES

NEVER = -4.0  # the logit of a trait that nothing is known of


class Proposals(ABC):
    """The possible cells of one frame. It is made from the frame and the ones before it."""

    centres: Floats  # (n, 2)
    radii: Floats
    features: Floats  # (n, any)

    def choose(self, scores: Floats) -> Ints:
        """The rows that are cells. Of two that overlap much, the better stays."""
        rows = np.flatnonzero(scores >= FAINT)
        rows = rows[np.argsort(-scores[rows], kind="stable")]
        centres, radii = self.centres[rows], self.radii[rows]
        first, second, distance = pairs_within(centres, centres, 2 * radii.max(initial=0))
        clash = (first < second) & (distance < 0.58 * (radii[first] + radii[second]))
        return np.sort(rows[_survivors(first[clash], second[clash], len(rows))])

    def matches(self, dots: Floats, reach: float) -> tuple[Ints, Bools]:
        """For each proposal: the dot that it may stand for, or −1; and whether it is too close to call."""
        owners, is_unclear = np.full(len(self.centres), -1), np.zeros(len(self.centres), bool)
        if len(self.centres) and len(dots):
            distance, row = KDTree(self.centres).query(dots)
            owners[row[distance < reach]] = np.flatnonzero(distance < reach)
            is_unclear = KDTree(dots).query(self.centres)[0] < 0.4 * reach
        return owners, is_unclear

    @abstractmethod
    def regions(self, rows: Ints) -> Ints:
        """The map of these cells: their place in `rows` + 1, or 0."""

    def looks(self, rows: Ints, regions: Ints) -> Floats:
        return self.features[rows]

    def measures(self, rows: Ints, regions: Ints) -> tuple[Floats, Floats]:
        """Areas and elongations."""
        return measure_regions(regions, len(rows))


class ScoringFinder:
    def __init__(self, propose: Callable[[Sequence[Image]], Proposals], weights: Weights) -> None:
        self._propose, self._weights = propose, weights

    def find(self, images: Sequence[Image]) -> tuple[Cells, Ints]:
        proposals, scorer = self._propose(images), self._weights.knows("cells")
        assert scorer
        scores = expit(scorer(proposals.features)[:, 0])
        rows = proposals.choose(scores)
        regions = proposals.regions(rows)
        looks, motion = proposals.looks(rows, regions), np.zeros((len(rows), 2))
        traits = traits_of(looks, self._weights)
        columns = proposals.centres[rows], scores[rows], *proposals.measures(rows, regions), motion, traits, looks
        svm = self._weights.knows("dead")
        signs = np.column_stack([svm(looks), looks[:, 1:3]]).astype(np.float32) if svm else None
        return structs.replace(Cells(*(column.astype(np.float32) for column in columns)), signs=signs), regions


def traits_of(looks: Floats, weights: Weights) -> Floats:
    """A cell counts as rounded when it looks about to divide. Suspended ones always are."""
    traits = np.full((len(looks), len(Trait)), NEVER, np.float32)
    if learned := weights.knows("traits"):
        traits[:, Trait.MOTHER :] = learned(looks)
    traits[:, Trait.ROUNDED] = -NEVER if PROFILES[weights.profile].is_always_round else traits[:, Trait.MOTHER]
    return traits


@kernel
def _survivors(better: Ints, worse: Ints, count: int) -> Bools:
    """The clashes are in the order of `better`."""
    stays = np.ones(count, np.bool_)
    for clash in range(len(better)):
        if stays[better[clash]]:
            stays[worse[clash]] = False
    return stays


@kernel
def radial_profiles(image: Floats, centres: Floats, axes: Floats, rings: Floats) -> Floats:
    """(n, rings, 3) mean, lowest and highest value on ellipses. `axes` (n, 3) are both radii and the angle."""
    height, width = image.shape
    profiles, spokes = np.empty((len(centres), len(rings), 3)), np.arange(16) * np.pi / 8
    along, across = np.cos(spokes), np.sin(spokes)
    for n in range(len(centres)):
        cos, sin = np.cos(axes[n, 2]), np.sin(axes[n, 2])
        for ring in range(len(rings)):
            total, lowest, highest = 0.0, np.inf, -np.inf
            for spoke in range(16):
                u, v = rings[ring] * axes[n, 0] * along[spoke], rings[ring] * axes[n, 1] * across[spoke]
                x = min(max(centres[n, 0] + u * cos - v * sin, 0), width - 1)
                y = min(max(centres[n, 1] + u * sin + v * cos, 0), height - 1)
                value = image[round(y), round(x)]
                total, lowest, highest = total + value, min(lowest, value), max(highest, value)
            profiles[n, ring] = total / 16, lowest, highest
    return profiles


def region_means(values: Floats, regions: Ints, count: int) -> Floats:
    sizes, sums = (np.bincount(regions.ravel(), weights, count + 1)[1:] for weights in (None, values.ravel()))
    means: Floats = sums / np.maximum(sizes, 1)
    return means
