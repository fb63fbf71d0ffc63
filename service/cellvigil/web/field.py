"""The data of a field's page: its curves, its frames and its lineages."""

from collections import defaultdict
from functools import lru_cache
from itertools import accumulate
from pathlib import Path

import msgspec

from cellvigil.messages import Area, FrameReport, Tracks, decode
from cellvigil.results.overlay import acquired_size, outlines_of
from cellvigil.runtime.answers import answers
from cellvigil.web.charts import CHARTS
from cellvigil.web.opened import Json, OpenRun, open_run

_TRAIL_FRAMES, _EVENT_FRAMES, _MOST_RELATIVES = 12, 2, 255


class _Figures(msgspec.Struct):
    """What the curves need of a frame's report, or of an area, whose outlines would take long to decode."""

    frame: int
    time_s: float
    confluence: float | None = None
    kind: str = ""
    fraction: float | None = None


_decode_figures = msgspec.json.Decoder(_Figures).decode


def curves(run: OpenRun, field: str) -> Json:
    return series(run, field) | {
        "field": field,
        "label": run.place(field)["label"],
        "pictures": run.pictures.frames(field),
        "alerts": [a for a in run.alerts() if a.state == "firing" and field in run.fields_of(a.scope)],
        "marks": [decode(body) for body in run.journal.bodies("status/mark/")],
    }


def series(run: OpenRun, field: str) -> Json:
    """Lists with an entry per frame, and the `charts` that show them. Events are counted from the start."""
    run.place(field)
    return _series(run.folder, run.summary.run, run.journal.last_seq(), field)


@lru_cache(16)
def _series(folder: Path, _run: str, _seq: int, field: str) -> Json:
    """A page asks for them, and then for each chart. They are kept for as long as the run has no new message."""
    with open_run(folder) as run, run.journal.transaction():
        counts = run.rows("SELECT frame, status, live, dead FROM counts WHERE field = ? ORDER BY frame", field)
        reports, areas = (
            {figures.frame: figures for figures in map(_decode_figures, run.journal.bodies(f"{topic}/{field}/"))}
            for topic in ("frame", "area")
        )
        query = "SELECT kind, frame, count(*) FROM cases WHERE field = ? AND reported = 1 GROUP BY frame, kind"
        events = {(kind, frame): count for kind, frame, count in run.journal.execute(query, field)}
    lists = {name: [row[name] for row in counts] for name in ("frame", "status", "live", "dead")}
    frames = lists["frame"]
    lists |= {name: [getattr(reports[frame], name) for frame in frames] for name in ("time_s", "confluence")}
    for kind in {area.kind for area in areas.values()}:
        lists[CHARTS[kind][0]] = [areas[frame].fraction if frame in areas else None for frame in frames]
    if any(dead is not None for dead in lists["dead"]):
        for name, kind in (("divisions", "mitosis"), ("deaths", "death")):
            lists[name] = list(accumulate(events.get((kind, frame), 0) for frame in frames))
    charts = {name: shown for name, shown in CHARTS.items() if any(v is not None for v in lists.get(shown[-1], ()))}
    return lists | {"charts": charts}


def frame(run: OpenRun, field: str, number: int) -> Json:
    own = run.row("SELECT seq, status, tracks FROM counts WHERE field = ? AND frame = ?", field, number)
    picture, cells = run.pictures.get(field, number), []
    size = acquired_size(sample) if (sample := picture or run.pictures.sample(field)) else None
    if own["tracks"]:
        now, trails = run.message(own["tracks"], Tracks), _trails(run, field, number)
        outlines = outlines_of(picture, now).round(1).tolist() if picture else [[]] * len(now.track)
        cells = [
            {"track": track, "x": x, "y": y, "state": state, "outline": outline, "trail": trails[track]}
            for track, x, y, state, outline in zip(now.track, now.x, now.y, now.state, outlines, strict=True)
        ]
    query = "SELECT seq, kind, frame, x, y FROM cases WHERE field = ? AND reported = 1 AND frame BETWEEN ? AND ?"
    return {
        "report": run.message(own["seq"], FrameReport),
        "size": size,
        "has_picture": picture is not None,
        "cells": cells,
        "area": _area_after(run, field, own["seq"]) if own["status"] == "analysed" else None,
        "events": run.rows(query, field, number - _EVENT_FRAMES, number),
        "labels": answers(run.journal, field, number),
    }


def lineage(run: OpenRun, field: str, track: int) -> Json:
    """The family of a track, mothers before their daughters. `last` is None while a track goes on."""
    run.place(field)
    ancestors = """WITH RECURSIVE line (track, generation) AS (
        VALUES (?2, 0) UNION SELECT parent, generation + 1 FROM lives JOIN line USING (track)
        WHERE field = ?1 AND parent IS NOT NULL AND generation < 6
    ) SELECT track FROM line ORDER BY generation DESC LIMIT 1"""
    family = """WITH RECURSIVE family (track) AS (
        VALUES (?2) UNION SELECT lives.track FROM family JOIN lives ON field = ?1 AND parent = family.track LIMIT ?3
    ) SELECT track, parent, first, last, fate FROM family JOIN lives USING (track) WHERE field = ?1"""
    return {"tracks": run.rows(family, field, run.row(ancestors, field, track)["track"], _MOST_RELATIVES)}


def _area_after(run: OpenRun, field: str, seq: int) -> Area | None:
    query = "SELECT seq FROM messages WHERE topic = ? AND seq > ? ORDER BY seq LIMIT 1"
    return next((run.message(row["seq"], Area) for row in run.rows(query, f"area/{field}/", seq)), None)


def _trails(run: OpenRun, field: str, number: int) -> dict[int, list[tuple[float, float]]]:
    query = "SELECT tracks FROM counts WHERE field = ? AND frame BETWEEN ? AND ? AND tracks IS NOT NULL ORDER BY frame"
    trails = defaultdict(list)
    for row in run.rows(query, field, number - _TRAIL_FRAMES, number):
        cells = run.message(row["tracks"], Tracks)
        for track, x, y in zip(cells.track, cells.x, cells.y, strict=True):
            trails[track].append((x, y))
    return trails
