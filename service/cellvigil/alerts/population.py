"""The rules that watch a field's living cells. Each has an alarm, whose evidence is hours for which its sign held."""

import math

from msgspec import Struct, field

from cellvigil.alerts.alarm import Alarm
from cellvigil.alerts.tally import Census

RULES = (
    "cells_vanishing",
    "mitotic_arrest",
    "growth_stopped",
    "confluence_reached",
    "wound_closed",
    "differentiation_reached",
)
_CLOSED, _LEAST_WOUND = 0.05, 0.04  # of the widest that it has been; of the image
_LEAST_CELLS = 20  # shares of fewer cells are noise
_PEAK_HALF_LIFE_H = 96.0  # cells that wander out of sight over days are not vanishing
_GROWING = 0.01  # divisions per cell and hour
_LEAST_DIVISIONS = 20
_RECENT_H = 6.0


class Population(Struct):
    alarms: dict[str, Alarm] = field(default_factory=lambda: {rule: Alarm() for rule in RULES})
    peak: float = 0.0  # the highest recent count of live cells, less those that were since seen to die
    last_live: int = 0
    was_spread: bool = False  # cells that have just been seeded are round too
    births: int = 0
    cell_hours: float = 0.0
    best_birth_rate: float = 0.0
    recent_births: float = 0.0
    recent_cell_hours: float = 0.0
    widest_wound: float = 0.0

    def add(
        self, census: Census, hours: float, births: int, deaths: int, confluent: float, differentiated: float
    ) -> dict[str, str]:
        """Returns what each rule would say now."""
        live = census.live or 0

        def weigh(rule: str, holds: bool, is_over: bool, for_hours: float) -> None:
            # One frame, however long it stands for, is never enough.
            self.alarms.setdefault(rule, Alarm()).add(min(hours, for_hours / 2) * (holds - is_over), for_hours - 1e-9)

        if census.myotubes is not None:
            weigh(
                "differentiation_reached", census.myotubes >= differentiated, census.myotubes < 0.7 * differentiated, 1
            )
            return {"differentiation_reached": f"they cover {census.myotubes:.0%} of the image"}
        if census.wound is not None:
            self.widest_wound = max(self.widest_wound, census.wound)
            left = census.wound / self.widest_wound if self.widest_wound >= _LEAST_WOUND else 1
            weigh("wound_closed", left <= _CLOSED, left > 3 * _CLOSED, 0.5)
            confluent = math.inf  # as the sheets are from the start

        # A count has to hold for two frames to be a peak.
        self.peak = max(self.peak * 0.5 ** (hours / _PEAK_HALF_LIFE_H) - deaths, min(live, self.last_live))
        self.last_live, lost = live, self.peak - live
        weigh("cells_vanishing", lost > max(0.3 * self.peak, _LEAST_CELLS / 2), lost <= 0.15 * self.peak, 4)

        rounded = census.rounded / max(live, 1)
        self.was_spread |= live >= _LEAST_CELLS and rounded < 0.2
        weigh("mitotic_arrest", self.was_spread and live >= _LEAST_CELLS and rounded > 0.35, rounded < 0.2, 3)

        kept = 0.5 ** (hours / _RECENT_H)
        self.recent_births = self.recent_births * kept + births
        self.recent_cell_hours = self.recent_cell_hours * kept + live * hours
        self.births, self.cell_hours = self.births + births, self.cell_hours + live * hours
        if self.births >= _LEAST_DIVISIONS and self.cell_hours:
            self.best_birth_rate = max(self.best_birth_rate, self.births / self.cell_hours)
        usual = self.best_birth_rate * self.recent_cell_hours
        has_room = self.best_birth_rate >= _GROWING and usual >= _LEAST_DIVISIONS / 2 and census.confluence < confluent
        weigh("growth_stopped", has_room and self.recent_births < 0.2 * usual, self.recent_births > 0.5 * usual, 3)

        weigh("confluence_reached", census.confluence >= confluent, census.confluence < confluent - 0.1, 1)
        return {
            "cells_vanishing": f"{live} live cells are in sight, where {self.peak:.0f} would be after the deaths seen",
            "mitotic_arrest": f"{rounded:.0%} of {live} live cells are rounded",
            "growth_stopped": f"{self.recent_births:.0f} recent divisions, where {usual:.0f} were expected",
            "confluence_reached": f"cells cover {census.confluence:.0%} of the image",
            "wound_closed": f"{census.wound or 0:.1%} of the image is open, after {self.widest_wound:.0%}",
        }
