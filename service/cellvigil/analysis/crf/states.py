"""The CRF along a track: spread, rounded or dead in each frame. Nothing follows death but death."""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.special import expit

from cellvigil.analysis.crf.chain import IMPOSSIBLE, forward_backward
from cellvigil.analysis.detection.cells import Cells
from cellvigil.analysis.detection.heads import Trait
from cellvigil.arrays import Bools, Floats, Ints, kernel
from cellvigil.model import StateCrf

SPREAD, ROUNDED, DEAD = range(3)
UNSEEN = -1  # the state before a track's first frame
FEATURES, ONSET_FEATURES = 3, 8
DEAD_LOGIT = 1.0  # without a track to go by, a cell is taken for dead above this
_REFERENCE_S, _MEMORY_S = 600.0, 1200.0
_CHANGES = 1 - np.eye(3)


@dataclass(frozen=True)
class Chains:
    """N tracks of up to T steps."""

    features: Floats  # (N, T, FEATURES) and any signs; zero where a cell was not seen
    lengths: Ints
    allowed: Bools  # (N, T, 3) the states that each step may have
    before: Ints  # each track's state before its first step
    past: Floats  # (N, FEATURES) what `remember` has of it by then
    interval_s: float

    @cached_property
    def onsets(self) -> Floats:
        """(N, T, ONSET_FEATURES). A network errs alike in frame after frame, so a change says more than a level.

        g_t describes a death that begins at step t: the mean logits before it, those at it, and the mean deadness from
        it on. A track that is dead from its start has features of its own. As death is final, g at the onset equals the
        sum over the dead steps of g_t − g_t+1, which is what this holds.
        """
        return _onsets(self.features, self.lengths, self.before == UNSEEN, self.past, _fading(self.interval_s))


def state_features(cells: Cells) -> Floats:
    """(n, FEATURES), and any signs. The logits are capped, so that no single frame can decide a death."""
    logits = np.clip(np.column_stack([cells.traits[:, Trait.ROUNDED], cells.deadness]), -4, 4)
    signs = [] if cells.signs is None else [cells.signs]
    return np.column_stack([np.ones(len(cells), np.float32), logits, *signs])


def states_at_a_glance(cells: Cells, by_looks: bool) -> Floats:
    """P(state) (n, 3) from one frame, for provisional results. Unless `by_looks`, no cell is dead."""
    dead, rounded = expit(cells.deadness - DEAD_LOGIT) * by_looks, expit(cells.traits[:, Trait.ROUNDED])
    return np.column_stack([(1 - dead) * (1 - rounded), (1 - dead) * rounded, dead])


def state_probabilities(crf: StateCrf, chains: Chains) -> Floats:
    """P(state) (N, T, 3)"""
    unary, pairwise = _potentials(crf, chains)
    return forward_backward(np.where(chains.allowed, unary, IMPOSSIBLE), pairwise, chains.lengths, False)[1]


def loss_and_gradient(crf: StateCrf, chains: Chains) -> tuple[float, StateCrf]:
    """−Σ log P(every state is an allowed one) and its gradient, for new tracks. Labels may be partial: "not dead"."""
    unary, pairwise = _potentials(crf, chains)
    free = forward_backward(unary, pairwise, chains.lengths, True)
    labelled = forward_backward(np.where(chains.allowed, unary, IMPOSSIBLE), pairwise, chains.lengths, True)
    loss, marginals, pairs = (a - b for a, b in zip(free, labelled, strict=True))
    emission = _independence(chains.interval_s) * np.tensordot(marginals, chains.features, ((0, 1), (0, 1)))
    pace = _pace(chains.interval_s)
    transition = np.multiply.outer(pace, pairs.sum(axis=(0, 1)) * _CHANGES)
    onset = None if crf.onset is None else np.outer(pace, np.tensordot(marginals[:, :, DEAD], chains.onsets))
    return float(loss.sum()), StateCrf(emission, marginals[:, 0].sum(axis=0), transition, onset)


def remember(past: Floats, features: Floats, interval_s: float) -> Floats:
    """The fading sum (n, FEATURES) of tracks' features, one frame later."""
    return np.asarray(_fading(interval_s) * past + features[:, :FEATURES])


def _fading(interval_s: float) -> float:
    return math.exp(-max(interval_s, 60) / _MEMORY_S)


def _independence(interval_s: float) -> float:
    """Frames taken close together repeat each other's mistakes, so each counts for less; far apart, for more."""
    ratio = interval_s / _REFERENCE_S
    return float(min(ratio, min(ratio, 12) ** 0.25))


def _pace(interval_s: float) -> Floats:
    return np.array([1.0, np.log(np.clip(interval_s / _REFERENCE_S, 1, 12))])


def _potentials(crf: StateCrf, chains: Chains) -> tuple[Floats, Floats]:
    # Staying costs nothing, and below the reference the chance of a change is in proportion to the interval.
    # So the potentials of an hour add up to the same, however many frames it has.
    pace, ratio = _pace(chains.interval_s), chains.interval_s / _REFERENCE_S
    transition = (np.tensordot(pace, crf.transition, 1) + np.log(min(ratio, 1))) * _CHANGES
    transition[DEAD, :DEAD] = IMPOSSIBLE
    unary = _independence(chains.interval_s) * (chains.features[..., :FEATURES] @ crf.emission.T)
    unary[:, 0] += np.vstack([transition, crf.initial])[chains.before]  # UNSEEN picks the last row
    if crf.onset is not None:
        unary[:, :, DEAD] += chains.onsets @ (pace @ crf.onset)
    return unary, np.tile(transition, (unary.shape[1] - 1, 1, 1))


@kernel
def _onsets(features: Floats, lengths: Ints, is_new: Bools, past: Floats, fading: float) -> Floats:
    onsets = np.zeros((len(features), features.shape[1] + 1, ONSET_FEATURES))
    for n in range(len(features)):
        before, after, own = past[n].copy(), np.zeros(FEATURES), onsets[n]
        for t in range(lengths[n]):
            own[t, 0], own[t, 1] = before[1] / max(before[0], 0.01), before[2] / max(before[0], 0.01)
            for k in range(FEATURES):
                before[k] = fading * before[k] + features[n, t, k]
        for t in range(lengths[n] - 1, -1, -1):
            for k in range(FEATURES):
                after[k] = fading * after[k] + features[n, t, k]
            first = 5 if t == 0 and is_new[n] else 2
            own[t, first], own[t, first + 1] = features[n, t, 1], features[n, t, 2]
            own[t, first + 2] = after[2] / max(after[0], 0.01)
    return onsets[:, :-1] - onsets[:, 1:]
