"""Fields pooled into wells, and wells grouped by condition, on one time axis. The well is the replicate."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from natsort import natsort_key, natsorted

from cellvigil.arrays import Bools, Floats, Ints
from cellvigil.plate import Place, PlateMap
from cellvigil.results.report.measures import Measures
from cellvigil.results.report.statistics import divide, median_time

Spells = tuple[Floats, Floats, Bools]  # of each cell: when it came under observation, when it left, and if by an event
_HELD_INTERVALS = 2.5  # for which a frame stands in for those that are missing
_CONFLUENT = 0.8
_TOLERANCE_H = 1e-6


@dataclass(frozen=True)
class Well:
    name: str
    fields: list[Measures]
    times: Floats  # the study's axis, in hours since the start of the run
    treated: float  # one of them

    def each(self, curve: str) -> Floats:
        """(fields, times) of one of the fields' `curves`, as last seen at each time. NaN where it was not."""
        return self._read(curve, self._rows)

    def at_treatment(self, curve: str) -> Floats:
        """(fields, 1)"""
        return self._read(curve, self._baseline)

    def since_treatment(self, curve: str) -> Floats:
        change: Floats = self.each(curve) - self.at_treatment(curve)
        return change

    def mean(self, curve: str) -> Floats:
        return pooled(self.each(curve), np.ones(1))

    def live_fold(self) -> Floats:
        """A cell that has floated away is missing from it, whether or not it was seen to die."""
        return pooled(self.each("live"), self.at_treatment("live"))

    def dead_fraction(self) -> Floats:
        """Deaths are counted as events, so a corpse that floats away still counts."""
        deaths = self.since_treatment("deaths")
        return pooled(deaths, deaths + self.each("live"))

    def doublings_per_day(self) -> float:
        """The slope of log₂ of the live cells, from the treatment until they are first confluent."""
        fold, is_full = self.live_fold(), np.logical_or.accumulate(self.mean("confluence") >= _CONFLUENT)
        fits = (self.times >= self.treated) & (fold > 0) & ~is_full
        return (
            24 * float(np.polyfit(self.times[fits], np.log2(fold[fits]), 1)[0].round(9)) if fits.sum() > 2 else np.nan
        )

    def survival(self, *fates: bytes) -> Spells:
        """In hours since the treatment. Daughters enter at birth, and their mother leaves unharmed."""
        start, end = (self._lives[name] - self.treated for name in ("start", "end"))
        return np.maximum(start, 0).round(6), end.round(6), np.isin(self._lives["fate"], fates)

    def cycles(self) -> Spells:
        """In hours since birth, for cells whose birth was seen. One born before hour 0 enters at its age then."""
        born = self._lives[self._lives["is_daughter"]]
        entry, age = np.maximum(self.treated - born["start"], 0), born["end"] - born["start"]
        return entry.round(6), age.round(6), born["fate"] == b"divided"

    def cycle_h(self) -> float:
        return median_time(*self.cycles())

    def mitosis_min(self) -> float:
        hours = self._lives["rounded_h"][self._lives["end"] > self.treated]
        return 60 * float(divide(np.nansum(hours), np.sum(~np.isnan(hours))))

    def speed(self, in_um: bool) -> float:
        scales = np.array([[field.pixel_um if in_um else 1] for field in self.fields], float)
        path, hours = (
            np.nansum(np.fmax.reduce(total, axis=1))
            for total in (scales * self.since_treatment("path_px"), self.since_treatment("path_h"))
        )
        return float(divide(path, hours))

    @property
    def _lives(self) -> Floats:
        return np.concatenate([field.lives for field in self.fields])

    def _read(self, curve: str, rows: list[Ints]) -> Floats:
        return np.array(
            [
                np.append(field.curves[curve], np.nan)[own] if curve in field.curves else own * np.nan
                for field, own in zip(self.fields, rows, strict=True)
            ]
        )

    @cached_property
    def _rows(self) -> list[Ints]:
        return [_latest(field, self.times, _HELD_INTERVALS) for field in self.fields]

    @cached_property
    def _baseline(self) -> list[Ints]:
        """However old it is, since plates are taken off the stage to be treated."""
        return [_latest(field, np.array([self.treated]), np.inf) for field in self.fields]


@dataclass(frozen=True)
class Condition:
    name: str
    is_control: bool
    wells: list[Well]


class Study:
    """A field in no known well is a well of its own, and a well of no known condition is a condition of its own."""

    def __init__(self, fields: Sequence[Measures], plate: PlateMap, treated_s: float | None) -> None:
        self.fields, self.is_treated, step = fields, treated_s is not None, _interval_h(fields)
        seen = np.concatenate([field.hours for field in fields])
        start, end = (seen.min(), seen.max()) if len(seen) else (0.0, 0.0)
        self.treated = start if treated_s is None else max(treated_s / 3600, start)  # hours since the start of the run
        before, after = (int(max(0, span) / step + 1e-3) for span in (self.treated - start, end - self.treated))
        self.hours = np.arange(-before, after + 1) * step  # since the treatment
        self.in_um = all(field.pixel_um for field in fields if len(field.hours))

        members: dict[tuple[Place, str], list[Measures]] = {}
        for field in fields:
            place = plate.place(field.field, field.label)
            members.setdefault((place, place.well or field.field), []).append(field)
        groups: dict[tuple[bool, str, str], list[Well]] = {}
        for (place, key), own in natsorted(members.items(), key=lambda pair: pair[0][1]):
            well = Well(place.well or own[0].label or key, own, self.hours + self.treated, self.treated)
            treatment = place.treatment or ("control" if place.control else "")
            groups.setdefault((place.control, treatment or well.name, "" if treatment else key), []).append(well)
        self.conditions = sorted(
            (Condition(name, is_control, wells) for (is_control, name, _), wells in groups.items()),
            key=lambda condition: (not condition.is_control, natsort_key(condition.name)),
        )
        self.wells = [well for condition in self.conditions for well in condition.wells]
        self.controls = [well for condition in self.conditions if condition.is_control for well in condition.wells]


def pooled(above: Floats, below: Floats) -> Floats:
    """Σ above / Σ below at each time, over the fields that have both. So a field that drops out is no loss of cells."""
    both = ~np.isnan(above + below)
    return divide(np.where(both, above, 0).sum(axis=0), np.where(both, below, 0).sum(axis=0))


def _latest(field: Measures, times: Floats, most_intervals: float) -> Ints:
    """At each time: the row of the field's latest analysed frame, or -1. A later one might show the treatment."""
    interval = _interval_h([field])
    rows = (np.searchsorted(field.hours, times + _TOLERANCE_H, "right") - 1).clip(0)  # a plate's first round takes time
    age = (times - np.append(field.hours, np.nan)[rows]) / interval
    return np.where((age > -_HELD_INTERVALS) & (age < most_intervals), rows, -1)


def _interval_h(fields: Sequence[Measures]) -> float:
    """Rounded, since time stamps jitter."""
    steps = np.concatenate([np.diff(field.hours) for field in fields]) * 3600
    seconds = float(np.median(steps[steps > 0])) if np.any(steps > 0) else 3600
    return (round(seconds, -1) if seconds > 55 else float(f"{seconds:.2g}")) / 3600
