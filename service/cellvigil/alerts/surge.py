"""The rule `death_surge`: a CUSUM of deaths against the hours that live cells have been at risk."""

import math
from collections.abc import Sequence
from typing import Literal

from msgspec import Struct

from cellvigil.messages import AboutFrame, Alert, Death, FrameReport, Message

RULE = "death_surge"
_PRIOR_RATE, _PRIOR_CELL_HOURS = 0.01, 1000.0  # what a healthy culture is taken to be until it has shown otherwise
_LOWEST_RATE = 0.005  # per cell and hour; a rise that stays below this is of no consequence
_SURGE_FACTOR = 5.0
_THRESHOLD = 14.0  # log-likelihood ratio
_CEILING = 1.5 * _THRESHOLD  # so that the end of a long surge shows as quickly as its start


class DeathSurge(Struct):
    """S ← max(0, S + deaths · log k − (k − 1) · rate · cell-hours), for a surge of k times the field's usual rate.

    It fires when S passes the threshold, and resolves when S is back at zero.
    """

    evidence: float = 0.0  # S
    firing: bool = False
    last_time_s: float | None = None
    usual_deaths: float = _PRIOR_RATE * _PRIOR_CELL_HOURS
    usual_cell_hours: float = _PRIOR_CELL_HOURS
    # Since S last stood at zero. These join the usual only once they have proved harmless.
    deaths: int = 0
    cell_hours: float = 0.0
    since_s: float | None = None

    def update(self, results: Sequence[Message]) -> list[Alert]:
        """Take in what one step of one field's analysis found."""
        reports = [m for m in results if isinstance(m, FrameReport) and m.status == "analysed"]
        deaths = [m for m in results if isinstance(m, Death)]
        if not reports and not deaths:
            return []
        now: AboutFrame
        if reports:
            now, frame, time_s = reports[0], reports[0].frame, reports[0].time_s
            hours = 0.0 if self.last_time_s is None else (time_s - self.last_time_s) / 3600
            cell_hours, self.last_time_s = hours * ((now.live or 0) + len(deaths)), time_s
        else:  # the end of the run decides the last deaths, of cells whose hours are counted already
            now, frame, time_s, cell_hours = deaths[0], deaths[0].decided_frame, self.last_time_s or 0.0, 0.0

        rate = max(_LOWEST_RATE, self.usual_deaths / self.usual_cell_hours)
        gain = len(deaths) * math.log(_SURGE_FACTOR) - (_SURGE_FACTOR - 1) * rate * cell_hours
        self.evidence = min(max(0.0, self.evidence + gain), _CEILING)
        self.deaths, self.cell_hours = self.deaths + len(deaths), self.cell_hours + cell_hours
        if deaths and self.since_s is None:
            self.since_s = min(death.time_s for death in deaths)

        was_firing, text = self.firing, f"Deaths in {now.label} are back at their usual rate."
        if self.evidence >= _THRESHOLD:
            self.firing = True
            text = (
                f"Cells are dying in {now.label}: {self.deaths} since hour {(self.since_s or 0) / 3600:.1f}, "
                f"where {rate * self.cell_hours:.1f} were expected."
            )
        elif self.evidence == 0:
            if not self.firing:
                self.usual_deaths += self.deaths
                self.usual_cell_hours += self.cell_hours
            self.firing, self.deaths, self.cell_hours, self.since_s = False, 0, 0.0, None
        if self.firing == was_firing:
            return []
        state: Literal["firing", "resolved"] = "firing" if self.firing else "resolved"
        return [Alert(rule=RULE, scope=now.field, state=state, frame=frame, time_s=time_s, message=text)]
