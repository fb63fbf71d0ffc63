"""The CRF along a track: spread, rounded or dead in each frame. Nothing follows death but death."""

import numpy as np
from scipy.special import expit

from cellvigil.analysis.crf.chain import IMPOSSIBLE, forward_backward
from cellvigil.analysis.detection.cells import Cells
from cellvigil.analysis.detection.heads import Trait
from cellvigil.arrays import Bools, Floats, Ints
from cellvigil.model import StateCrf

SPREAD, ROUNDED, DEAD = range(3)
UNSEEN = -1  # the state before a track's first frame
FEATURES = 3
# On real cells that it has not seen, the network's logit for death runs high by about this much (measured on the
# model-labelled cells of the recipe's third stage, before that stage).
REAL_DEAD_LOGIT = 1.0
_REFERENCE_S = 600.0
_CHANGES = 1 - np.eye(3)


def state_features(cells: Cells) -> Floats:
    """(n, FEATURES), and any signs. The logits are capped, so that no single frame can decide a death."""
    logits = np.clip(np.column_stack([cells.traits[:, Trait.ROUNDED], cells.deadness]), -4, 4)
    signs = [] if cells.signs is None else [cells.signs]
    return np.column_stack([np.ones(len(cells), np.float32), logits, *signs])


def states_at_a_glance(cells: Cells, by_looks: bool) -> Floats:
    """P(state) (n, 3) from one frame, for provisional results. Unless `by_looks`, no cell is dead."""
    dead, rounded = expit(cells.deadness - REAL_DEAD_LOGIT) * by_looks, expit(cells.traits[:, Trait.ROUNDED])
    return np.column_stack([(1 - dead) * (1 - rounded), (1 - dead) * rounded, dead])


def state_probabilities(
    crf: StateCrf, features: Floats, lengths: Ints, allowed: Bools, before: Ints, interval_s: float
) -> Floats:
    """P(state) (N, T, 3) along N tracks, given each one's state `before` and the states `allowed` (N, T, 3).

    `features` is (N, T, FEATURES), and zero where a cell was not seen.
    """
    unary, pairwise = _potentials(crf, features[..., :FEATURES], before, interval_s)
    return forward_backward(np.where(allowed, unary, IMPOSSIBLE), pairwise, lengths, False)[1]


def loss_and_gradient(
    crf: StateCrf, features: Floats, lengths: Ints, allowed: Bools, interval_s: float
) -> tuple[float, StateCrf]:
    """−Σ log P(every state is an allowed one) and its gradient. Labels may thus be partial, such as "not dead"."""
    unary, pairwise = _potentials(crf, features, np.full(len(features), UNSEEN), interval_s)
    free = forward_backward(unary, pairwise, lengths, True)
    labelled = forward_backward(np.where(allowed, unary, IMPOSSIBLE), pairwise, lengths, True)
    loss, marginals, pairs = (a - b for a, b in zip(free, labelled, strict=True))
    emission = _independence(interval_s) * np.tensordot(marginals, features, ((0, 1), (0, 1)))
    transition = np.multiply.outer(_pace(interval_s), pairs.sum(axis=(0, 1)) * _CHANGES)
    return float(loss.sum()), StateCrf(emission, marginals[:, 0].sum(axis=0), transition)


def _independence(interval_s: float) -> float:
    """Frames taken close together repeat each other's mistakes, so each counts for less; far apart, for more."""
    ratio = interval_s / _REFERENCE_S
    return float(min(ratio, min(ratio, 12) ** 0.25))


def _pace(interval_s: float) -> Floats:
    return np.array([1.0, np.log(np.clip(interval_s / _REFERENCE_S, 1, 12))])


def _potentials(crf: StateCrf, features: Floats, before: Ints, interval_s: float) -> tuple[Floats, Floats]:
    # Staying costs nothing, and below the reference the chance of a change is in proportion to the interval.
    # So the potentials of an hour add up to the same, however many frames it has.
    transition = (
        np.tensordot(_pace(interval_s), crf.transition, 1) + np.log(min(interval_s / _REFERENCE_S, 1))
    ) * _CHANGES
    transition[DEAD, :DEAD] = IMPOSSIBLE
    unary = _independence(interval_s) * (features @ crf.emission.T)
    unary[:, 0] += np.vstack([transition, crf.initial])[before]  # UNSEEN picks the last row
    return unary, np.tile(transition, (features.shape[1] - 1, 1, 1))
