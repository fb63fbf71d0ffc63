"""What a user says is true at a place: the stuff that models are taught and tested with."""

from typing import Annotated, Literal

from msgspec import Meta, Struct, structs

Kind = Literal["cell", "mitosis", "death"]
_SPANS_S = {"mitosis": (3600, 4800), "death": (7200, 12600)}  # before and after
_MOST_FRAMES = 210
_Pixels = Annotated[float, Meta(ge=-1, le=2**16)]


class Label(Struct, frozen=True, forbid_unknown_fields=True):
    field: str  # empty for a recording's only field
    frame: Annotated[int, Meta(ge=0, lt=2**31)]
    x: _Pixels  # as acquired
    y: _Pixels
    kind: Kind
    answer: bool | None = None  # None for an entry of a complete list: what that leaves out is not there
    track: str = ""  # which cell it is, where dots follow cells

    def negated(self) -> "Label":
        return structs.replace(self, answer=not self.answer)


def frames_around(kind: Kind, first: int, last: int, interval_s: float) -> range:
    """Those that it takes to learn from the labels of these frames."""
    if kind == "cell":
        return range(max(0, first - 2), last + 1)
    before, after = (min(max(round(span_s / interval_s), 3), _MOST_FRAMES) for span_s in _SPANS_S[kind])
    return range(max(0, first - before), last + after + 1)
