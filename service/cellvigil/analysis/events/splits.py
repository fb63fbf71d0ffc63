"""Deaths without a network: the split of a track into a living and a dead part (Huh 2013, sections 4.1.2 and 4.2.2).

A max-margin classifier has scored how dead each cell looks. Every split is tried again as the track grows.
"""

import numpy as np
from scipy.special import expit

from cellvigil.analysis.crf.states import DEAD, FEATURES, ROUNDED, SPREAD, UNSEEN, Chains
from cellvigil.analysis.detection.blobs import BRIGHT_AREA, DARK_AREA
from cellvigil.arrays import Bools, Floats

_LEAST_DEAD_S, _SURELY_DEAD_S = 1200.0, 5400.0
_CHANGE, _MOST_STEPS, _STEP_S = 0.12, 5, 300.0  # Algorithm 1's th, K and time between frames


def split_probabilities(needs_change: bool, chains: Chains) -> Floats:
    """As `state_probabilities`. If it `needs_change`, a death can only begin where Algorithm 1 has a candidate."""
    features, before, interval_s = chains.features, chains.before, chains.interval_s
    (tracks, steps, _), step = features.shape, np.arange(features.shape[1])
    seen, signs = (features[:, :, 0] > 0) & (step < chains.lengths[:, None]), features[:, :, FEATURES:]
    margins = np.clip(signs[:, :, 0], -1.5, 1.5) * seen
    # From each step on: the sum of the margins, and the number of frames. The best split has the largest sum.
    gains, frames = (np.cumsum(values[:, ::-1], axis=1)[:, ::-1] for values in (margins, seen))
    is_possible = seen & chains.allowed[:, :, DEAD] & (frames >= max(2, _LEAST_DEAD_S / max(interval_s, 60)))
    is_first = (step == 0) & (before == UNSEEN)[:, None]
    was_alive = (before != UNSEEN)[:, None] | ((frames[:, :1] - frames >= 2) & (gains[:, :1] - gains < -1))
    is_possible &= is_first | (was_alive & (_changes(signs, seen, interval_s) if needs_change else True))
    onset = np.where(is_possible, gains, -np.inf).argmax(axis=1)
    at = np.arange(tracks), onset
    mean, span_s = gains[at] / np.maximum(frames[at], 1), frames[at] * max(interval_s, 60)
    belief = np.minimum(expit(12 * (mean - 0.3)), np.where(span_s < _SURELY_DEAD_S, 0.98, 1)) * is_possible[at]
    dead = np.where((before == DEAD)[:, None], 1, belief[:, None] * (step >= onset[:, None]))
    probabilities, rounded = np.zeros((tracks, steps, 3)), expit(features[:, :, 1])
    latest = np.maximum.accumulate(np.where(seen, step, 0), axis=1)  # a gap keeps the state before it
    rounded = np.take_along_axis(rounded, latest, axis=1)
    probabilities[..., DEAD], probabilities[..., ROUNDED] = dead, (1 - dead) * rounded
    probabilities[..., SPREAD] = (1 - dead) * (1 - rounded)
    return probabilities


def _changes(signs: Floats, seen: Bools, interval_s: float) -> Bools:
    """Algorithm 1: near the cell, the bright area has grown or the dark area has shrunk, within K steps."""
    has_changed, stride = np.zeros(seen.shape, bool), max(1, round(_STEP_S / max(interval_s, 60)))
    for back in range(stride, min(_MOST_STEPS * stride + 1, seen.shape[1]), stride):
        change = signs[:, back:] - signs[:, :-back]
        is_large = np.maximum(change[..., BRIGHT_AREA], -change[..., DARK_AREA]) > _CHANGE
        has_changed[:, back:] |= is_large & seen[:, back:] & seen[:, :-back]
    return has_changed
