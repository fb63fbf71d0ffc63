"""Teaches which proposals are cells, for the profiles without a network."""

from collections.abc import Sequence

import numpy as np
from scipy.spatial import KDTree

from cellvigil.analysis.detection.proposals import Proposals
from cellvigil.analysis.parts import PROPOSERS
from cellvigil.arrays import Floats
from cellvigil.learning.movies import UNKNOWN
from cellvigil.learning.perceptrons import fit_perceptron
from cellvigil.learning.stills import Still, fold_of, match_radius
from cellvigil.model import Model, Perceptron

_HIDDEN, _MOST_FOR_A_DOT = (32,), 3
_EDGE_PX = 4
_VARIANCES = {"classic": 0.004, "suspension": 0.03, "fluorescence": 0.2}  # about a known model; less for more features


class ProposalLearner:
    def __init__(self, model: Model, stills: Sequence[Still]) -> None:
        self._known, radius, parts = model.weights.knows("cells"), match_radius(stills), []
        for still in stills:
            proposals = PROPOSERS[model.weights.profile](still.images)
            targets, weights = _targets(proposals, still, radius, self._known)
            parts.append((proposals.features.astype(np.float32), targets, weights, fold_of(proposals.centres)))
        self._features, self._targets, self._weights, self._folds = map(np.concatenate, zip(*parts, strict=True))

    def fit(self, model: Model, kept_back: int | None) -> Model:
        weights, variance = (
            self._weights * (self._folds != kept_back),
            _VARIANCES[model.weights.profile] if self._known else 0.05,
        )
        scorer = fit_perceptron(self._features, self._targets[:, None], self._known, _HIDDEN, variance, weights)
        return model.with_learned("cells", scorer)


def _targets(proposals: Proposals, still: Still, radius: float, known: Perceptron | None) -> tuple[Floats, Floats]:
    """Several proposals may fit one dot. Those that are liked best already, or have the true size, are taught."""
    dots = still.dots[still.answers]
    owners, is_unclear = proposals.matches(dots, radius)
    liking = known(proposals.features)[:, 0] if known else proposals.radii
    targets, rows = np.where(is_unclear | (owners >= 0), UNKNOWN, 0), np.flatnonzero(owners >= 0)
    if still.radii is not None:
        liking[rows] = -np.abs(np.log(proposals.radii[rows] / still.radii[still.answers][owners[rows]]))
        targets[rows[liking[rows] < -0.4]] = 0
    rows = rows[np.lexsort((-liking[rows], owners[rows]))]
    best = np.searchsorted(owners[rows], owners[rows])
    is_liked = (np.arange(len(rows)) - best < _MOST_FOR_A_DOT) & (liking[rows] > liking[rows[best]] - 2)
    is_alone = (best == np.arange(len(rows))) & (liking[rows] > -0.8)
    targets[rows[is_liked & ((targets[rows] != 0) | is_alone)]] = 1
    size = np.array(still.images[0].shape[::-1])
    at_edge = ((proposals.centres < _EDGE_PX) | (proposals.centres > size - 1 - _EDGE_PX)).any(axis=1)
    weights = np.where(at_edge & (targets == 0), 0.3, 1.0)
    if not still.is_complete and len(targets):  # away from the clicks, the model is taken to be right
        is_far = KDTree(still.dots).query(proposals.centres)[0] > radius
        targets, weights = np.where(is_far, liking > 0, targets), np.where(is_far, 0.1, 3)
    return targets, weights
