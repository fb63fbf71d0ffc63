"""Fits the stages that follow the network: the cascade's filters and both CRFs."""

import hashlib
import logging
from collections.abc import Callable, Sequence
from typing import TypeVar

import numpy as np
from msgspec import structs
from scipy.optimize import minimize
from sklearn.linear_model import LogisticRegression
from sklearn.preprocessing import StandardScaler

from cellvigil.analysis.crf import states, tlhcrf
from cellvigil.analysis.events.cascade import score, select
from cellvigil.analysis.events.windows import STEPS_BEFORE, birth_windows
from cellvigil.analysis.timing import Timing
from cellvigil.arrays import Floats
from cellvigil.learning.examples import Viewing
from cellvigil.model import BirthCrf, Filter, Model, StateCrf, Weights

log = logging.getLogger(__name__)
Crf = TypeVar("Crf", BirthCrf, StateCrf)
_HIDDEN_STATES = 5
_BASIC_THRESHOLD, _PATCH_THRESHOLD = -6.0, -4.0  # log odds; low, since no later stage can recover a birth


def fit_model(network: bytes, for_births: Sequence[Viewing], for_states: Sequence[Viewing], seed: int) -> Model:
    frames = [(viewing, at) for viewing in for_births for at in range(1, len(viewing.families))]
    labels = np.concatenate([viewing.labels(at, viewing.families[at]) for viewing, at in frames])
    basic = np.concatenate([viewing.basic[at] for viewing, at in frames])
    basic_filter = _fit_filter(basic, labels, _BASIC_THRESHOLD)
    passed = score(basic_filter, basic) >= basic_filter.threshold
    patches = np.concatenate([viewing.patches[at] for viewing, at in frames])
    patch_filter = _fit_filter(np.hstack([basic[passed], patches[passed]]), labels[passed], _PATCH_THRESHOLD)
    births = _fit_births(frames, basic_filter, patch_filter, np.random.default_rng(seed))
    digest = hashlib.sha256(network).hexdigest()
    return Model(network, Weights(1, digest, basic_filter, patch_filter, births, _fit_states(for_states)))


def _fit_filter(features: Floats, labels: Floats, threshold: float) -> Filter:
    features, labels = features[~np.isnan(labels)], labels[~np.isnan(labels)]
    scaler = StandardScaler().fit(features)
    regression = LogisticRegression(C=0.1, max_iter=1000).fit(scaler.transform(features), labels)
    weights = regression.coef_[0] / scaler.scale_
    bias = float(regression.intercept_[0] - weights @ scaler.mean_)
    passed = labels[features @ weights + bias >= threshold]
    log.info("filter: %d births in %d families -> %d in %d", labels.sum(), len(labels), passed.sum(), len(passed))
    return Filter(weights, round(bias, 6), threshold)


def _fit_births(
    frames: Sequence[tuple[Viewing, int]], basic_filter: Filter, patch_filter: Filter, rng: np.random.Generator
) -> BirthCrf:
    examples = []
    for viewing, at in frames:
        passed = score(basic_filter, viewing.basic[at]) >= basic_filter.threshold
        features = np.hstack([viewing.basic[at], viewing.patches[at]])[passed]
        births = select(viewing.families[at][passed], features, patch_filter)
        if len(births.scores):
            timing = Timing.of(viewing.movie.interval_s, 3600, 3600)
            in_reach = viewing.observations[: at + timing.division_lag + 1]
            examples.append((birth_windows(in_reach, at, births, timing.stride), viewing.labels(at, births.cells)))
    windows, labels = (np.concatenate(part) for part in zip(*examples, strict=True))
    windows, is_birth = windows[~np.isnan(labels)], labels[~np.isnan(labels)] == 1
    shapes = (_HIDDEN_STATES, windows.shape[2]), (4, _HIDDEN_STATES, _HIDDEN_STATES), (3, _HIDDEN_STATES)
    start = BirthCrf(*(rng.normal(0, 0.3, shape) for shape in shapes))
    crf = _minimise(lambda crf: tlhcrf.loss_and_gradient(crf, windows, STEPS_BEFORE, is_birth), start, variance=0.25)
    wrong = (tlhcrf.birth_probability(crf, windows, STEPS_BEFORE) >= 0.5) != is_birth
    log.info("TL-HCRF: %d births among %d candidates; %d wrong", is_birth.sum(), len(is_birth), wrong.sum())
    return crf


def _fit_states(viewings: Sequence[Viewing]) -> StateCrf:
    batches = {}
    for interval_s in sorted({viewing.movie.interval_s for viewing in viewings}):
        chains = [viewing.state_chains() for viewing in viewings if viewing.movie.interval_s == interval_s]
        batches[interval_s] = [np.concatenate(part) for part in zip(*chains, strict=True)]

    def objective(crf: StateCrf) -> tuple[float, StateCrf]:
        parts = [states.loss_and_gradient(crf, f, n, allowed, dt) for dt, (f, n, allowed) in batches.items()]
        return sum(loss for loss, _ in parts), _unravel(np.sum([_ravel(slope) for _, slope in parts], axis=0), crf)

    crf = _minimise(objective, StateCrf(np.zeros((3, states.FEATURES)), np.zeros(3), np.zeros((2, 3, 3))), variance=1)
    crf.emission[:, 0] -= states.REAL_DEAD_LOGIT * crf.emission[:, -1]  # its deaths were simulated ones
    return crf


def _minimise(objective: Callable[[Crf], tuple[float, Crf]], start: Crf, variance: float) -> Crf:
    """The most probable parameters under a Gaussian prior (Huh 2013, equation 3.23)."""

    def penalised(theta: Floats) -> tuple[float, Floats]:
        loss, gradient = objective(_unravel(theta, start))
        return loss + theta @ theta / (2 * variance), _ravel(gradient) + theta / variance

    return _unravel(minimize(penalised, _ravel(start), jac=True, method="L-BFGS-B", options={"maxiter": 200}).x, start)


def _ravel(crf: Crf) -> Floats:
    return np.concatenate([array.ravel() for array in structs.astuple(crf)])


def _unravel(theta: Floats, like: Crf) -> Crf:
    arrays = structs.astuple(like)
    parts = np.split(theta, np.cumsum([array.size for array in arrays])[:-1])
    return type(like)(*(part.reshape(array.shape) for part, array in zip(parts, arrays, strict=True)))
