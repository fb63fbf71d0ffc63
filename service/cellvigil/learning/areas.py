"""Teaches wounds and myotubes from masks."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from cellvigil.analysis.assays.areas import find_area
from cellvigil.analysis.detection.proposals import region_means
from cellvigil.analysis.parts import ASSAYS
from cellvigil.arrays import Bools, Image, Ints
from cellvigil.learning.movies import UNKNOWN
from cellvigil.learning.perceptrons import MOST_EXAMPLES, fit_perceptron
from cellvigil.learning.scoring import Score
from cellvigil.learning.stills import fold_of
from cellvigil.model import Model, Perceptron

_COMPONENTS = 200  # that SVD keeps of a superpixel's features


@dataclass(frozen=True)
class Masked:
    image: Image  # quantised
    mask: Bools

    @property
    def folds(self) -> Ints:
        return fold_of(np.indices(self.mask.shape).transpose(1, 2, 0) / 2)


class AreaLearner:
    def __init__(self, model: Model, examples: Sequence[Masked]) -> None:
        self._assay, self._known, self._examples = ASSAYS[model.weights.profile], model.weights.knows("area"), examples
        self._patches, rng, parts = (
            [self._assay.describe(example.image) for example in examples],
            np.random.default_rng(0),
            [],
        )
        for example, patches in zip(examples, self._patches, strict=True):
            count, folds = len(patches.features), np.zeros(len(patches.features), int)
            share, folds[patches.rows] = region_means(1.0 * example.mask, patches.rows + 1, count), example.folds
            rows = rng.permutation(count)[: MOST_EXAMPLES // len(examples)]
            parts.append((patches.features[rows], np.where(share == 0.5, UNKNOWN, share > 0.5)[rows], folds[rows]))
        self._features, self._targets, self._folds = map(np.concatenate, zip(*parts, strict=True))

    def fit(self, model: Model, kept_back: int | None) -> Model:
        features, targets, weights = self._features, self._targets[:, None], 1.0 * (self._folds != kept_back)
        if model.weights.profile == "wound":
            return model.with_learned("area", fit_perceptron(features, targets, self._known, (16,), 0.01, weights))
        if self._known:
            return model.with_learned("area", fit_perceptron(features, targets, self._known, (), 0.01, weights, True))
        mean, spread = features.mean(axis=0), np.maximum(features.std(axis=0), 0.01)
        basis = np.linalg.svd((features[::5] - mean) / spread, full_matrices=False)[2][:_COMPONENTS].T
        svm = fit_perceptron((features - mean) / spread @ basis, targets, None, (16,), 0.002, weights, is_svm=True)
        # The projection and the first layer are both linear, so they are saved as one.
        slopes, bias = svm.layers[0][:-1] / svm.spread[:, None], svm.layers[0][-1]
        first = np.vstack([basis @ slopes, bias - svm.mean @ slopes])
        return model.with_learned("area", Perceptron(mean, spread, [first, *svm.layers[1:]]))

    def score(self, model: Model, fold: int | None) -> Score:
        """In pixels."""
        total, classifier = Score(), model.weights.knows("area")
        assert classifier
        for example, patches in zip(self._examples, self._patches, strict=True):
            chosen = (example.folds == fold) | (fold is None)
            said, true = find_area(self._assay, classifier, patches)[chosen], example.mask[chosen]
            total += Score.of(said, true)
        return total
