"""Reduces a field's history to the little that the report needs of it. Times are hours since the start of the run."""

from collections import Counter
from dataclasses import dataclass
from typing import Any

import numpy as np

from cellvigil.arrays import Floats
from cellvigil.results.history import DEAD, ROUNDED, SPREAD, History
from cellvigil.results.report.migration import Migration

LIFE = np.dtype(
    [
        ("start", "f8"),
        ("end", "f8"),  # the frame that first shows its fate; its last if there is none
        ("fate", "S7"),  # `dead` only for a death that was seen
        ("is_daughter", "?"),
        ("rounded_h", "f4"),  # just before it divided; NaN unless it was seen rounding up
    ]
)
_FAMILIES_KEPT, _LEAST_FOR_DRIFT = 6, 10


@dataclass(frozen=True)
class Branch:
    track: int
    parent: int | None
    start: float
    end: float
    fate: str


@dataclass(frozen=True)
class Measures:
    field: str
    label: str
    hours: Floats  # of its analysed frames
    curves: dict[str, Floats]  # at those times: each number of each table with a row per frame, and those of `_totals`
    lives: Floats  # of LIFE, one for each track
    families: list[list[Branch]]  # the largest, largest first
    unanalysed: dict[tuple[str, str], list[int]]  # frames, by status and kind of reason
    pixel_um: float | None
    migration: Migration | None = None


def measure(history: History, sees_deaths: bool = True) -> Measures:
    """Where deaths cannot be seen, their number is unknown rather than zero."""
    analysed, unanalysed = [], dict[tuple[str, str], list[int]]()
    for frame, report in sorted(history.reports.items()):
        if report.status == "analysed":
            analysed.append(frame)
        else:
            unanalysed.setdefault((report.status, report.reason.partition(":")[0]), []).append(frame)
    frames, hours = np.array(analysed, int), np.array([history.reports[frame].time_s for frame in analysed]) / 3600
    curves = _totals(history, frames)
    for name in history.tables.keys() - {"tracks", "events"}:
        curves |= _columns(history.tables[name], analysed)
    if not sees_deaths:
        curves = {name: curve for name, curve in curves.items() if name not in ("dead", "deaths")}
    lives = _lives(history, frames, hours)
    families = _families(history, lives)
    more = history.camera.pixel_um, Migration.of(history.migration)
    return Measures(history.field, history.label, hours, curves, lives, families, unanalysed, *more)


def _columns(rows: list[dict[str, Any]], frames: list[int]) -> dict[str, Floats]:
    by_frame = {row["frame"]: row for row in rows}
    names = {name for row in rows for name, value in row.items() if isinstance(value, int | float)}
    return {name: np.array([by_frame.get(frame, {}).get(name) for frame in frames], float) for name in names}


def _totals(history: History, frames: Floats) -> dict[str, Floats]:
    """Since the first frame: events, and how far spread cells went in how many cell-hours."""
    totals: dict[str, Floats] = {}
    for name, kind in (("deaths", "death"), ("divisions", "mitosis")):
        events = [event["frame"] for event in history.tables["events"] if event["kind"] == kind]
        is_counted = events or len(history.cells)  # some profiles look for no cells, and so for no events
        totals[name] = np.searchsorted(events, frames, "right") * (1.0 if is_counted else np.nan)
    cells, before = history.cells, history.previous
    is_step = (before >= 0) & (cells["track"][before] == cells["track"]) & (cells["state"] == SPREAD)
    is_step &= cells["frame"][before] == cells["frame"] - 1  # a longer step would cut corners
    steps = np.column_stack([cells[axis] - cells[axis][before] for axis in "xy"])
    lengths_h, moved = (history.times_s - history.times_s[before]) / 3600, np.zeros((len(frames), 2))
    for at, rows in enumerate(map(history.rows_in, frames.tolist())):
        own = steps[rows][is_step[rows]]
        drift = np.median(own, axis=0) if len(own) >= _LEAST_FOR_DRIFT else 0  # the stage moves all cells alike
        moved[at] = np.hypot(*(own - drift).T).sum(), lengths_h[rows][is_step[rows]].sum()
    return totals | dict(zip(("path_px", "path_h"), moved.cumsum(axis=0).T, strict=True))


def _lives(history: History, frames: Floats, hours: Floats) -> Floats:
    tracks, order, (first, last) = history.tables["tracks"], history.by_track, history.ends.T
    lives = np.zeros(len(tracks), LIFE)
    if not tracks:
        return lives
    states, times = history.cells["state"][order], history.times_s[order] / 3600
    deaths = {e["track"]: e["time_s"] / 3600 for e in history.tables["events"] if e["kind"] == "death"}
    died = np.array([deaths.get(row["track"], np.nan) for row in tracks])
    fates = np.array([row["fate"] for row in tracks], "S7")
    after = hours[np.searchsorted(frames, history.cells["frame"][order[last]], "right").clip(max=len(hours) - 1)]
    unfated = times[np.minimum(last, first + np.add.reduceat(states != DEAD, first, dtype=int))]
    lives["start"], lives["is_daughter"] = times[first], [row["parent"] is not None for row in tracks]
    cases = [states[first] == DEAD, ~np.isnan(died), np.isin(fates, [b"divided", b"lost"])]
    lives["end"] = np.select(cases, [times[first], died, after], unfated)
    lives["fate"] = np.where((fates == b"dead") & np.isnan(died), b"", fates)
    # Of each track, the last cell that is not rounded; before its first if there is none.
    spread = np.maximum.accumulate(np.where(states != ROUNDED, np.arange(len(states)), -1))[last]
    rounded_h = np.where(spread == last, 0, after - times[np.minimum(spread + 1, last)])
    lives["rounded_h"] = np.where((fates == b"divided") & (spread >= first), rounded_h, np.nan)
    return lives


def _families(history: History, lives: Floats) -> list[list[Branch]]:
    sizes = Counter(history.founders.values()).most_common(_FAMILIES_KEPT)
    families: dict[int, list[Branch]] = {founder: [] for founder, size in sizes if size > 1}
    for row, (start, end, *_) in zip(history.tables["tracks"], lives.tolist(), strict=True):
        if (founder := history.founders[row["track"]]) in families:
            families[founder].append(Branch(row["track"], row["parent"], start, end, row["fate"]))
    return list(families.values())
