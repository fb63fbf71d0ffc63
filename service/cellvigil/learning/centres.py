"""Teaches a network new cells from dots, without changing what it has: a perceptron on its features is grafted on."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import cv2
import numpy as np
from msgspec import structs
from scipy.spatial import KDTree
from scipy.special import expit
from sklearn.neural_network import MLPClassifier

from cellvigil.analysis.detection.network import Detector
from cellvigil.analysis.imaging.flatfield import NEUTRAL
from cellvigil.arrays import Floats, Image, Ints
from cellvigil.learning.grafting import FOR_CENTRES, with_centre_features, with_centre_head
from cellvigil.learning.stills import Still, fold_of, match_radius, score_stills
from cellvigil.model import Model

_ZOOMS = (0.5, 0.63, 0.8, 1.25, 1.6)
_SAMPLES, _PIXELS_SEEN, _LARGEST_VIEW_PX = 400_000, 24e6, 640
_HIDDEN, _EPOCHS = (32, 16), 10
_BENEFIT_OF_DOUBT = 0.2  # logit; peaks come out lower on images that the head has not seen


@dataclass(frozen=True)
class Pixels:
    """Samples of the network's feature maps."""

    features: Floats
    targets: Floats  # 0 to 1
    folds: Ints


class CentreLearner:
    """Looks at the stills once, and then gives a model for any fold that is to be kept back."""

    def __init__(self, model: Model, stills: Sequence[Still]) -> None:
        self._stills, self._rng = stills, np.random.default_rng(0)
        self._model = model = best_zoomed(model, stills)
        detector, zoom = Detector(with_centre_features(model.network)), model.weights.zoom
        area = sum(min(still.images[0].size * zoom**2, _LARGEST_VIEW_PX**2) for still in stills)
        views = len(stills) * int(np.clip(_PIXELS_SEEN / area, 1, 60))
        sigma = float(np.clip(0.4 * match_radius(stills) * zoom, 2, 4))
        parts = [self._look(detector, stills[n % len(stills)], sigma, _SAMPLES // views) for n in range(views)]
        self._pixels = Pixels(*(np.concatenate([getattr(p, name) for p in parts]) for name in Pixels.__annotations__))

    def fit(self, model: Model, kept_back: int | None) -> Model:
        chosen = self._pixels.folds != kept_back
        if not chosen.any():
            return model
        features, targets = self._pixels.features[chosen], self._pixels.targets[chosen]
        mean, spread = features.mean(axis=0), features.std(axis=0) + 0.05
        # Targets between 0 and 1 are met on average by drawing a label anew in each pass.
        perceptron = MLPClassifier(_HIDDEN, alpha=0.2, batch_size=512, learning_rate_init=3e-3, random_state=0)
        features, layers = (features - mean) / spread, []
        for epoch in range(_EPOCHS):
            perceptron.partial_fit(features, self._rng.random(len(targets)) < targets, classes=[False, True])
            if epoch >= _EPOCHS // 2:
                layers.append([array.copy() for array in (*perceptron.coefs_, *perceptron.intercepts_)])
        averaged = [np.mean(arrays, axis=0) for arrays in zip(*layers, strict=True)]
        weights, biases = averaged[: len(averaged) // 2], averaged[len(averaged) // 2 :]
        weights[0], biases[0] = weights[0] / spread[:, None], biases[0] - (mean / spread) @ weights[0]
        biases[-1] = biases[-1] + _BENEFIT_OF_DOUBT
        network = with_centre_head(self._model.network, self._widths, list(zip(weights, biases, strict=True)))
        return self._model.with_network(network)

    def _look(self, detector: Detector, still: Still, sigma: float, count: int) -> Pixels:
        """At a still that is turned, stretched and lit at random."""
        rng, size = self._rng, np.array(still.images[0].shape[::-1])
        angle, zoom = rng.uniform(0, 2 * np.pi), self._model.weights.zoom * rng.lognormal(0, 0.18)
        linear = (
            zoom
            * np.array([[np.cos(angle), -np.sin(angle)], [np.sin(angle), np.cos(angle)]])
            * [rng.choice([-1, 1]), 1]
        )
        side = int(min(1.15 * zoom * size.max(), _LARGEST_VIEW_PX)) + 1
        middle = (
            size / 2 if side <= _LARGEST_VIEW_PX and still.is_complete else still.dots[rng.integers(len(still.dots))]
        )
        warp = np.column_stack([linear, side / 2 - linear @ middle])
        gain, shown = (
            rng.lognormal(0, 0.15),
            still.images if rng.random() < 0.7 else still.images[:1] * len(still.images),
        )
        heat, _, _, _, *maps = detector.maps([_warped(image, warp, side, gain) for image in shown])
        self._widths = [len(m) for m in maps]

        grid = np.stack(np.meshgrid(*[np.arange(0.5, side, 2)] * 2), axis=-1).reshape(-1, 2)
        places = (grid - warp[:, 2]) @ np.linalg.inv(linear).T
        inside = ((places >= 0) & (places <= size - 1)).all(axis=1)
        grid, places = grid[inside], places[inside]
        distance, nearest = KDTree(still.dots).query(places)
        distance, before = distance * zoom, expit(_sampled(heat, grid, 1)[:, 0])
        targets, is_taught = np.exp(-0.5 * (distance / sigma) ** 2) * still.answers[nearest], distance < 3 * sigma
        targets = np.minimum(1.3 * targets, 1)
        if not still.is_complete:  # away from the clicks, the network is taken to be right
            targets = np.where(is_taught, targets, before)
        odds = 0.1 + is_taught * (0.5 if still.is_complete else 5) + 2 * np.minimum(before, 0.3)
        chosen = rng.choice(len(grid), count, p=odds / odds.sum())
        features = [_sampled(m, grid[chosen], stride) for m, stride in zip(maps, FOR_CENTRES.values(), strict=True)]
        return Pixels(np.hstack(features), targets[chosen], fold_of(places[chosen]))


def best_zoomed(model: Model, stills: Sequence[Still]) -> Model:
    """A cell type may be much larger or smaller than those that the network knows."""
    complete = [still for still in stills if still.is_complete][:4]
    complete = [replace(still, is_new=still.answers) for still in complete]

    def cost(zoom: float) -> float:
        figures = score_stills(Detector(model.network, zoom), complete).figures()
        return (1.02 - figures["f1"]) * (1 + 0.5 * abs(math.log(zoom)))

    zoom = min((model.weights.zoom, *_ZOOMS), key=cost) if complete else model.weights.zoom
    return Model(model.network, structs.replace(model.weights, zoom=zoom))


def _warped(image: Image, warp: Floats, side: int, gain: float) -> Image:
    turned = cv2.warpAffine(image, warp, (side, side), flags=cv2.INTER_CUBIC, borderValue=(NEUTRAL,))
    return cv2.convertScaleAbs(np.maximum(NEUTRAL + gain * (turned.astype(np.float32) - NEUTRAL), 0))


def _sampled(maps: Floats, places: Floats, stride: int) -> Floats:
    """(places, channels), bilinearly, as the grafted head will see them."""
    x, y = (np.clip((places[:, axis] + 0.5) / stride - 0.5, 0, maps.shape[2 - axis] - 1.001) for axis in (0, 1))
    left, top = x.astype(int), y.astype(int)
    right, down = (x - left).astype(np.float32), (y - top).astype(np.float32)
    rows = [maps[:, row, left] * (1 - right) + maps[:, row, left + 1] * right for row in (top, top + 1)]
    sampled: Floats = (rows[0] * (1 - down) + rows[1] * down).T
    return sampled
