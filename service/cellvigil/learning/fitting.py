"""Fits the stages that follow the network: the cascade's filters and both CRFs."""

from collections.abc import Callable, Sequence
from typing import TypeVar

import numpy as np
from msgspec import structs
from scipy.optimize import minimize
from scipy.special import expit

from cellvigil.analysis.crf import hidden, states
from cellvigil.analysis.events.cascade import score, select
from cellvigil.analysis.events.windows import STEPS_BEFORE, birth_windows
from cellvigil.analysis.timing import Timing
from cellvigil.arrays import Floats
from cellvigil.learning.examples import Judged, Remembered, Viewing, view_movie
from cellvigil.learning.migration import fit_migration
from cellvigil.model import BirthCrf, BirthModel, Filter, Model, StateCrf, Weights, blank_weights

Crf = TypeVar("Crf", BirthCrf, StateCrf)
_ENOUGH_BIRTHS = 100  # to do without what was known
_SLOWEST_FOR_BIRTHS_S = 1800.0
_BIAS_FREEDOM = 5.0  # the bias's prior is this much wider than a weight's
_BASIC_THRESHOLD, _PATCH_THRESHOLD = -6.0, -4.0  # log odds; low, since no later stage can recover a birth


def fit_model(network: bytes, viewings: Sequence[Viewing]) -> Model:
    """The links are learned first, since the other stages follow them."""
    model = (
        Model(b"", blank_weights("adherent")).with_network(network).with_learned("migration", fit_migration(viewings))
    )
    viewings = [view_movie(Remembered(v.observations), v.movie, model.weights) for v in viewings]
    basic, patch, births = fit_births([v for v in viewings if v.movie.interval_s <= _SLOWEST_FOR_BIRTHS_S], None)
    stages = {"basic_filter": basic, "patch_filter": patch, "births": births, "states": fit_states(viewings)}
    return Model(network, structs.replace(model.weights, **stages))


def fit_births(
    movies: Sequence[Judged], known: Weights | None, seed: int = 0, kind: BirthModel = "tl-hcrf"
) -> tuple[Filter, Filter, BirthCrf]:
    """The cascade's two filters and a hidden CRF: from nothing, or as near to the `known` ones as few labels allow."""
    frames = [(movie, at) for movie in movies for at in range(1, len(movie.survey.families))]
    labels = np.concatenate([movie.labels(at, movie.survey.families[at]) for movie, at in frames])
    basic, patches = (
        np.concatenate([getattr(m.survey, name)[at] for m, at in frames]) for name in ("basic", "patches")
    )
    known = None if np.nansum(labels) >= _ENOUGH_BIRTHS else known
    basic_filter = _fit_filter(basic, labels, _BASIC_THRESHOLD, known.basic_filter if known else None)
    passed = score(basic_filter, basic) >= basic_filter.threshold
    features = np.hstack([basic[passed], patches[passed]])
    patch_filter = _fit_filter(features, labels[passed], _PATCH_THRESHOLD, known.patch_filter if known else None)
    return (
        basic_filter,
        patch_filter,
        _fit_crf(frames, basic_filter, patch_filter, known.births if known else None, kind, seed),
    )


def fit_logistic(
    features: Floats, targets: Floats, offsets: Floats | float, variance: float, weights: Floats | float = 1.0
) -> tuple[Floats, float]:
    """The weights and the bias that, added to the `offsets`, give the best logits for targets from 0 to 1.

    `variance` is the prior's for the weight of a standardised feature. scikit-learn's regression has no offsets.
    """
    mean, spread = features.mean(axis=0), np.maximum(features.std(axis=0), 0.05)
    standard = np.column_stack([(features - mean) / spread, np.full(len(features), _BIAS_FREEDOM)])

    def penalised(theta: Floats) -> tuple[float, Floats]:
        logits = offsets + standard @ theta
        loss = np.sum(weights * (np.logaddexp(0, logits) - targets * logits)) + theta @ theta / (2 * variance)
        return loss, (weights * (expit(logits) - targets)) @ standard + theta / variance

    theta = minimize(penalised, np.zeros(standard.shape[1]), jac=True, method="L-BFGS-B").x
    return theta[:-1] / spread, float(_BIAS_FREEDOM * theta[-1] - theta[:-1] @ (mean / spread))


def _fit_filter(features: Floats, labels: Floats, threshold: float, known: Filter | None) -> Filter:
    features, labels = features[~np.isnan(labels)], labels[~np.isnan(labels)]
    start = known or Filter(np.zeros(features.shape[1]), 0.0, threshold)
    if not len(labels):
        return start
    weights, bias = fit_logistic(features, labels, score(start, features), 0.003 if known else 0.1)
    return Filter(start.weights + weights, round(start.bias + bias, 6), threshold)


def _fit_crf(
    frames: Sequence[tuple[Judged, int]],
    basic_filter: Filter,
    patch_filter: Filter,
    known: BirthCrf | None,
    kind: BirthModel,
    seed: int,
) -> BirthCrf:
    examples = []
    for movie, at in frames:
        seen = movie.survey
        passed = score(basic_filter, seen.basic[at]) >= basic_filter.threshold
        births = select(seen.families[at][passed], np.hstack([seen.basic[at], seen.patches[at]])[passed], patch_filter)
        if len(births.scores):
            timing = Timing.of(seen.interval_s, 3600, 3600)
            in_reach = seen.observations[: at + timing.division_lag + 1]
            examples.append((birth_windows(in_reach, at, births, timing.stride, kind), movie.labels(at, births.cells)))
    if known and not examples:
        return known
    windows, labels = (np.concatenate(part) for part in zip(*examples, strict=True))
    windows, is_birth = windows[~np.isnan(labels)], labels[~np.isnan(labels)] == 1
    count = hidden.HIDDEN_STATES[kind]
    shapes = (count, windows.shape[2]), (4, count, count), (3, count)
    rng = np.random.default_rng(seed)
    state, transition, sublabel = (rng.normal(0, 0.3, shape) for shape in shapes)
    start = known or BirthCrf(state, transition, sublabel, kind)
    return _minimise(
        lambda crf: hidden.loss_and_gradient(crf, windows, STEPS_BEFORE, is_birth),
        start,
        *((0.01, known) if known else (0.25, None)),
    )


def fit_states(viewings: Sequence[Viewing]) -> StateCrf:
    """Halfway between a CRF that ignores onsets and one that relies on them: real deaths begin less sharply than the
    simulated ones that it learns from.
    """
    batches = []
    for interval_s in sorted({viewing.movie.interval_s for viewing in viewings}):
        chains = [viewing.state_chains() for viewing in viewings if viewing.movie.interval_s == interval_s]
        features, lengths, allowed = (np.concatenate(part) for part in zip(*chains, strict=True))
        before, past = np.full(len(lengths), states.UNSEEN), np.zeros((len(lengths), states.FEATURES))
        batches.append(states.Chains(features, lengths, allowed, before, past, interval_s))

    def objective(crf: StateCrf) -> tuple[float, StateCrf]:
        parts = [states.loss_and_gradient(crf, chains) for chains in batches]
        return sum(loss for loss, _ in parts), _unravel(np.sum([_ravel(slope) for _, slope in parts], axis=0), crf)

    no_onset = np.zeros((2, states.ONSET_FEATURES))
    levels = _minimise(objective, StateCrf(np.zeros((3, states.FEATURES)), np.zeros(3), np.zeros((2, 3, 3))), 1)
    levels = structs.replace(levels, onset=no_onset)
    return _unravel((_ravel(levels) + _ravel(_minimise(objective, levels, 1))) / 2, levels)


def _minimise(
    objective: Callable[[Crf], tuple[float, Crf]], start: Crf, variance: float, mean: Crf | None = None
) -> Crf:
    """The most probable parameters under a Gaussian prior (Huh 2013, equation 3.23)."""
    centre = _ravel(mean) if mean else 0

    def penalised(theta: Floats) -> tuple[float, Floats]:
        loss, gradient = objective(_unravel(theta, start))
        return loss + np.sum((theta - centre) ** 2) / (2 * variance), _ravel(gradient) + (theta - centre) / variance

    return _unravel(minimize(penalised, _ravel(start), jac=True, method="L-BFGS-B", options={"maxiter": 200}).x, start)


def _arrays(crf: Crf) -> dict[str, Floats]:
    return {name: part for name, part in structs.asdict(crf).items() if isinstance(part, np.ndarray)}


def _ravel(crf: Crf) -> Floats:
    return np.concatenate([array.ravel() for array in _arrays(crf).values()])


def _unravel(theta: Floats, like: Crf) -> Crf:
    arrays = _arrays(like)
    parts = np.split(theta, np.cumsum([array.size for array in arrays.values()])[:-1])
    return structs.replace(like, **{n: part.reshape(arrays[n].shape) for n, part in zip(arrays, parts, strict=True)})
