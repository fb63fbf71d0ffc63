"""Results in the field's coordinates -> messages in the pixels and numbers that users see."""

from typing import Any, Literal

import numpy as np

from cellvigil.analysis.observation import View
from cellvigil.arrays import Floats, Ints
from cellvigil.messages import STATES, Candidate, Tracks

Kind = Literal["rounding", "birth"]
Status = Literal["announced", "confirmed", "retracted"]


def tracks(
    view: View, ids: Ints, centres: Floats, areas: Floats, states: Ints, compensate: bool = False, **more: Any
) -> Tracks:
    if compensate:
        more["compensated"] = list(map(tuple, ((centres + 0.5) * view.zoom - 0.5).round(2).tolist()))
    x, y = view.pixels(centres).T.tolist()
    area = (areas * view.zoom.prod()).astype(np.float64).round(1).tolist()
    state = [STATES[index] for index in states.tolist()]
    return Tracks(**view.stamp.header(), track=ids.tolist(), x=x, y=y, area=area, state=state, **more)


def candidate(
    view: View, kind: Kind, row: int, point: Floats, status: Status, probability: float, newest_frame: int, **more: Any
) -> Candidate:
    """`row` tells the candidate from the others of its kind in its frame."""
    name = f"{view.stamp.field}-{view.stamp.frame}-{kind}-{row}"
    return Candidate(**view.locate(point, probability, newest_frame), id=name, kind=kind, status=status, **more)
