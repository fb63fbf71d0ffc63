"""What a user says is true at a place: the stuff that models are taught and tested with."""

from collections.abc import Mapping
from typing import Annotated, Literal

from msgspec import Meta, Struct, structs

from cellvigil.errors import CellvigilError
from cellvigil.profiles import PROFILES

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


def check_one_field(labels: Mapping[Label, str]) -> None:
    """For images or results that have one. `labels` says where each stands."""
    if len(names := {label.field.casefold(): where for label, where in labels.items() if label.field}) > 1:
        raise CellvigilError(
            f"{[*names.values()][-1]} names a second field, and there is only one. Keep its rows alone."
        )


def kinds_of(profile: str) -> tuple[Kind, ...]:
    """Those that it can learn from."""
    sees_death: tuple[Kind, ...] = ("death",) if PROFILES[profile].shows_death else ()
    return ("cell", "mitosis", *sees_death) if PROFILES[profile].has_cells else ()


def frames_around(kind: Kind, first: int, last: int, interval_s: float) -> range:
    """Those that it takes to learn from the labels of these frames."""
    if kind == "cell":
        return range(max(0, first - 2), last + 1)
    before, after = (min(max(round(span_s / interval_s), 3), _MOST_FRAMES) for span_s in _SPANS_S[kind])
    return range(max(0, first - before), last + after + 1)
