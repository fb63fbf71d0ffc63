"""The two-labelled hidden CRF (Huh 2013, section 3.2.3): is there a birth at step z of this window?

    Ψ(h, y) = Σ_j x_j · θs[h_j] + Σ_j θl[h_j, s_j] + Σ_j θt[h_j−1, h_j, s_j−1, s_j]
    P(y | x, z) ∝ Σ_h exp Ψ(h, y)

The sub-label s_j is "no event" throughout if y = 0. If y = 1 it is "before" for j < z and "after" from z on.
"""

import numpy as np
from scipy.special import expit

from cellvigil.analysis.crf.chain import forward_backward
from cellvigil.arrays import Bools, Floats, Ints
from cellvigil.model import BirthCrf


def birth_probability(crf: BirthCrf, windows: Floats, z: int) -> Floats:
    """P(y = 1) for each of the windows (N, T, F)."""
    no, yes = (_infer(crf, windows, z, birth, with_pairs=False)[0] for birth in (False, True))
    probability: Floats = expit(yes - no)
    return probability


def loss_and_gradient(crf: BirthCrf, windows: Floats, z: int, births: Bools) -> tuple[float, BirthCrf]:
    """−Σ log P(y | x, z) and its gradient: the features that the model expects, less those given y."""
    inferred = [_infer(crf, windows, z, birth, with_pairs=True) for birth in (False, True)]
    log_odds = inferred[1][0] - inferred[0][0]
    excess = expit(log_odds) - births
    gradient = BirthCrf(np.zeros_like(crf.state), np.zeros_like(crf.transition), np.zeros_like(crf.sublabel))
    for birth, (_, marginals, pairs) in zip((False, True), inferred, strict=True):
        signed = excess if birth else -excess
        sublabels, transitions = _sublabels(windows.shape[1], z, birth)
        weighted = marginals * signed[:, None, None]
        gradient.state[:] += np.tensordot(weighted, windows, ((0, 1), (0, 1)))
        np.add.at(gradient.sublabel, sublabels, weighted.sum(axis=0))
        np.add.at(gradient.transition, transitions, np.tensordot(signed, pairs, 1))
    return float(np.logaddexp(0, np.where(births, -log_odds, log_odds)).sum()), gradient


def _sublabels(steps: int, z: int, birth: bool) -> tuple[Ints, Ints]:
    """The row of θl at each step, and the row of θt between steps."""
    step = np.arange(steps)
    return birth * (1 + (step >= z)), birth * (2 + np.sign(step[1:] - z))


def _infer(crf: BirthCrf, windows: Floats, z: int, birth: bool, with_pairs: bool) -> tuple[Floats, Floats, Floats]:
    count, steps, _ = windows.shape
    sublabels, transitions = _sublabels(steps, z, birth)
    unary = windows @ crf.state.T + crf.sublabel[sublabels]
    return forward_backward(unary, crf.transition[transitions], np.full(count, steps), with_pairs)
