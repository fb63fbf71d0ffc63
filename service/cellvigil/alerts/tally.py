"""What the rules need to know of one step of one field's analysis."""

from collections.abc import Sequence

from msgspec import Struct

from cellvigil.messages import Area, Death, FrameReport, Message, Mitosis


class Census(Struct, frozen=True):
    frame: int
    time_s: float
    live: int | None  # None where a stain is all that there is
    rounded: int
    confluence: float
    decided_through: int
    wound: float | None = None  # the share of the image that is open
    myotubes: float | None = None


class Tally(Struct, frozen=True):
    field: str
    census: Census | None  # None at the end of the run, when the last events are decided
    label: str = ""
    interval_s: float = 0.0
    births: int = 0
    deaths: list[tuple[float, float, float]] = []  # time_s, x, y

    @classmethod
    def of(cls, field: str, results: Sequence[Message], interval_s: float) -> "Tally | None":
        """None for a frame that was not analysed."""
        births = sum(isinstance(m, Mitosis) for m in results)
        deaths = [(m.time_s, m.x, m.y) for m in results if isinstance(m, Death)]
        r = next((m for m in results if isinstance(m, FrameReport)), None)
        if r is None:
            return cls(field, None, births=births, deaths=deaths)
        if r.decided_through is None:
            return None
        areas = {m.kind: m.fraction for m in results if isinstance(m, Area)}
        counts = r.live, r.rounded or 0, r.confluence or 0.0
        census = Census(r.frame, r.time_s, *counts, r.decided_through, areas.get("wound"), areas.get("myotube"))
        return cls(field, census, r.label, interval_s, births, deaths)
