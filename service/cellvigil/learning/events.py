"""Teaches divisions and deaths from clips. The model moves no further from what it knew than the labels demand."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from msgspec import structs
from scipy.special import expit

from cellvigil.analysis.crf.states import REAL_DEAD_LOGIT
from cellvigil.analysis.detection.heads import Trait
from cellvigil.analysis.detection.network import Detector
from cellvigil.analysis.events.cascade import score
from cellvigil.analysis.observation import Observation, take
from cellvigil.analysis.tracking.packing import NOBODY
from cellvigil.arrays import Floats, Ints
from cellvigil.learning.clips import EVENT_RADIUS_PX, Clip
from cellvigil.learning.examples import Survey, sights, survey
from cellvigil.learning.fitting import fit_births, fit_logistic
from cellvigil.learning.grafting import with_trait_features, with_trait_head
from cellvigil.learning.movies import UNKNOWN
from cellvigil.learning.scoring import EVENT_FRAMES
from cellvigil.model import Model, Weights

_SURELY_DEAD_S, _SURELY_ALIVE_S = 2 * 3600.0, 1800.0  # after and before a death's label
_CLEARLY_SPREAD = -1.0  # logit
_MOST_BYSTANDERS, _BYSTANDER = 20_000, 0.03  # the latter is its weight, against 1 for a label
_VARIANCE = 0.01


@dataclass(frozen=True)
class _Divisions:
    survey: Survey
    clip: Clip
    chosen: set[tuple[int, ...]]  # the index of the frame, and the family, that tells each labelled division best

    @classmethod
    def of(cls, detector: Detector, weights: Weights, clip: Clip) -> "_Divisions":
        divisions = cls(survey(detector, clip.footage, clip.interval_s), clip, set())
        seen = divisions.survey
        for event in clip.events[clip.answers]:
            rivals = [
                (merit - abs(observation.frame - event[0]), at, *seen.families[at][row])
                for at, observation in enumerate(seen.observations)
                if abs(observation.frame - event[0]) <= EVENT_FRAMES
                for row in np.flatnonzero(divisions._is_near(at, seen.families[at], event[None]))
                for merit in [score(weights.patch_filter, np.hstack([seen.basic[at][row], seen.patches[at][row]]))]
            ]
            divisions.chosen.update([max(rivals)[1:]] if rivals else [])
        return divisions

    def labels(self, at: int, families: Ints) -> Floats:
        clip = self.clip
        is_false = self._is_near(at, families, clip.events[~clip.answers])
        is_false |= self.survey.observations[at].frame in clip.complete
        labels = np.where(is_false & ~self._is_near(at, families, clip.events[clip.answers]), 0, UNKNOWN)
        labels[[(at, *family) in self.chosen for family in families.tolist()]] = 1
        return labels

    def _is_near(self, at: int, families: Ints, events: Floats) -> Floats:
        seen = self.survey.observations[at]
        places = seen.cells.centres[families[:, 1:]].mean(axis=1) - seen.view.origin
        events = events[np.abs(events[:, 0] - seen.frame) <= EVENT_FRAMES]
        return np.asarray((np.linalg.norm(places[:, None] - events[:, 1:], axis=2) < EVENT_RADIUS_PX).any(axis=1))


class DivisionLearner:
    def __init__(self, model: Model, clips: Sequence[Clip]) -> None:
        detector = Detector(model.network, model.weights.zoom)
        self._examples = [_Divisions.of(detector, model.weights, clip) for clip in clips]

    def fit(self, model: Model, kept_back: int | None) -> Model:
        if not (chosen := [e for e in self._examples if e.clip.fold != kept_back and len(e.clip.footage) > 1]):
            return model
        basic, patch, births = fit_births(chosen, model.weights)
        return Model(
            model.network, structs.replace(model.weights, basic_filter=basic, patch_filter=patch, births=births)
        )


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
            (Trait.DEAD, dead, traits[:, Trait.DEAD] - REAL_DEAD_LOGIT),
            (Trait.ROUNDED, np.maximum(dead, expit(rounded - REAL_DEAD_LOGIT)), rounded - REAL_DEAD_LOGIT),
        ):
            head[:, trait], bias[trait] = fit_logistic(features, targets, offsets, _VARIANCE, weights)
        return model.with_network(with_trait_head(model.network, head, bias))


def _life_and_death(detector: Detector, clip: Clip, most_bystanders: int) -> Iterator[tuple[Floats, Floats, Floats]]:
    """For each frame: the traits of some cells, how dead each is, and how much that counts."""
    seen = [sight.observation for sight in sights(detector, clip.footage, clip.interval_s)]
    looks = [expit(now.cells.deadness - REAL_DEAD_LOGIT) for now in seen]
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
