"""Teaches deaths from clips. The model moves no further from what it knew than the labels demand."""

from collections.abc import Iterator, Sequence

import numpy as np
from scipy.special import expit

from cellvigil.analysis.crf.states import DEAD_LOGIT
from cellvigil.analysis.detection.heads import Trait
from cellvigil.analysis.detection.network import Detector
from cellvigil.analysis.observation import Observation, take
from cellvigil.analysis.parts import finder_of
from cellvigil.analysis.tracking.packing import NOBODY
from cellvigil.arrays import Floats, Ints
from cellvigil.learning.clips import EVENT_RADIUS_PX, Clip
from cellvigil.learning.examples import sights
from cellvigil.learning.fitting import fit_logistic
from cellvigil.learning.grafting import with_trait_features, with_trait_head
from cellvigil.learning.movies import UNKNOWN
from cellvigil.learning.perceptrons import fit_perceptron
from cellvigil.model import Model

_SURELY_DEAD_S, _SURELY_ALIVE_S = 2 * 3600.0, 1800.0  # after and before a death's label
_CLEARLY_SPREAD = -1.0  # logit
_MOST_BYSTANDERS, _BYSTANDER = 20_000, 0.03  # the latter is its weight, against 1 for a label
_VARIANCE, _HIDDEN = 0.01, (16,)


class DeathLearner:
    """Corrects the traits `dead` and `rounded` by a linear map of the features behind them."""

    def __init__(self, model: Model, clips: Sequence[Clip]) -> None:
        detector = Detector(with_trait_features(model.network), model.weights.zoom)
        parts = [
            (traits, dead, weights, np.full(len(dead), clip.fold))
            for clip in clips
            for traits, dead, weights in _life_and_death(detector, clip, _MOST_BYSTANDERS // len(clips))
        ]
        self._traits, self._dead, self._weights, self._folds = map(np.concatenate, zip(*parts, strict=True))

    def fit(self, model: Model, kept_back: int | None) -> Model:
        chosen = self._folds != kept_back
        if not chosen.any():
            return model
        traits, dead, weights = self._traits[chosen], self._dead[chosen], self._weights[chosen]
        features, rounded = traits[:, len(Trait) :].astype(float), traits[:, Trait.ROUNDED]
        head, bias = np.zeros((features.shape[1], len(Trait))), np.zeros(len(Trait))
        for trait, targets, offsets in (
            (Trait.DEAD, dead, traits[:, Trait.DEAD] - DEAD_LOGIT),
            (Trait.ROUNDED, np.maximum(dead, expit(rounded - DEAD_LOGIT)), rounded - DEAD_LOGIT),
        ):
            head[:, trait], bias[trait] = fit_logistic(features, targets, offsets, _VARIANCE, weights)
        return model.with_network(with_trait_head(model.network, head, bias))


class SplitLearner:
    """The SVM that tells dead stretches of a track from living ones. It is transductive (Huh 2013, 4.2.2): cells
    without a label count ever more for the side that they are on, which moves the margin away from them."""

    def __init__(self, model: Model, clips: Sequence[Clip]) -> None:
        parts = [(*part, np.full(len(part[0]), clip.fold)) for clip in clips for part in _stretches(model, clip)]
        self._looks, self._dead, self._folds = map(np.concatenate, zip(*parts, strict=True))

    def fit(self, model: Model, kept_back: int | None) -> Model:
        chosen, known = self._folds != kept_back, model.weights.knows("dead")
        looks, dead = self._looks[chosen], self._dead[chosen, None]
        worth = np.where(dead[:, 0] == 1, np.sqrt(np.sum(dead == 0) / max(np.sum(dead == 1), 1)).clip(1, 6), 1)
        svm, is_unlabelled = (
            fit_perceptron(looks, dead, known, _HIDDEN, _VARIANCE, worth, is_svm=True),
            np.isnan(dead[:, 0]),
        )
        for share in (0.03, 0.1, 0.3) if is_unlabelled.any() else ():
            weights = np.where(is_unlabelled, share * min(1, (~is_unlabelled).sum() / is_unlabelled.sum()), worth)
            guessed = np.where(np.isnan(dead), svm(looks) > 0, dead)
            svm = fit_perceptron(looks, guessed, known or svm, _HIDDEN, _VARIANCE, weights, is_svm=True)
        return model.with_learned("dead", svm)


def _stretches(model: Model, clip: Clip) -> Iterator[tuple[Floats, Floats]]:
    """For each frame: the cells' looks, and whether each is dead or UNKNOWN."""
    seen = [sight.observation for sight in sights(finder_of(model), clip.footage, clip.interval_s)]
    paths = np.array([_path(seen, event) for event in clip.events], int).reshape(-1, len(seen))
    known = model.weights.knows("dead")
    for at, now in enumerate(seen):
        assert now.cells.looks is not None
        looks = now.cells.looks
        # A complete list leaves out the cells that were dead before it began.
        is_alive = np.full(len(looks), now.frame in clip.complete) & (known(looks)[:, 0] < 0 if known else True)
        dead, rows = np.where(is_alive, 0, UNKNOWN), paths[:, at]
        since_s, margin_s = (now.frame - clip.events[:, 0]) * clip.interval_s, 900 if clip.is_timed else 3600
        told = np.where(clip.answers & (np.abs(since_s) < margin_s), UNKNOWN, clip.answers & (since_s > 0))
        is_told = (rows != NOBODY) & (since_s > -3 * margin_s)
        dead[rows[is_told]] = told[is_told]
        yield looks, dead


def _life_and_death(detector: Detector, clip: Clip, most_bystanders: int) -> Iterator[tuple[Floats, Floats, Floats]]:
    """For each frame: the traits of some cells, how dead each is, and how much that counts."""
    seen = [sight.observation for sight in sights(detector, clip.footage, clip.interval_s)]
    looks = [expit(now.cells.deadness - DEAD_LOGIT) for now in seen]
    is_spread = [now.cells.traits[:, Trait.ROUNDED] < _CLEARLY_SPREAD for now in seen]
    revives = is_spread[-1:]
    for at in range(len(seen) - 2, -1, -1):  # what is spread later on is alive now
        revives.insert(0, is_spread[at] | take(revives[0], seen[at + 1].follow(np.arange(len(looks[at]))), False))
    paths = np.array([_path(seen, event) for event in clip.events], int).reshape(-1, len(seen))
    # "No death" may also mean that it was dead before. Only a cell that was seen alive is taken to have stayed so.
    began_alive = np.array([take(looks[at], paths[:, at], 1) for at in range(len(seen) // 4 + 1)]).mean(axis=0) < 0.2
    rng, was_alive, pace = np.random.default_rng(0), np.empty(0, bool), min(clip.interval_s / 600, 3)
    for at, now in enumerate(seen):
        # Bystanders keep the rest of the model in place. What was alive, and is not in a complete list, still is.
        was_alive = is_spread[at] | (take(was_alive, now.back, False) & (now.frame in clip.complete))
        rows, is_seen = paths[paths[:, at] != NOBODY, at], paths[:, at] != NOBODY
        was_alive[rows] = False
        is_alive = was_alive | (revives[at] & (looks[at] < 0.9))
        dead = np.where(is_alive, 0, looks[at])
        weights = np.where(is_alive & ~is_spread[at], 0.5, _BYSTANDER * (is_alive | (np.abs(looks[at] - 0.5) > 0.4)))
        weights *= rng.random(len(weights)) < most_bystanders / len(seen) / max(len(weights), 1) + ~is_spread[at]

        since_s = (now.frame - clip.events[:, 0]) * clip.interval_s
        after = np.clip((since_s + clip.is_timed * 3600) / _SURELY_DEAD_S, 0, 1) * (since_s < 6 * 3600)
        before = clip.is_timed * (since_s < -_SURELY_ALIVE_S)
        sureness = np.where(clip.answers, np.where(since_s >= 0, after, before), began_alive)[is_seen]
        told = rows[sureness > 0]
        dead[told], weights[told] = (clip.answers & (since_s >= 0))[is_seen][sureness > 0], sureness[sureness > 0]
        yield now.cells.traits[weights > 0], dead[weights > 0], pace * weights[weights > 0]


def _path(seen: Sequence[Observation], event: Floats) -> Ints:
    """The row of an event's cell in each observation. A dying cell hardly moves, so the nearest one is followed."""
    start, path = int(np.abs([s.frame - event[0] for s in seen]).argmin()), np.full(len(seen), NOBODY)
    for indices in (range(start, len(seen)), range(start, -1, -1)):
        place, reach = event[1:] + seen[start].view.origin, EVENT_RADIUS_PX
        for at in indices:
            distances = np.linalg.norm(seen[at].cells.centres - place, axis=1)
            if distances.min(initial=np.inf) < reach:
                path[at] = distances.argmin()
                place, reach = seen[at].cells.centres[path[at]], 0.6 * EVENT_RADIUS_PX
    return path
