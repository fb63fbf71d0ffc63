"""Labels each final track with its states. A death is a track's first `dead` state."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
from msgspec import Struct, field
from scipy.special import expit

from cellvigil.analysis.crf.states import DEAD, DEAD_LOGIT, FEATURES, UNSEEN, Chains, remember, state_features
from cellvigil.analysis.events.stain import Onset
from cellvigil.analysis.observation import Observation, View, follow_ahead, take
from cellvigil.analysis.tracking.lineage import NO_TRACK, Advance, Lineage, rows_of
from cellvigil.analysis.tracking.packing import NOBODY
from cellvigil.arrays import Floats, Ints

Judge = Callable[[Chains], Floats]  # `state_probabilities`, or another like it
_BEYOND_DOUBT = 0.99  # a death this likely is reported as soon as its track is final, without the full death lag
_SURELY_ALIVE = 0.3  # P(dead)
_STAIN_LOOKS_BACK, _STAIN_MARGIN_PX = 3, 1.0


class Rows(Struct):
    """The tracked cells of a frame whose links are final and whose states are not."""

    view: View
    tracks: Ints
    centres: Floats
    areas: Floats
    features: Floats  # zero where a gap was filled in
    divided: list[int]  # tracks whose last frame was the one before
    left: list[int]
    lost: list[int]


@dataclass(frozen=True)
class Passing:
    view: View
    point: Floats
    track: int | None
    probability: float
    deadness: float | None = None


@dataclass(frozen=True)
class Settled:
    rows: Rows
    states: Ints
    probabilities: Floats  # (n, 3)


class Fates(Struct):
    pending: list[Rows] = []
    last_state: dict[int, int] = {}  # of each open track, in its last settled frame
    dead_from: dict[int, int] = {}  # track -> frame
    past_tracks: Ints = field(default_factory=lambda: np.empty(0, int))  # of the last settled frame
    past: Floats = field(default_factory=lambda: np.empty((0, FEATURES)))  # what `remember` has of them

    def add(self, seen: Observation, lineage: Lineage, advance: Advance) -> None:
        """Take in the frame that `lineage` has just advanced into."""
        cells, tracked, ended = seen.cells, lineage.track_of != NO_TRACK, advance.ended
        returned, now = advance.returned, cells.centres[rows_of(lineage.track_of, advance.returned.ids)]
        for back in range(1, min(int(returned.missed.max(initial=0)), len(self.pending)) + 1):
            rows, gap = self.pending[-back], returned.missed >= back
            between = now[gap] + (returned.centres[gap] - now[gap]) * back / (returned.missed[gap, None] + 1)
            rows.tracks = np.concatenate([rows.tracks, returned.ids[gap]])
            rows.centres = np.concatenate([rows.centres, between.clip(*rows.view.corners)])
            rows.areas = np.concatenate([rows.areas, returned.areas[gap]])
            rows.features = np.concatenate([rows.features, np.zeros((gap.sum(), rows.features.shape[1]), np.float32)])
        self.pending.append(
            Rows(
                seen.view,
                lineage.track_of[tracked],
                cells.centres[tracked],
                cells.areas[tracked],
                state_features(cells)[tracked],
                divided=advance.mothers[advance.mothers != NO_TRACK].tolist(),
                left=ended.ids[ended.left].tolist(),
                lost=ended.ids[~ended.left].tolist(),
            )
        )

    def stain(self, onsets: Sequence[Onset]) -> list[Passing]:
        """Tie each onset to the live track under it. A cell that burst may have been lost just before."""
        deaths, mothers = [], [track for rows in self.pending for track in rows.divided]
        for onset in onsets:
            frame, track = onset.view.stamp.frame, None
            earlier = [rows for rows in self.pending if rows.view.stamp.frame <= frame] or self.pending[:1]
            for rows in earlier[: -_STAIN_LOOKS_BACK - 1 : -1]:
                beyond = np.linalg.norm(rows.centres - onset.point, axis=1) - np.sqrt(rows.areas / np.pi)
                beyond[np.isin(rows.tracks, [*self.dead_from, *mothers])] = np.inf
                if beyond.min(initial=np.inf) < _STAIN_MARGIN_PX:
                    track = int(rows.tracks[beyond.argmin()])
                    self.dead_from[track] = frame
                    break
            if onset.is_death:
                deaths.append(Passing(onset.view, onset.point, track, 1.0))
        return deaths

    def settle(
        self,
        judge: Judge,
        ahead: Sequence[Observation],
        track_of: Ints,
        through_frame: float,
        interval_s: float,
        by_looks: bool,
    ) -> tuple[list[Passing], list[Settled]]:
        """Decide what can be decided: new deaths, and the states of the frames up to `through_frame`.

        `ahead` starts with the last frame added, whose cells belong to `track_of`, and goes on to the newest.
        Unless `by_looks`, only `stain` can make a track dead.
        """
        if not self.pending:
            return [], []
        ids, places = np.unique(np.concatenate([rows.tracks for rows in self.pending]), return_inverse=True)
        chains = np.split(places, np.cumsum([len(rows.tracks) for rows in self.pending])[:-1])
        probabilities, present = self._infer(judge, ids, chains, ahead, track_of, interval_s, by_looks)
        due = sum(rows.view.stamp.frame <= through_frame for rows in self.pending)

        deaths, dead = [], probabilities[:, :, DEAD] * present
        decided = by_looks & ((dead[:, :due] > 0.5).any(axis=1) | (dead > _BEYOND_DOUBT).any(axis=1))
        for chain in np.flatnonzero(decided & ~np.isin(ids, list(self.dead_from))):
            track, onset = int(ids[chain]), int((dead[chain] > 0.5).argmax())
            rows = self.pending[onset]
            self.dead_from[track] = rows.view.stamp.frame
            # Only what was surely alive can die. The rest was a corpse, or dirt, from the start.
            if track in self.last_state or dead[chain, present[chain].argmax()] < _SURELY_ALIVE:
                point, deadness = rows.centres[rows.tracks == track][0], deadness_of(track, self.pending[onset:])
                deaths.append(Passing(rows.view, point, track, float(dead[chain].max()), deadness))

        settled = []
        for index, rows in enumerate(self.pending[:due]):
            own, frame = probabilities[chains[index], index], rows.view.stamp.frame
            is_dead = np.isin(rows.tracks, [track for track, first in self.dead_from.items() if first <= frame])
            settled.append(Settled(rows, np.where(is_dead, DEAD, own[:, :DEAD].argmax(axis=1)), own))
            self.last_state.update(zip(rows.tracks.tolist(), settled[-1].states.tolist(), strict=True))
            self.past_tracks, self.past = rows.tracks, remember(self._past_of(rows.tracks), rows.features, interval_s)
            for track in rows.divided + rows.left + rows.lost:
                self.last_state.pop(track, None)
                self.dead_from.pop(track, None)
        del self.pending[:due]
        return deaths, settled

    def _past_of(self, tracks: Ints) -> Floats:
        return take(self.past, rows_of(self.past_tracks, tracks))

    def _infer(
        self,
        judge: Judge,
        ids: Ints,
        chains: list[Ints],
        ahead: Sequence[Observation],
        track_of: Ints,
        interval_s: float,
        by_looks: bool,
    ) -> tuple[Floats, Floats]:
        """P(state) (tracks, pending frames, 3), and whether each track has a row in each of those frames."""
        final, steps = len(self.pending), len(self.pending) + len(ahead) - 1
        features, present = (
            np.zeros((len(ids), steps, self.pending[0].features.shape[1])),
            np.zeros((len(ids), steps), bool),
        )
        for index, (rows, chain) in enumerate(zip(self.pending, chains, strict=True)):
            features[chain, index], present[chain, index] = rows.features, True
        paths = follow_ahead(ahead, rows_of(track_of, ids))
        for index, (seen, path) in enumerate(zip(ahead[1:], paths[1:], strict=True), start=final):
            features[:, index], present[:, index] = take(state_features(seen.cells), path), path != NOBODY

        # Each chain starts at its track's first frame.
        first, chain = present.argmax(axis=1)[:, None], np.arange(len(ids))[:, None]
        lengths = steps - present[:, ::-1].argmax(axis=1) - first[:, 0]
        allowed = np.ones((len(ids), steps, 3), bool)
        allowed[:, :, DEAD] = by_looks
        allowed[np.isin(ids, [track for rows in self.pending for track in rows.divided]), :, DEAD] = False
        before = np.array([self.last_state.get(track, UNSEEN) for track in ids.tolist()], int)
        shifted = features[chain, (np.arange(steps) + first) % steps]
        probabilities = judge(Chains(shifted, lengths, allowed, before, self._past_of(ids), interval_s))
        return probabilities[chain, (np.arange(final) - first) % steps], present[:, :final]


def deadness_of(track: int, frames: Sequence[Rows]) -> float | None:
    """How dead a track looks in the later half of these frames, from 0 to 1. None if it divides in them."""
    own = np.concatenate([rows.features[rows.tracks == track] for rows in frames])
    logits = own[own[:, 0] > 0, FEATURES - 1]
    if not len(logits) or any(track in rows.divided for rows in frames):
        return None
    return round(float(expit(logits[len(logits) // 2 :].mean() - DEAD_LOGIT)), 4)
