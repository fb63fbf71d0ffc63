"""Applies every rule to a run's results, which it must be given in the order of their acquisition."""

import math
import re
import zlib
from collections.abc import Iterable, Iterator
from typing import Any

from msgspec import Struct, field

from cellvigil.alerts import population
from cellvigil.alerts.alarm import Alarm
from cellvigil.alerts.surge import Controls, Counts, Surge
from cellvigil.alerts.tally import Census, Tally
from cellvigil.messages import Alert
from cellvigil.plate import Place, PlateMap

SURGE = "death_surge"
RULES = (SURGE, *population.RULES)
_UNCOUNTED_CELLS = 300  # taken to be alive in a field of which only a stain is seen
_LEAST_TESTS = 1500  # a small experiment gets no lower threshold than this many: the detector errs too
_MOST_PICTURED = 100
_CLUSTER_S = 3600.0  # within which neighbours die together
_HEADLINES = {
    SURGE: ("Cells are dying in", "Deaths are back at their usual rate in"),
    "cells_vanishing": ("Live cells are vanishing from", "Live cells are no longer vanishing from"),
    "mitotic_arrest": ("Cells are staying rounded in", "Cells have spread again in"),
    "growth_stopped": ("Cells have stopped dividing in", "Cells are dividing again in"),
    "confluence_reached": ("Confluence is reached in", "Cells are no longer confluent in"),
    "wound_closed": ("The wound has closed in", "The wound is open again in"),
    "differentiation_reached": ("Myotubes have formed in", "There are few myotubes again in"),
}


class Policy(Struct, frozen=True):
    false_alarms: float = 0.05  # the chance of any false death surge in the whole of a healthy run
    duration_s: float = 72 * 3600.0
    fields: int = 1  # planned; those seen count if they are more
    confluent: float = 0.8
    differentiated: float = 0.2


class Field(Struct):
    label: str
    place: Place
    interval_s: float
    census: Census
    undecided: list[tuple[int, float]] = []  # frame and cell-hours, for which no deaths can have been decided yet
    last_deaths: tuple[int, int, int] = (0, 0, 0)  # in the last steps, the newest first
    corpses: list[tuple[float, float, float]] = []  # time_s, x, y of the latest
    living: population.Population = field(default_factory=population.Population)
    since_s: dict[str, float] = {}  # by rule: when its evidence last stood at zero


class Watch(Struct):
    policy: Policy
    plate: PlateMap = field(default_factory=PlateMap)
    fields: dict[str, Field] = {}
    members: dict[str, list[str]] = {}  # well or group -> its fields
    surges: dict[str, Surge] = {}  # by scope
    harmless: Counts = field(default_factory=Counts)  # of all fields; tells how deaths cluster in this experiment
    controls: Controls = field(default_factory=Controls)
    saved_after: int | None = None  # the number of the last tally before it was saved; None if it has had them all

    def add(self, tally: Tally) -> list[Alert]:
        if tally.census and tally.field not in self.fields:
            self._enrol(tally, tally.census)
        own, census = self.fields[tally.field], tally.census
        if census is None:
            # The last deaths reach back as far as the death lag, beyond the hours that are still waiting.
            back_s = own.census.time_s + own.interval_s - min(tally.deaths)[0] if tally.deaths else 0.0
            return self.add_deaths(
                tally, max(self._decided_cell_hours(own, math.inf), back_s / 3600 * (own.census.live or 0))
            )
        hours, at_risk = (census.time_s - own.census.time_s) / 3600, own.census.live
        own.census = census
        own.undecided.append((census.frame, hours * (_UNCOUNTED_CELLS if at_risk is None else at_risk)))
        alerts = self.add_deaths(tally, self._decided_cell_hours(own, census.decided_through))
        is_stain_alone = census.live is None and census.myotubes is None
        return alerts if is_stain_alone else alerts + list(self._watch_living(tally, hours))

    def add_deaths(self, tally: Tally, cell_hours: float) -> list[Alert]:
        own, deaths = self.fields[tally.field], len(tally.deaths)
        if not (deaths or cell_hours):  # as between two images of a stain
            return []
        # Pairs of deaths in one step or in neighbouring ones, less what pairs three steps apart say that chance brings.
        # A long step holds whole clusters, so its neighbour already tells of chance.
        last, _, third = own.last_deaths
        others = -last if own.interval_s > _CLUSTER_S else 2 * last - 3 * third
        step = Counts(deaths, cell_hours, deaths * (deaths - 1 + others))
        own.last_deaths, onset_s = (deaths, *own.last_deaths[:2]), min(tally.deaths)[0] if deaths else None
        if deaths:
            own.corpses = (own.corpses + tally.deaths)[-_MOST_PICTURED:]
        by_controls = self.controls.recent.cell_hours > 0 and not own.place.control
        clustering, threshold, alerts = self.harmless.clustering, self._threshold(own.interval_s), []
        for scope, name in self._scopes(tally.field):
            surge = self.surges.get(scope) or self.surges.setdefault(scope, Surge())
            was_firing, rate = surge.firing, (self.controls if by_controls else surge.usual).rate
            harmless = surge.add(step, onset_s, rate, clustering, threshold)
            if harmless and scope == tally.field:
                self.harmless.add(harmless)
            if surge.firing != was_firing:
                source = "the control wells" if by_controls else "its past"
                figures = (
                    {"deaths": int(surge.suspect.deaths), "expected": round(surge.expected, 1)} if surge.firing else {}
                )
                detail = f"{surge.suspect.deaths:.0f} died, where {surge.expected:.1f} were expected from {source}"
                alerts.append(self._alert(SURGE, scope, name, own, surge.firing, surge.since_s, detail, **figures))
        if own.place.control:
            self.controls.add(step, own.census.time_s)
        return alerts

    def unmatched(self) -> list[str]:
        """The rows of the plate map that describe none of the fields."""
        names = {name for field_id, own in self.fields.items() for name in (field_id, own.label.strip().casefold())}
        wells = {own.place.well for own in self.fields.values()}
        return sorted((self.plate.fields.keys() - names) | (self.plate.wells.keys() - wells))

    def _enrol(self, tally: Tally, census: Census) -> None:
        place = self.plate.place(tally.field, tally.label)
        self.fields[tally.field] = Field(tally.label, place, tally.interval_s, census)
        for scope, _ in _pools(place):
            self.members.setdefault(scope, []).append(tally.field)

    def _scopes(self, field_id: str) -> list[tuple[str, str]]:
        """The field, and each pool that has more to say than the scope before it."""
        own, narrower = self.fields[field_id], [field_id]
        scopes = [(field_id, f"{own.label} ({own.place.treatment})" if own.place.treatment else own.label)]
        for scope, name in _pools(own.place):
            if len(self.members[scope]) > 1 and self.members[scope] != narrower:
                scopes.append((scope, name))
            narrower = self.members[scope]
        return scopes

    def _threshold(self, interval_s: float) -> float:
        """A healthy CUSUM that leaves zero reaches h with a chance below exp(−h), and can leave once in each step.

        Whole deaths overshoot h, which makes that bound loose: benchmarks/surge.py shows that 1 can be taken off.
        """
        policy = self.policy
        steps = policy.duration_s / interval_s
        scopes = max(policy.fields, len(self.fields)) + max(len(self.surges) - len(self.fields), 0)
        return math.log(max(scopes * steps, _LEAST_TESTS) / policy.false_alarms) - 1

    @staticmethod
    def _decided_cell_hours(own: Field, through_frame: float) -> float:
        """Deaths are decided a lag late. The hours at risk wait for them, or a run's end would look like a surge."""
        due = sum(frame <= through_frame for frame, _ in own.undecided)
        cell_hours = sum(hours for _, hours in own.undecided[:due])
        del own.undecided[:due]
        return cell_hours

    def _watch_living(self, tally: Tally, hours: float) -> Iterator[Alert]:
        own = self.fields[tally.field]
        was_firing = {rule: alarm.firing for rule, alarm in own.living.alarms.items()}
        details = own.living.add(
            own.census, hours, tally.births, len(tally.deaths), self.policy.confluent, self.policy.differentiated
        )
        for rule, alarm in own.living.alarms.items():
            since_s = own.since_s.setdefault(rule, own.census.time_s)
            if not alarm.evidence:
                del own.since_s[rule]
            if alarm.firing != was_firing.get(rule, False):
                yield self._alert(rule, *self._scopes(tally.field)[0], own, alarm.firing, since_s, details[rule])

    def _alert(
        self,
        rule: str,
        scope: str,
        name: str,
        own: Field,
        firing: bool,
        since_s: float | None,
        detail: str,
        **figures: Any,
    ) -> Alert:
        now, (starts, ends) = own.census, _HEADLINES[rule]
        where: dict[str, Any] = {"rule": rule, "scope": scope, "frame": now.frame, "time_s": now.time_s}
        if not firing:
            return Alert(**where, state="resolved", message=f"{ends} {name}.")
        text = f"{starts} {name}, since hour {(since_s or 0) / 3600:.1f}: {detail}."
        if plate_wide := self._is_plate_wide(rule):
            text += " Most of the plate shows signs of it."
        return Alert(**where, state="firing", message=text, since_s=since_s, plate_wide=plate_wide, **figures)

    def _is_plate_wide(self, rule: str) -> bool:
        """The first field to fire is only the luckiest of many. The others' evidence shows whether it is alone."""
        if rule == SURGE:
            signs = [self.surges[name].rise.evidence > 1.5 for name in self.fields if name in self.surges]
        else:
            signs = [own.living.alarms.get(rule, Alarm()).evidence > 0 for own in self.fields.values()]
        return len(signs) >= 4 and sum(signs) > len(signs) / 2


def replay(policy: Policy, plate: PlateMap, tallies: Iterable[Tally]) -> tuple[Watch, list[Alert]]:
    """The watch and its alerts as they would be, had the plate map been known from the start."""
    watch = Watch(policy, plate)
    return watch, [alert for tally in tallies for alert in watch.add(tally)]


def _pools(place: Place) -> list[tuple[str, str]]:
    """The scope and the name of the well and of the group. Controls are pooled apart from the rest."""
    pools = (("well", place.well), ("group", place.treatment))
    return [(_scope_id(kind, name, place.control), f"{kind} {name}") for kind, name in pools if name]


def _scope_id(kind: str, name: str, control: bool) -> str:
    safe = re.sub(r"[^A-Za-z0-9]+", "-", name).strip("-")[:32]
    # Names that differ only in what is not safe, such as 0.5 and 0,5, must not share a scope.
    suffix = "" if safe == name else f"-{zlib.crc32(name.encode()) & 0xFFFFFF:06x}"
    return f"{kind}-{safe}{suffix}" + "_control" * control
