"""The hidden CRFs that ask whether there is a birth at step z of a window (Huh 2013, chapter 3).

    Ψ(h, y) = Σ_j x_j · θs[h_j] + Σ_j θl[h_j, s_j] + Σ_j θt[h_j−1, h_j, s_j−1, s_j]
    P(y | x) ∝ Σ_h exp Ψ(h, y)

They differ in the hypotheses y that compete, and in the sub-labels s that each gives to the steps:

- TL-HCRF (3.2.3): "no event" throughout, or "before" for j < z and "after" from z on.
- HCRF (3.1.2): "no event" or "event" throughout, so that it knows nothing of timing.
- EDCRF (3.1.2): a birth at any other step competes too, and each sub-label has hidden states of its own.
- Four HCRFs (3.3.1): the window is three separate chains, the mother's and each daughter's. Either each has hidden
  states of its own, or all have those of a cell that does not divide.
"""

from typing import NamedTuple

import numpy as np
from scipy.special import expit, logsumexp, softmax

from cellvigil.analysis.crf.chain import IMPOSSIBLE, forward_backward
from cellvigil.arrays import Bools, Floats, Ints
from cellvigil.model import BirthCrf, BirthModel

HIDDEN_STATES: dict[BirthModel, int] = {"tl-hcrf": 5, "hcrf": 5, "edcrf": 9, "four-hcrfs": 8}
_BLOCKS: dict[BirthModel, int] = {"edcrf": 3, "four-hcrfs": 4}  # into which the hidden states are divided


class _Hypothesis(NamedTuple):
    sublabels: Ints  # the row of θl at each step
    transitions: Ints  # the row of θt between steps
    blocks: Ints  # of hidden states, at each step
    joined: Floats  # between steps: 0 where one chain ends and the next begins


def birth_probability(crf: BirthCrf, windows: Floats, z: int) -> Floats:
    """Of a birth at z, for each of the windows (N, T, F)."""
    yes, *no = (_infer(crf, windows, y, with_pairs=False)[0] for y in _hypotheses(crf.kind, windows.shape[1], z))
    probability: Floats = expit(yes - logsumexp(no, axis=0))
    return probability


def loss_and_gradient(crf: BirthCrf, windows: Floats, z: int, births: Bools) -> tuple[float, BirthCrf]:
    """−Σ log P(y | x, z) and its gradient: the features that the model expects, less those given y."""
    hypotheses = _hypotheses(crf.kind, windows.shape[1], z)
    inferred = [_infer(crf, windows, y, with_pairs=True) for y in hypotheses]
    yes, *no = (log_z for log_z, _, _ in inferred)
    log_odds = yes - logsumexp(no, axis=0)
    shares = (expit(log_odds) - births) * np.vstack([np.ones(len(windows)), -softmax(no, axis=0)])
    gradient = BirthCrf(np.zeros_like(crf.state), np.zeros_like(crf.transition), np.zeros_like(crf.sublabel), crf.kind)
    for y, share, (_, marginals, pairs) in zip(hypotheses, shares, inferred, strict=True):
        weighted = marginals * share[:, None, None]
        gradient.state[:] += np.tensordot(weighted, windows, ((0, 1), (0, 1)))
        np.add.at(gradient.sublabel, y.sublabels, weighted.sum(axis=0))
        np.add.at(gradient.transition, y.transitions, np.tensordot(share, pairs, 1) * y.joined[:, None, None])
    return float(np.logaddexp(0, np.where(births, -log_odds, log_odds)).sum()), gradient


def _hypotheses(kind: BirthModel, steps: int, z: int) -> list[_Hypothesis]:
    """The birth at z, and then its rivals."""
    step, zeros, joined = np.arange(steps), np.zeros(steps, int), np.ones(steps - 1)
    nothing = _Hypothesis(zeros, zeros[1:], zeros, joined)
    if kind == "tl-hcrf":
        return [_Hypothesis(1 + (step >= z), 2 + np.sign(step[1:] - z), zeros, joined), nothing]
    if kind == "hcrf":
        return [_Hypothesis(zeros + 1, zeros[1:] + 1, zeros, joined), nothing]
    if kind == "edcrf":
        times = [z, *(other for other in range(1, steps) if other != z)]
        return [*(_Hypothesis(1 + (step >= t), zeros[1:], 1 + (step >= t), joined) for t in times), nothing]
    chain = 1 + (step >= z) + (step >= (z + steps) // 2)
    nothing = nothing._replace(joined=1.0 - np.diff(chain))
    return [nothing._replace(blocks=chain), nothing]


def _infer(crf: BirthCrf, windows: Floats, y: _Hypothesis, with_pairs: bool) -> tuple[Floats, Floats, Floats]:
    (count, steps, _), states = windows.shape, len(crf.state)
    is_barred = np.arange(states) * _BLOCKS.get(crf.kind, 1) // states != y.blocks[:, None]
    unary = windows @ crf.state.T + crf.sublabel[y.sublabels] + IMPOSSIBLE * is_barred
    pairwise = crf.transition[y.transitions] * y.joined[:, None, None]
    return forward_backward(unary, pairwise, np.full(count, steps), with_pairs)
