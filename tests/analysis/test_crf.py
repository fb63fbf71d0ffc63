"""The CRFs against enumeration of every path, and their gradients against finite differences."""

import itertools

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from msgspec import structs
from scipy.special import logsumexp

from cellvigil.analysis.crf import hidden, states
from cellvigil.analysis.crf.chain import forward_backward
from cellvigil.model import BirthCrf, StateCrf

seeds = st.integers(0, 2**32)


@given(seeds, st.integers(1, 5), st.integers(1, 3), st.sampled_from([1, 300]))
def test_chain_kernel_matches_enumeration(seed, steps, count, scale):
    rng = np.random.default_rng(seed)
    unary, pairwise = rng.normal(0, scale, (3, steps, count)), rng.normal(0, scale, (steps - 1, count, count))
    lengths = rng.integers(1, steps + 1, 3)
    log_z, marginals, pairs = forward_backward(unary, pairwise, lengths, True)
    for n, length in enumerate(lengths):
        paths, at = np.array(list(itertools.product(range(count), repeat=length))), np.arange(length)
        scores = unary[n, at, paths].sum(axis=1) + pairwise[at[:-1], paths[:, :-1], paths[:, 1:]].sum(axis=1)
        singles, doubles = np.zeros_like(marginals[n]), np.zeros_like(pairs[n])
        for path, weight in zip(paths, np.exp(scores - logsumexp(scores)), strict=True):
            singles[at, path] += weight
            doubles[at[:-1], path[:-1], path[1:]] += weight
        assert log_z[n] == pytest.approx(logsumexp(scores))
        np.testing.assert_allclose(marginals[n], singles, atol=1e-9)
        np.testing.assert_allclose(pairs[n], doubles, atol=1e-9)


def random_birth_crf(rng):
    return BirthCrf(rng.normal(size=(2, 3)), rng.normal(size=(4, 2, 2)), rng.normal(size=(3, 2)))


def random_state_crf(rng):
    shapes = (3, states.FEATURES), 3, (2, 3, 3), (2, states.ONSET_FEATURES)
    emission, initial, transition, onset = (rng.normal(size=shape) for shape in shapes)
    return StateCrf(emission, initial, transition * (1 - np.eye(3)), onset)


@given(seeds, st.integers(1, 4))
def test_hidden_matches_the_thesis_equation(seed, z):
    rng = np.random.default_rng(seed)
    crf, window = random_birth_crf(rng), rng.normal(size=(5, 3))

    def log_weight(labels):
        kinds = ["NN", "BB", "BA", "AA"]
        return logsumexp(
            [
                sum(window[j] @ crf.state[h[j]] + crf.sublabel["NBA".index(labels[j]), h[j]] for j in range(5))
                + sum(crf.transition[kinds.index(labels[j : j + 2]), h[j], h[j + 1]] for j in range(4))
                for h in itertools.product(range(2), repeat=5)
            ]
        )

    birth, none = log_weight("B" * z + "A" * (5 - z)), log_weight("NNNNN")
    assert hidden.birth_probability(crf, window[None], z)[0] == pytest.approx(np.exp(birth - np.logaddexp(birth, none)))


@given(seeds, st.sampled_from([states.UNSEEN, states.SPREAD, states.ROUNDED, states.DEAD]))
def test_state_crf_matches_enumeration_of_the_paths_without_resurrection(seed, before):
    rng, is_new = np.random.default_rng(seed), before == states.UNSEEN
    crf, whole = random_state_crf(rng), np.column_stack([np.ones(6), rng.normal(size=(6, 2))])
    earlier, features, past = whole[2 * is_new : 2], whole[2:], np.zeros((1, states.FEATURES))
    for step in earlier:
        past = states.remember(past, step[None], 600)

    def faded(steps):
        return np.average(steps, axis=0, weights=np.exp(-np.arange(len(steps)) / 2))[1:]

    def onset(t):
        onward = [*features[t, 1:], faded(features[t:])[1]]
        if is_new and t == 0:
            return crf.onset[0, 5:] @ onward
        return crf.onset[0, :5] @ [*faded(np.vstack([earlier, features[:t]])[::-1]), *onward]

    start, expected = crf.initial if is_new else crf.transition[0, before], np.zeros((4, 3))
    for path in itertools.product(range(3), repeat=4):
        if all(b == states.DEAD for a, b in itertools.pairwise((before, *path)) if a == states.DEAD):
            score = start[path[0]] + sum(features[t] @ crf.emission[s] for t, s in enumerate(path))
            score += onset(path.index(states.DEAD)) if states.DEAD in path else 0
            expected[range(4), path] += np.exp(
                score + sum(crf.transition[0][pair] for pair in itertools.pairwise(path))
            )
    chains = states.Chains(features[None], np.array([4]), np.ones((1, 4, 3), bool), np.array([before]), past, 600)
    np.testing.assert_allclose(states.state_probabilities(crf, chains)[0], expected / expected[0].sum(), atol=1e-9)


def assert_gradient(objective, crf):
    for array, slope in zip(structs.astuple(crf), structs.astuple(objective(crf)[1]), strict=True):
        for index in np.ndindex(array.shape) if isinstance(array, np.ndarray) else ():
            array[index] += 1e-5
            above = objective(crf)[0]
            array[index] -= 2e-5
            below = objective(crf)[0]
            array[index] += 1e-5
            assert slope[index] == pytest.approx((above - below) / 2e-5, abs=1e-5)


@pytest.mark.parametrize("kind", hidden.HIDDEN_STATES)
def test_hidden_gradient(kind):
    rng = np.random.default_rng(0)
    windows, births = rng.normal(size=(6, 6, 3)), np.arange(6) % 2 == 0
    crf = BirthCrf(*(rng.normal(size=shape) for shape in ((4, 3), (4, 4, 4), (3, 4))), kind)
    assert_gradient(lambda crf: hidden.loss_and_gradient(crf, windows, 2, births), crf)


@pytest.mark.parametrize("interval_s", [120, 3600])
def test_state_crf_gradient(interval_s):
    rng = np.random.default_rng(0)
    features, lengths = rng.normal(size=(4, 5, states.FEATURES)), np.array([5, 1, 3, 5])
    allowed = rng.random((4, 5, 3)) < 0.5
    allowed[:, :, states.ROUNDED] = True
    before, past = np.full(4, states.UNSEEN), np.zeros((4, states.FEATURES))
    features[:, :, 0] = 1
    chains = states.Chains(features, lengths, allowed, before, past, interval_s)
    assert_gradient(lambda crf: states.loss_and_gradient(crf, chains), random_state_crf(rng))
