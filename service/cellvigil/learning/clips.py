"""Pieces of a movie with labelled events, and how well a model does on them."""

from dataclasses import dataclass

import numpy as np

from cellvigil.analysis.pipeline import Pipeline
from cellvigil.arrays import Bools, Floats
from cellvigil.learning.examples import Footage, views
from cellvigil.learning.scoring import EVENT_FRAMES, Score, points, score
from cellvigil.messages import Death, Mitosis

EVENT_RADIUS_PX = 12.0
_LEAST_S = 600.0
_DEATH_ANSWER_S = 3 * 3600.0  # an answer is about all of a film strip, and a stain lights up late


@dataclass(frozen=True)
class Clip:
    footage: Footage
    interval_s: float
    kind: str  # mitosis or death
    events: Floats  # (n, 3) frame, x, y at the model's scale
    answers: Bools  # of each: it happened, or did not
    complete: range  # the frames in which every such event is listed
    is_timed: bool  # the events' frames are exact
    is_new: bool  # the model in use has not learned from it
    fold: int

    @property
    def tolerance(self) -> int:
        """In frames."""
        span_s = _DEATH_ANSWER_S if self.kind == "death" and not self.is_timed else _LEAST_S
        return max(EVENT_FRAMES, round(span_s / self.interval_s))


def score_clip(pipeline: Pipeline, clip: Clip) -> Score:
    state = pipeline.start(clip.interval_s)
    messages = [message for seen in views(clip.footage) for message in pipeline.advance(state, *seen)]
    events = [m for m in messages + pipeline.flush(state) if isinstance(m, Mitosis | Death) and m.kind == clip.kind]
    found = points([(event.frame, event.x, event.y) for event in events])
    counts = np.isin(clip.events[:, 0], clip.complete) if clip.complete else True
    is_listed = np.isin(found[:, 0], clip.complete)
    return score(found, clip.events, clip.answers, EVENT_RADIUS_PX, clip.tolerance, is_listed, counts)
