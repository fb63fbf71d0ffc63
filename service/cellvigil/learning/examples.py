"""What the network sees in labelled movies, paired with the truth: the examples that the later stages learn from."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Protocol

import cv2
import numpy as np
from msgspec import structs
from scipy.optimize import linear_sum_assignment
from scipy.spatial.distance import cdist

from cellvigil.analysis.crf.states import FEATURES, state_features
from cellvigil.analysis.detection.cells import Cells, Finder
from cellvigil.analysis.events.cascade import basic_features, patch_features, screen
from cellvigil.analysis.imaging.drift import measure_drift
from cellvigil.analysis.imaging.flatfield import quantise
from cellvigil.analysis.observation import Observation, Sight, View, follow_ahead, observe, take
from cellvigil.analysis.tracking.lineage import NO_TRACK, rows_of
from cellvigil.analysis.tracking.packing import NOBODY
from cellvigil.arrays import Bools, Floats, Image, Ints
from cellvigil.frames import Stamp
from cellvigil.learning.movies import UNKNOWN, LabelledFrame, LabelledMovie
from cellvigil.model import Perceptron, Weights

_TOLERANCE_S = 1800.0  # by which a birth may be seen earlier or later than it was labelled
_CHAIN_STEPS = 18


Footage = Sequence[tuple[int, Image]]  # frame numbers and quantised images


@dataclass(frozen=True)
class Survey:
    """One pass of a detector over a movie. Each list has an entry per frame."""

    interval_s: float
    observations: list[Observation]
    families: list[Ints]  # all that the screening lets through
    basic: list[Floats]
    patches: list[Floats]


class Judged(Protocol):
    """A survey, and what is known of its divisions."""

    @property
    def survey(self) -> Survey: ...

    def labels(self, at: int, families: Ints) -> Floats:
        """1 for a family that is a division, 0 for one that is not, UNKNOWN where the labels are silent."""


@dataclass(frozen=True)
class Viewing:
    """The survey of a movie with true tracks."""

    movie: LabelledMovie
    survey: Survey
    true_tracks: list[Ints]  # of each cell, or NO_TRACK

    @property
    def observations(self) -> list[Observation]:
        return self.survey.observations

    def labels(self, at: int, families: Ints) -> Floats:
        movie, seen = self.movie, self.observations[at]
        tolerance = max(1, round(_TOLERANCE_S / movie.interval_s))
        paths = follow_ahead(self.observations[at : at + tolerance + 1], families[:, 1:].ravel())
        later = np.array([take(true, path) for true, path in zip(self.true_tracks[at:], paths, strict=False)])
        labels = np.zeros(len(families))
        for row, (mother, first, second) in enumerate(families):
            track = int(self.true_tracks[at - 1][mother])
            for parent in {track, movie.parents.get(track, NO_TRACK)} & movie.daughters.keys():
                daughters = movie.daughters[parent]
                born = min(movie.spans[daughter][0] for daughter in daughters)
                step = min(max(born - at, 0), len(later) - 1)
                right = np.isin(later[step : step + 2, 2 * row : 2 * row + 2], daughters).all(axis=1).any()
                already_apart = at > 0 and np.isin(self.true_tracks[at - 1], daughters).sum() > 1
                both_known = NOBODY not in seen.back[[first, second]]
                if right and abs(at - born) <= tolerance and not (both_known and (already_apart or at == born)):
                    labels[row] = 1
                elif right and abs(at - born) <= tolerance:
                    labels[row] = UNKNOWN
        places = seen.cells.centres[families[:, 1:]].mean(axis=1) - seen.view.origin
        starts = movie.unexplained_starts[np.abs(movie.unexplained_starts[:, 0] - at) <= tolerance, 1:]
        labelled = movie.frames[at].labelled
        columns, rows = np.rint(places).astype(int).T
        margin = np.minimum(places, np.array(labelled.shape[::-1]) - places).min(axis=1) < 25
        silent = (cdist(places, starts) < 16).any(axis=1) | ~labelled[rows, columns] | margin & ~labelled[0].all()
        return np.where(silent & (labels == 0), UNKNOWN, labels)

    def state_chains(self) -> tuple[Floats, Ints, Bools]:
        """Stretches along the provisional links, mistakes and all: features (N, T, F), lengths, and the states
        (N, T, 3) that the labels allow. One that strays from a corpse to a living cell was never dead.
        """
        steps, stretches = _CHAIN_STEPS, []
        for start, first in enumerate(self.observations):
            rows = np.flatnonzero((first.back == NOBODY) | (start % steps == 0))
            paths = follow_ahead(self.observations[start : start + steps - start % steps], rows)
            features, labels = np.zeros((len(rows), steps, FEATURES)), np.full((2, len(rows), steps), UNKNOWN)
            for step, path in enumerate(paths):
                frame = self.movie.frames[start + step]
                features[:, step] = take(state_features(self.observations[start + step].cells), path)
                true = rows_of(frame.tracks, take(self.true_tracks[start + step], path, NO_TRACK))
                labels[:, :, step] = [take(label, true, UNKNOWN) for label in (frame.rounded, frame.dead)]
            rounded, dead = labels
            is_alive = np.logical_or.accumulate(dead[:, ::-1] == 0, axis=1)[:, ::-1]
            may_live = is_alive | (dead != 1)
            allowed = np.dstack([may_live & (rounded != 1), may_live & (rounded != 0), ~is_alive])
            stretches.append((features, (paths != NOBODY).sum(axis=0), allowed))
        features, lengths, allowed = (np.concatenate(part) for part in zip(*stretches, strict=True))
        return features, lengths, allowed


class Remembered:
    """A finder that gives the cells of a movie again, in their order, perhaps with other traits."""

    def __init__(
        self, seen: Sequence[Observation], traits: Callable[[Cells], Floats] = lambda cells: cells.traits
    ) -> None:
        self._observations, self._traits = iter(seen), traits

    def find(self, images: Sequence[Image]) -> tuple[Cells, Ints]:
        seen = next(self._observations)
        centres = (seen.cells.centres - seen.view.origin).astype(np.float32)
        return structs.replace(seen.cells, centres=centres, traits=self._traits(seen.cells)), np.empty((0, 0), int)


def views(footage: Footage) -> Iterator[tuple[Image, View, Ints]]:
    """Each image, where it lies, and its drift since the one before."""
    for at, (frame, image) in enumerate(footage):
        drift = measure_drift(footage[max(at - 1, 0)][1], image).shift
        yield image, View.of(Stamp("", "", frame, 0.0), image, image), drift


def sights(
    detector: Finder, footage: Footage, interval_s: float, migration: Perceptron | None = None
) -> Iterator[Sight]:
    sight: Sight | None = None
    for image, view, drift in views(footage):
        before, earlier = (sight.observation, sight.images) if sight else (None, [])
        yield (sight := observe(detector, migration, image, view, before, earlier, drift, interval_s))


def survey(detector: Finder, footage: Footage, interval_s: float, weights: Weights | None = None) -> Survey:
    seen = Survey(interval_s, [], [], [], [])
    for sight in sights(detector, footage, interval_s, weights.knows("migration") if weights else None):
        before = seen.observations[-1] if seen.observations else None
        families = screen(before, sight.observation, weights) if before else np.empty((0, 3), int)
        seen.observations.append(sight.observation)
        seen.families.append(families)
        seen.basic.append(basic_features(before or sight.observation, sight.observation, families))
        seen.patches.append(patch_features(replace(sight, images=sight.images * 2), families))
    return seen


def view_movie(detector: Finder, movie: LabelledMovie, weights: Weights | None = None) -> Viewing:
    footage = [(index, quantise(frame.contrast.astype(np.float32))) for index, frame in enumerate(movie.frames)]
    seen = survey(detector, footage, movie.interval_s, weights)
    return Viewing(movie, seen, list(map(_true_tracks, seen.observations, movie.frames)))


def disguise(movie: LabelledMovie, stride: int, rng: np.random.Generator) -> LabelledMovie:
    """Every `stride`-th frame, mirrored and at another scale, focus and contrast.

    The network has learned the movie as it is. Disguised, the movie draws mistakes from it, as a new one would.
    """
    zoom, gain, blur = rng.lognormal(0, 0.13), rng.lognormal(-0.1, 0.3), rng.uniform(0.1, 0.9)
    flip = rng.choice([-1, 1], 2)
    size = np.rint(np.array(movie.frames[0].contrast.shape[::-1]) * zoom).astype(int)
    warp = np.column_stack([np.diag(flip * zoom), (flip < 0) * (size - 1)])
    frames = []
    for frame in movie.frames[int(rng.integers(stride)) :: stride]:
        contrast = cv2.warpAffine(frame.contrast.astype(np.float32), warp, size.tolist(), flags=cv2.INTER_CUBIC)
        noise = 0.01 * rng.standard_normal(contrast.shape, np.float32)
        frames.append(
            replace(
                frame,
                contrast=(gain * cv2.GaussianBlur(contrast, (0, 0), blur) + noise).astype(np.float16),
                labelled=cv2.warpAffine(frame.labelled.astype(np.uint8), warp, size.tolist()) > 0,
                centres=frame.centres @ warp[:, :2].T + warp[:, 2],
                radii=frame.radii * zoom,
            )
        )
    return LabelledMovie(frames, movie.interval_s * stride, movie.parents)


def _true_tracks(seen: Observation, frame: LabelledFrame) -> Ints:
    distance = cdist(seen.cells.centres - seen.view.origin, frame.centres)
    near = distance <= np.maximum(7, frame.radii)
    cell, dot = linear_sum_assignment(np.where(near, distance, 1e6))
    tracks = np.full(len(seen.cells), NO_TRACK)
    tracks[cell] = np.where(near[cell, dot], frame.tracks[dot], NO_TRACK)
    return tracks
