"""Teaches which cells of nearby frames are one and the same, from dots that follow them."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

import numpy as np

from cellvigil.analysis.parts import finder_of
from cellvigil.analysis.tracking.tracklets import LONGEST_STEP, pairs
from cellvigil.arrays import Floats, Ints
from cellvigil.errors import CellvigilError
from cellvigil.learning.examples import sights
from cellvigil.learning.perceptrons import fit_perceptron
from cellvigil.learning.scoring import Score, match
from cellvigil.learning.stills import Still, fold_of, match_radius
from cellvigil.model import Model


class LinkLearner:
    def __init__(self, model: Model, stills: Sequence[Still]) -> None:
        movies = defaultdict(list)
        for still in sorted(stills, key=lambda still: still.place):
            movies[still.place[0]].append(still)
        parts = [part for movie in movies.values() for part in _examples(model, movie, match_radius(stills))]
        if not any(is_same.any() for _, is_same, _, _ in parts):
            raise CellvigilError("--tracks needs dots with the same `track` in frames that follow each other.")
        self._features, self._is_same, self._folds, self._is_next = map(np.concatenate, zip(*parts, strict=True))
        self._known = model.weights.knows("links")

    def fit(self, model: Model, kept_back: int | None) -> Model:
        weights = 1.0 * (self._folds != kept_back)
        linker = fit_perceptron(self._features, 1.0 * self._is_same[:, None], self._known, (16,), 0.03, weights)
        return model.with_learned("links", linker)

    def score(self, model: Model, fold: int | None) -> Score:
        """Of the pairs in consecutive frames."""
        linker, chosen = model.weights.knows("links"), self._is_next & ((self._folds == fold) | (fold is None))
        assert linker
        said, true = linker(self._features[chosen])[:, 0] > 0, self._is_same[chosen]
        return Score.of(said, true)


def _examples(model: Model, stills: list[Still], radius: float) -> Iterator[tuple[Floats, Floats, Ints, Floats]]:
    """The features of pairs; whether each is one cell; its fold; and whether its frames are consecutive."""
    footage = [(still.place[1], still.images[0]) for still in stills]
    window, tracks = [sight.observation for sight in sights(finder_of(model), footage, 600)], []
    for seen, still in zip(window, stills, strict=True):
        found, true = (
            np.pad(points, ((0, 0), (1, 0))) for points in (seen.cells.centres - seen.view.origin, still.dots)
        )
        rows, dots = match(found, true, radius)
        tracks.append(np.full(len(found), "", object))
        tracks[-1][rows] = np.array(still.tracks, object)[dots]
    for second in range(1, len(window)):
        for first in range(max(second - LONGEST_STEP, 0), second):
            if (gap := window[second].frame - window[first].frame) <= LONGEST_STEP:
                a, b, features = pairs(window, first, second)
                known = (tracks[first][a] != "") | (tracks[second][b] != "")
                is_same, folds = tracks[first][a] == tracks[second][b], fold_of(window[first].cells.centres[a])
                yield features[known], is_same[known], folds[known], np.full(known.sum(), gap == 1)
