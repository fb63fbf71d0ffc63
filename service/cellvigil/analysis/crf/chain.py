"""Forward-backward on chains, in log space. Every CRF in cellvigil is a choice of potentials for this kernel."""

import math

import numpy as np

from cellvigil.arrays import Floats, Ints, kernel

IMPOSSIBLE = -1e4  # a log-potential; finite, so that sums of them stay numbers


@kernel
def _log_sum_exp(first: Floats, second: Floats) -> float:
    """log Σ exp(first + second)"""
    top = -np.inf
    for k in range(len(first)):
        top = max(top, first[k] + second[k])
    total = 0.0
    for k in range(len(first)):
        total += math.exp(first[k] + second[k] - top)
    return top + math.log(total)


@kernel
def forward_backward(unary: Floats, pairwise: Floats, lengths: Ints, with_pairs: bool) -> tuple[Floats, Floats, Floats]:
    """For N chains of up to T steps over S states, where

        P(h) = exp(Σ_t unary[t, h_t] + Σ_t pairwise[t, h_t, h_t+1]) / Z

    with `unary` (N, T, S) and `pairwise` (T − 1, S, S), return log Z (N,), P(h_t) (N, T, S) and, if asked,
    P(h_t, h_t+1) (N, T − 1, S, S). The marginals are also the derivatives of log Z by the potentials.
    Steps past a chain's length have zero marginals.
    """
    chains, steps, states = unary.shape
    log_z, marginals = np.zeros(chains), np.zeros((chains, steps, states))
    pairs = np.zeros((chains if with_pairs else 0, steps - 1, states, states))
    alpha, beta, ahead = np.empty((steps, states)), np.empty((steps, states)), np.empty(states)
    for n in range(chains):
        last = lengths[n] - 1
        alpha[0], beta[last] = unary[n, 0], 0.0
        for t in range(last):  # α_t+1(j) = unary_t+1(j) + log Σ_i exp(α_t(i) + pairwise_t(i, j))
            for j in range(states):
                alpha[t + 1, j] = unary[n, t + 1, j] + _log_sum_exp(alpha[t], pairwise[t, :, j])
        log_z[n] = _log_sum_exp(alpha[last], beta[last])
        for t in range(last - 1, -1, -1):  # β_t(i) = log Σ_j exp(pairwise_t(i, j) + unary_t+1(j) + β_t+1(j))
            for j in range(states):
                ahead[j] = unary[n, t + 1, j] + beta[t + 1, j]
            for i in range(states):
                beta[t, i] = _log_sum_exp(ahead, pairwise[t, i])
                for j in range(states if with_pairs else 0):
                    pairs[n, t, i, j] = math.exp(alpha[t, i] + pairwise[t, i, j] + ahead[j] - log_z[n])
        for t in range(last + 1):
            for i in range(states):
                marginals[n, t, i] = math.exp(alpha[t, i] + beta[t, i] - log_z[n])
    return log_z, marginals, pairs
