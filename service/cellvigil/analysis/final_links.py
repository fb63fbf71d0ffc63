"""The front that lies a division lag behind: candidates are validated, and links are made for good."""

import numpy as np
from scipy.special import logit

from cellvigil.analysis import reports
from cellvigil.analysis.events.windows import STEPS_BEFORE, VALID, validate
from cellvigil.analysis.observation import Observation, follow_ahead, take
from cellvigil.analysis.state import FieldState, Rounding
from cellvigil.analysis.timing import Timing
from cellvigil.analysis.tracking import tracklets
from cellvigil.analysis.tracking.lineage import NO_TRACK
from cellvigil.analysis.tracking.packing import NOBODY
from cellvigil.arrays import Bools, Floats, Ints
from cellvigil.messages import Message, Mitosis
from cellvigil.model import Perceptron, Weights

_PROBATION_STEPS, _PROBATION_SCORE = 3, 0.42  # a new track's first frames must average this, unseen ones as 0


def link_through(weights: Weights, state: FieldState, through_frame: float) -> list[Message]:
    messages: list[Message] = []
    while state.linked < len(state.recent) and state.recent[state.linked].seen.frame <= through_frame:
        messages += _link_next(weights, state)
        state.linked += 1
    spare = max(0, state.linked - STEPS_BEFORE * state.timing.stride)
    state.recent, state.linked = state.recent[spare:], state.linked - spare
    return messages


def _link_next(weights: Weights, state: FieldState) -> list[Message]:
    at, lineage, newest = state.linked, state.lineage, state.newest_frame
    now, observations = state.recent[at], [recent.seen for recent in state.recent]
    seen, births = now.seen, now.births
    belief = validate(weights.births, observations, [r.births for r in state.recent], at, state.timing)
    valid = np.flatnonzero(belief >= VALID)
    starters = np.where(_lasts(observations[at:], state.timing), np.where(now.issued, now.issued, NOBODY), NO_TRACK)
    odds = logit(np.minimum(belief[valid], 0.9999))
    continued = None
    if linker := weights.knows("links"):
        is_fertile = lineage.may_divide(births.cells[valid, 0], seen.frame, state.fates.dead_from)
        continued, plan = _plan_links(linker, state, births.cells[valid[is_fertile]], odds[is_fertile])
        valid, odds = valid[is_fertile][plan.born], odds[is_fertile][plan.born]
        starters = np.where(plan.is_real, np.where(now.issued, now.issued, NOBODY), NO_TRACK)
    advance = lineage.advance(
        seen,
        starters,
        births.cells[valid],
        odds,
        state.timing,
        state.fates.dead_from,
        continued,
        weights.knows("migration"),
    )
    now.tracks = lineage.track_of
    state.fates.add(seen, lineage, advance)
    state.roundings += [
        Rounding(seen.frame, row, int(lineage.track_of[row]), seen.cells.centres[row]) for row in now.rounding.tolist()
    ]

    messages: list[Message] = []
    mothers = dict(zip(valid.tolist(), advance.mothers.tolist(), strict=True))
    for row, place in enumerate(births.places(seen)):
        mother = mothers.get(row, NO_TRACK)
        status: reports.Status = "retracted" if mother == NO_TRACK else "confirmed"
        messages.append(verdict := reports.candidate(seen.view, "birth", row, place, status, belief[row], newest))
        if mother != NO_TRACK:
            first, second = lineage.track_of[births.cells[row, 1:]].tolist()
            where = seen.view.locate(place, belief[row], newest)
            messages.append(Mitosis(**where, track=mother, daughters=(first, second), candidate=verdict.id))
    return messages


def _plan_links(linker: Perceptron, state: FieldState, families: Ints, odds: Floats) -> tuple[Ints, tracklets.Plan]:
    """The track that each cell of the next frame continues, with the frames on either side in view."""
    past = state.recent[max(state.linked - tracklets.LONGEST_STEP, 0) : state.linked]
    ahead, open_tracks = state.recent[state.linked :][: tracklets.FRAMES_AHEAD], state.lineage.open
    tracks = [np.empty(0, int) if recent.tracks is None else recent.tracks for recent in past]
    ends = [np.isin(ids, open_tracks.ids[open_tracks.missed == len(past) - 1 - at]) for at, ids in enumerate(tracks)]
    later = [(r.births.cells[r.births.scores > 0], r.births.scores[r.births.scores > 0]) for r in ahead[1:]]
    plan = tracklets.plan(linker, [recent.seen for recent in past + ahead], ends, [(families, odds), *later])
    return np.array([NO_TRACK if at == NOBODY else tracks[at][row] for at, row in plan.comes_from.tolist()], int), plan


def _lasts(observations: list[Observation], timing: Timing) -> Bools:
    """Which cells of the first observation stay in sight long and clearly enough to start a track."""
    steps = _PROBATION_STEPS * timing.stride if timing.interval_s <= 1800 else 1  # links are less sure than cells then
    paths = follow_ahead(observations[:steps], np.arange(len(observations[0].cells)))
    scores = [take(seen.cells.scores, path) for seen, path in zip(observations, paths, strict=False)]
    lasts: Bools = np.mean(scores, axis=0) >= _PROBATION_SCORE
    return lasts
