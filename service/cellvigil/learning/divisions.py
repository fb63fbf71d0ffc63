"""Teaches divisions from clips."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from msgspec import structs

from cellvigil.analysis.detection.cells import Cells, Finder
from cellvigil.analysis.detection.heads import EVENT_SPAN_S
from cellvigil.analysis.detection.proposals import traits_of
from cellvigil.analysis.events.cascade import score
from cellvigil.analysis.observation import follow_ahead, take
from cellvigil.analysis.parts import PROPOSERS, finder_of
from cellvigil.analysis.tracking.packing import NOBODY
from cellvigil.arrays import Floats, Ints
from cellvigil.learning.clips import EVENT_RADIUS_PX, Clip
from cellvigil.learning.examples import Remembered, Survey, survey
from cellvigil.learning.fitting import fit_births
from cellvigil.learning.movies import UNKNOWN
from cellvigil.learning.perceptrons import fit_perceptron
from cellvigil.learning.scoring import EVENT_FRAMES
from cellvigil.model import Model, Weights

_TRAIT_HIDDEN = (12,)


@dataclass(frozen=True)
class _Divisions:
    survey: Survey
    clip: Clip
    chosen: set[tuple[int, ...]]  # the index of the frame, and the family, that tells each labelled division best

    @classmethod
    def of(cls, finder: Finder, weights: Weights, clip: Clip) -> "_Divisions":
        seen = survey(finder, clip.footage, clip.interval_s, weights)
        divisions, frames = cls(seen, clip, set()), np.array([observation.frame for observation in seen.observations])
        for event in clip.events[clip.answers]:
            rivals: list[tuple[Any, ...]] = [
                (merit, at, *family)
                for at in np.flatnonzero(np.abs(frames - event[0]) <= clip.tolerance).tolist()
                for merit, family in divisions._merits(weights, at, event)
            ]
            divisions.chosen.update([max(rivals)[1:]] if rivals else [])
        return divisions

    def traits(self) -> Iterator[tuple[Floats, Floats]]:
        """For each frame: the cells' looks, and whether each is a mother, splitting or newborn."""
        observations, clip = self.survey.observations, self.clip
        span = max(1, round(EVENT_SPAN_S / max(clip.interval_s, 240) / 1.5))
        targets = [np.full((len(s.cells), 3), 0.0 if s.frame in clip.complete else UNKNOWN) for s in observations]
        for seen, own in zip(observations, targets, strict=True):
            for event, answer in zip(clip.events, clip.answers, strict=True):
                if abs(seen.frame - event[0]) <= (2 * span + EVENT_FRAMES if answer else 1):
                    near = np.linalg.norm(seen.cells.centres - seen.view.origin - event[1:], axis=1) < EVENT_RADIUS_PX
                    own[near] = UNKNOWN if answer else 0
        for at, mother, *daughters in self.chosen:
            row = np.array([mother])
            for back in range(1, min(span, at) + 1):
                targets[at - back][row[row != NOBODY], :2] = 1, back == 1
                row = take(observations[at - back].back, row, NOBODY)
            for ahead, rows in enumerate(follow_ahead(observations[at : at + span], np.array(daughters))):
                targets[at + ahead][rows[rows != NOBODY]] = 0, ahead == 0, 1
        for seen, own in zip(observations, targets, strict=True):
            assert seen.cells.looks is not None
            yield seen.cells.looks, own

    def _merits(self, weights: Weights, at: int, event: Floats) -> Iterator[tuple[float, list[int]]]:
        """How well each family near an event tells it. Before there are filters, its place and its time must do."""
        seen, now = self.survey, self.survey.observations[at]
        rows = np.flatnonzero(self._is_near(at, seen.families[at], event[None]))
        families, late = seen.families[at][rows], abs(now.frame - event[0]) * EVENT_FRAMES / self.clip.tolerance
        if weights.patch_filter.weights.size:
            merits = score(weights.patch_filter, np.hstack([seen.basic[at][rows], seen.patches[at][rows]]))
        else:
            off = now.cells.centres[families[:, 1:]].mean(axis=1) - now.view.origin - event[1:]
            merits = (
                2 * (now.back[families[:, 2]] == NOBODY) - np.linalg.norm(off, axis=1) / 1.5 - seen.basic[at][rows, 0]
            )
        return zip((merits - late).tolist(), families.tolist(), strict=True)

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
        events = events[np.abs(events[:, 0] - seen.frame) <= self.clip.tolerance]
        return np.asarray((np.linalg.norm(places[:, None] - events[:, 1:], axis=2) < EVENT_RADIUS_PX).any(axis=1))


class DivisionLearner:
    """Without a network, the traits of cells are learned too, from their looks."""

    def __init__(self, model: Model, clips: Sequence[Clip]) -> None:
        finder = finder_of(model)
        self._examples = [_Divisions.of(finder, model.weights, clip) for clip in clips]

    def fit(self, model: Model, kept_back: int | None) -> Model:
        if not (chosen := [example for example in self._examples if example.clip.fold != kept_back]):
            return model
        if model.weights.profile in PROPOSERS:
            looks, targets = map(np.concatenate, zip(*(part for e in chosen for part in e.traits()), strict=True))
            known = model.weights.knows("traits")
            variance = 0.01 if not known or np.nansum(targets[:, 1]) > 300 else 0.001
            model = model.with_learned("traits", fit_perceptron(looks, targets, known, _TRAIT_HIDDEN, variance))
            traits = partial(_traits, model.weights)
            chosen = [_Divisions.of(Remembered(e.survey.observations, traits), model.weights, e.clip) for e in chosen]
        weights = model.weights
        basic, patch, births = fit_births(
            chosen, weights if weights.births.state.size else None, kind=weights.births.kind
        )
        return Model(model.network, structs.replace(weights, basic_filter=basic, patch_filter=patch, births=births))


def _traits(weights: Weights, cells: Cells) -> Floats:
    assert cells.looks is not None
    return traits_of(cells.looks, weights)
