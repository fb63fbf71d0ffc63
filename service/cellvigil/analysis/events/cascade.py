"""Birth candidates by cascaded filtering (Huh 2013, section 3.2.2): each stage costs more and sees fewer.

1. Screening: a cell that is new or looks just born, with any mother and sister within reach.
2. A linear filter on geometry and on the network's traits.
3. A linear filter that adds the patch's brightness and HOG.
4. The best candidate of each mother.
"""

import math

import numpy as np
from msgspec import Struct

from cellvigil.analysis.detection.blobs import BRIGHTNESS
from cellvigil.analysis.detection.cells import pairs_within
from cellvigil.analysis.detection.heads import Trait
from cellvigil.analysis.events.patches import describe_patches
from cellvigil.analysis.observation import Observation, Sight
from cellvigil.analysis.tracking.packing import NOBODY
from cellvigil.arrays import Bools, Floats, Ints, kernel
from cellvigil.model import Filter, Weights
from cellvigil.profiles import PROFILES

_REACH_RADII, _FURTHEST_PX = 2.5, 36.0  # from a mother to her daughter
_LOOKS_JUST_BORN = -1.5  # logit
_BRIGHT = 0.3
_GEOMETRY = 11


class Births(Struct, frozen=True):
    """The birth candidates of one frame."""

    cells: Ints  # (n, 3): the mother's row in the observation before, then the daughters' rows
    scores: Floats  # log odds from the cascade

    def places(self, observation: Observation) -> Floats:
        places: Floats = observation.cells.centres[self.cells[:, 1:]].mean(axis=1)
        return places


def find_births(before: Observation, sight: Sight, weights: Weights) -> Births:
    basic_filter, patch_filter = weights.basic_filter, weights.patch_filter
    families = screen(before, sight.observation, weights)
    basic = basic_features(before, sight.observation, families)
    passed = score(basic_filter, basic) >= basic_filter.threshold
    families = families[passed]
    return select(families, np.hstack([basic[passed], patch_features(sight, families)]), patch_filter)


def score(stage: Filter, features: Floats) -> Floats:
    scores: Floats = features @ stage.weights + stage.bias
    return scores


def select(families: Ints, features: Floats, patch_filter: Filter) -> Births:
    scores = score(patch_filter, features)
    order = np.argsort(-scores, kind="stable")
    best = order[np.unique(families[order, 0], return_index=True)[1]]
    best = best[scores[best] >= patch_filter.threshold]
    return Births(families[best], scores[best])


def screen(before: Observation, now: Observation, weights: Weights | None = None) -> Ints:
    """(n, 3) mother, daughter, daughter. The second daughter is the one that made the family suspect."""
    mother, cell, distance = pairs_within(before.cells.centres, now.cells.centres, _FURTHEST_PX)
    reach = PROFILES[weights.profile if weights else "adherent"].daughter_reach_px
    near = distance < np.maximum(reach, _REACH_RADII * before.cells.radii[mother])
    if weights and weights.births.kind == "edcrf" and before.cells.looks is not None:  # bright patches only (3.1.1)
        near &= before.cells.looks[mother, BRIGHTNESS] > _BRIGHT
    suspect = (now.back == NOBODY) | (now.cells.traits[:, Trait.SPLITTING] > _LOOKS_JUST_BORN)
    return _families(mother[near], cell[near], now.back, suspect)


def basic_features(before: Observation, now: Observation, families: Ints) -> Floats:
    old, new = before.cells, now.cells
    mother, daughters = families[:, 0], families[:, 1:]
    traits = np.clip(new.traits[daughters], -6, 4)
    return np.column_stack(
        [
            _geometry(families, old.centres, old.areas, new.centres, new.areas, new.motion, now.back),
            np.clip(old.traits[mother], -6, 4),
            traits.min(axis=1),
            traits.max(axis=1),
            old.scores[mother],
            np.sort(new.scores[daughters], axis=1),
            np.log(old.elongations[mother]),
            np.log(new.elongations[daughters]).mean(axis=1),
        ]
    )


def patch_features(sight: Sight, families: Ints) -> Floats:
    points = sight.observation.cells.centres - sight.observation.view.origin
    return describe_patches(sight.images[0], sight.images[1], points[families[:, 1]], points[families[:, 2]])


@kernel
def _families(mother: Ints, cell: Ints, back: Ints, suspect: Bools) -> Ints:
    """Pairs of the cells near each mother; `mother` is sorted. One at least must be hers or nobody's."""
    found, start = [], 0
    for k in range(len(mother)):
        if mother[k] != mother[start]:
            start = k
        for other in range(start, k):
            first, second = cell[other], cell[k]
            if back[second] == mother[k] or (back[second] == NOBODY and back[first] != mother[k]):
                first, second = second, first
            if (back[first] == mother[k] and suspect[second]) or back[first] == NOBODY:
                found.append((mother[k], first, second))
    families = np.empty((len(found), 3), np.int64)
    for row, family in enumerate(found):
        families[row] = family
    return families


@kernel
def _geometry(
    families: Ints, old: Floats, old_areas: Floats, new: Floats, areas: Floats, motion: Floats, back: Ints
) -> Floats:
    """Daughters lie on either side of their mother, came from her, are alike, and share her area."""
    features = np.empty((len(families), _GEOMETRY))
    for n in range(len(families)):
        mother, a, b = families[n]
        radius = math.sqrt(old_areas[mother] / math.pi) + 1
        to_a, to_b = (new[a] - old[mother]) / radius, (new[b] - old[mother]) / radius
        from_a, from_b = _length(to_a + motion[a] / radius), _length(to_b + motion[b] / radius)
        taken = [back[cell] != NOBODY and back[cell] != mother for cell in (a, b)]
        features[n] = (
            _length(to_a + to_b) / 2,
            _length(to_a - to_b),
            (to_a * to_b).sum() / (_length(to_a) * _length(to_b) + 0.05),
            math.log(0.1 + min(from_a, from_b)),
            math.log(0.1 + max(from_a, from_b)),
            math.log(0.1 + _length(motion[a] - motion[b]) / radius),
            abs(math.log(np.float64(areas[a]) / areas[b])),
            math.log(np.float64(areas[a] + areas[b]) / old_areas[mother]),
            abs(math.log(np.float64(areas[a] + areas[b]) / old_areas[mother])),
            1.0 * (taken[0] or taken[1]),
            1.0 * (back[a] == mother),
        )
    return features


@kernel
def _length(vector: Floats) -> float:
    return math.sqrt(float(vector[0]) ** 2 + float(vector[1]) ** 2)
