"""Teaches which track moved to which cell, from movies with true tracks."""

from collections.abc import Iterator, Sequence

import numpy as np

from cellvigil.analysis.detection.heads import CLEAR
from cellvigil.analysis.timing import Timing
from cellvigil.analysis.tracking.lineage import NO_TRACK, Lineage
from cellvigil.analysis.tracking.migration import describe_pairs
from cellvigil.analysis.tracking.packing import NOBODY
from cellvigil.arrays import Floats
from cellvigil.learning.examples import Viewing
from cellvigil.learning.movies import UNKNOWN
from cellvigil.learning.perceptrons import fit_perceptron
from cellvigil.model import Perceptron

_HIDDEN = (24, 12)
_CORPSE_WEIGHT = 4.0  # a corpse on the wrong track is a death missed or made up


def fit_migration(viewings: Sequence[Viewing]) -> Perceptron:
    features, labels, weights = map(np.concatenate, zip(*(part for v in viewings for part in _pairs(v)), strict=True))
    return fit_perceptron(features, labels[:, None], None, _HIDDEN, 0.1, weights)


def _pairs(viewing: Viewing) -> Iterator[tuple[Floats, Floats, Floats]]:
    """For each frame, the pairs that the tracker meets: their features, whether each is one cell, and its weight."""
    movie, lineage, true_of = viewing.movie, Lineage(), dict[int, int]()
    timing = Timing.of(movie.interval_s, 3600, 3600)
    for seen, true in zip(viewing.observations, viewing.true_tracks, strict=True):
        head, cell, features = describe_pairs(lineage.open.heads, seen.cells, movie.interval_s)
        was, now = np.array([true_of[track] for track in lineage.open.ids.tolist()], int)[head], true[cell]
        mother = np.array([movie.parents.get(track, NOBODY) for track in true.tolist()], int)[cell]
        # A track that has lost its cell to another is a false start, not a rival.
        is_stale = np.isin(was, was[lineage.open.missed[head] == 0]) & (lineage.open.missed[head] > 0)
        labels = ((was == now) | (was == mother) & ~np.isin(now, was)) & ~is_stale
        is_silent = (now == NO_TRACK) & ((was == NO_TRACK) | ~np.isin(was, true))
        is_corpse = np.maximum(lineage.open.deadness[head], seen.cells.deadness[cell]) > 0
        yield features, np.where(is_silent, UNKNOWN, labels), np.where(is_corpse, _CORPSE_WEIGHT, 1)
        starters = np.where(seen.cells.scores >= CLEAR, NOBODY, NO_TRACK)
        lineage.advance(seen, starters, np.empty((0, 3), int), np.empty(0), timing)
        true_of.update(zip(lineage.track_of.tolist(), true.tolist(), strict=True))
