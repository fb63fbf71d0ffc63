"""Fits the small classifiers of the profiles without a network. scikit-learn's cannot be held near a known one."""

from collections.abc import Sequence
from itertools import pairwise

import numpy as np
from scipy.optimize import minimize
from scipy.special import expit

from cellvigil.arrays import Floats
from cellvigil.model import Perceptron

MOST_EXAMPLES = 240_000


def fit_perceptron(
    features: Floats,
    targets: Floats,
    known: Perceptron | None,
    hidden: Sequence[int] = (),
    variance: float = 0.1,
    weights: Floats | None = None,
    is_svm: bool = False,
) -> Perceptron:
    """`targets` (n, outputs) are 1, 0 or NaN. The prior on each parameter has that `variance`, about the `known` one.

    The loss is the logistic one or, for an SVM, the squared hinge.
    """
    rng = np.random.default_rng(0)
    counts = ~np.isnan(targets) * (1.0 if weights is None else weights[:, None])
    rows = np.flatnonzero(counts.any(axis=1))
    if known and not len(rows):
        return known
    if len(rows) > MOST_EXAMPLES:  # the commoner class is thinned out, and counts for more
        is_rare = (targets[rows] == 1).any(axis=1)
        chance = np.where(
            is_rare, MOST_EXAMPLES / 3 / max(is_rare.sum(), 1), MOST_EXAMPLES / 1.5 / max((~is_rare).sum(), 1)
        )
        counts[rows] /= np.minimum(chance, 1)[:, None]
        rows = rows[rng.random(len(rows)) < chance]
    features, signs, counts = (
        features[rows],
        (2 * np.nan_to_num(targets[rows]) - 1).astype("f4"),
        counts[rows].astype("f4"),
    )
    sizes = pairwise([features.shape[1], *hidden, targets.shape[1]])
    start = known or Perceptron(
        features.mean(axis=0),
        np.maximum(features.std(axis=0), 0.01),
        [rng.normal(0, bool(hidden) * inputs**-0.5, (inputs + 1, outputs)) for inputs, outputs in sizes],
    )
    inputs, first = (
        ((features - start.mean) / start.spread).astype("f4"),
        np.concatenate([a.ravel() for a in start.layers]),
    )
    centre, ends = first * bool(known), np.cumsum([layer.size for layer in start.layers])[:-1]

    def layers_of(theta: Floats) -> list[Floats]:
        return [part.reshape(like.shape) for part, like in zip(np.split(theta, ends), start.layers, strict=True)]

    def penalised(theta: Floats) -> tuple[float, Floats]:
        layers, values = layers_of(theta.astype("f4")), [inputs]
        for layer in layers[:-1]:
            values.append(np.maximum(values[-1] @ layer[:-1] + layer[-1], 0))
        margins = signs * (values[-1] @ layers[-1][:-1] + layers[-1][-1])
        short = np.maximum(1 - margins, 0)
        loss, slope = (short**2, 2 * short) if is_svm else (np.logaddexp(0, -margins), expit(-margins))
        back, gradients = -counts * signs * slope, list[Floats]()
        for depth in reversed(range(len(layers))):
            gradients.insert(0, np.vstack([values[depth].T @ back, back.sum(axis=0)]).ravel())
            back = back @ layers[depth][:-1].T * (values[depth] > 0) if depth else back
        away = theta - centre
        return np.sum(counts * loss, dtype=float) + away @ away / (2 * variance), np.concatenate(
            gradients
        ) + away / variance

    theta = minimize(penalised, first, jac=True, method="L-BFGS-B", options={"maxiter": 150 if known else 400}).x
    return Perceptron(start.mean, start.spread, layers_of(theta))
