"""The data of a field's page: its curves, its frames and its lineages."""

from collections import defaultdict
from collections.abc import Iterator

from cellvigil.messages import Area, FrameReport, Tracks, decode
from cellvigil.results.overlay import outlines_of, pixels_of
from cellvigil.runtime.answers import answers
from cellvigil.web.charts import CHARTS
from cellvigil.web.opened import Json, OpenRun

_TRAIL_FRAMES, _EVENT_FRAMES, _MOST_RELATIVES = 12, 2, 255


def curves(run: OpenRun, field: str) -> Json:
    """Lists with an entry per frame. Divisions and deaths are counted from the start."""
    place, counts = run.place(field), run.rows("SELECT * FROM counts WHERE field = ? ORDER BY frame", field)
    reports = [run.message(row["seq"], FrameReport) for row in counts]
    query = "SELECT kind, frame, count(*) FROM cases WHERE field = ? AND reported = 1 GROUP BY frame, kind"
    events = {(kind, frame): count for kind, frame, count in run.journal.execute(query, field)}
    totals: dict[str, list[int]] = {"mitosis": [], "death": []}
    for kind, total in totals.items():
        for report in reports:
            total.append((total[-1] if total else 0) + events.get((kind, report.frame), 0))
    areas = {area.frame: area for area in _areas(run, field)}
    shares = {
        CHARTS[a.kind][0]: [areas[r.frame].fraction if r.frame in areas else None for r in reports]
        for a in list(areas.values())[:1]
    }
    lists = {name: [row[name] for row in counts] for name in ("live", "dead")} | shares
    lists["confluence"] = [report.confluence for report in reports]
    lists |= (
        {"divisions": totals["mitosis"], "deaths": totals["death"]} if any(n is not None for n in lists["dead"]) else {}
    )
    return lists | {
        "field": field,
        "label": place["label"],
        **{name: [row[name] for row in counts] for name in ("frame", "status")},
        "time_s": [report.time_s for report in reports],
        "charts": {
            name: series for name, series in CHARTS.items() if any(v is not None for v in lists.get(series[-1], ()))
        },
        "pictures": run.pictures.frames(field),
        "alerts": [a for a in run.alerts() if a.state == "firing" and field in run.fields_of(a.scope)],
        "marks": [decode(body) for body in run.journal.bodies("status/mark/")],
    }


def frame(run: OpenRun, field: str, number: int) -> Json:
    own = run.row("SELECT seq, status, tracks FROM counts WHERE field = ? AND frame = ?", field, number)
    picture, cells, size = run.pictures.get(field, number), [], None
    if sample := picture or run.pictures.get(field, run.pictures.newest(field)):
        size = [round(side * zoom) for side, zoom in zip(pixels_of(sample).shape[::-1], sample.zoom, strict=True)]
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
        "area": next(_areas(run, field, own["seq"]), None) if own["status"] == "analysed" else None,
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


def _areas(run: OpenRun, field: str, after: int = 0) -> Iterator[Area]:
    query = "SELECT seq FROM messages WHERE topic = ? AND seq > ? ORDER BY seq"
    return (run.message(row["seq"], Area) for row in run.rows(query, f"area/{field}/", after))


def _trails(run: OpenRun, field: str, number: int) -> dict[int, list[tuple[float, float]]]:
    query = "SELECT tracks FROM counts WHERE field = ? AND frame BETWEEN ? AND ? AND tracks IS NOT NULL ORDER BY frame"
    trails = defaultdict(list)
    for row in run.rows(query, field, number - _TRAIL_FRAMES, number):
        cells = run.message(row["tracks"], Tracks)
        for track, x, y in zip(cells.track, cells.x, cells.y, strict=True):
            trails[track].append((x, y))
    return trails
