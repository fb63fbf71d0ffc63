"""Messages -> the CSV tables that docs/tables.md describes."""

import csv
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from itertools import repeat
from pathlib import Path
from typing import Any, TextIO

import msgspec

from cellvigil.messages import Alert, Area, Death, FrameReport, Mark, Message, Mitosis, Tracks
from cellvigil.results.files import replacing

COLUMNS = {
    "frames": "field label frame time_s status reason live dead rounded confluence final brightness focus",
    "cells": "field frame track x y area state final x_compensated y_compensated",
    "tracks": "field track parent first_frame last_frame fate final",
    "events": "field kind frame time_s x y probability decided_frame track final model",
    "alerts": "rule scope state frame time_s message since_s deaths expected picture",
    "marks": "frame time_s text",
    "wound": "field frame time_s open_fraction area_um2 width_um angle_deg closure_um_per_h closes_at_s",
    "migration": "field frame time_s track across_um front_um speed_um_per_h direction_deg density density_slope",
    "myotube": "field frame time_s differentiated_fraction area_um2",
}
ASSAY_TABLES = {"wound": ("wound", "migration"), "myotube": ("myotube",)}  # of those profiles alone
_FLAG = {True: "true", False: "false"}


@dataclass
class _Track:
    first: int
    last: int
    ends_dead: bool = False


@dataclass
class _PlainWriter:
    """For rows of numbers and safe words. It is four times as fast as `csv.writer`, which is slow with floats."""

    file: TextIO

    def writerows(self, rows: Iterable[Iterable[object]]) -> None:
        if text := msgspec.json.encode(list(rows))[2:-2]:
            self.file.write(text.replace(b"],[", b"\r\n").replace(b",null", b",").replace(b'"', b"").decode() + "\r\n")


def write_tables(
    folder: Path, fields: Iterable[Iterable[tuple[Message, bool]]], notes: Iterable[Message] = (), profile: str = ""
) -> None:
    """Each field gives its messages, those of one type in order and areas before tracks, and whether each is final.

    `notes` are the alerts and the marks.
    """
    common = [name for name in COLUMNS if not any(name in names for names in ASSAY_TABLES.values())]
    with open_tables(folder, *common, *ASSAY_TABLES.get(profile, ())) as tables:
        for messages in fields:
            write_field(tables, messages)
        for n in notes:
            if isinstance(n, Alert):
                row = n.rule, n.scope, n.state, n.frame, n.time_s, as_text(n.message)
                tables["alerts"].writerow((*row, n.since_s, n.deaths, n.expected, n.picture))
            elif isinstance(n, Mark):
                tables["marks"].writerow((n.frame, n.time_s, as_text(n.text)))


@contextmanager
def open_tables(folder: Path, *names: str) -> Iterator[dict[str, Any]]:
    """CSV writers by name. The files take their places only when complete, so that no reader meets half a table."""
    with ExitStack() as places, ExitStack() as files:
        tables: dict[str, Any] = {}
        for name in names:
            path = places.enter_context(replacing(folder / f"{name}.csv", f"run: cellvigil export {folder}"))
            file = files.enter_context(path.open("w", newline="", encoding="utf-8"))
            csv.writer(file).writerow(COLUMNS[name].split())
            tables[name] = _PlainWriter(file) if name in ("cells", "migration") else csv.writer(file)
        yield tables


def cell_rows(cells: Tracks, final: bool) -> Iterable[tuple[object, ...]]:
    compensated = zip(*cells.compensated, strict=True) if cells.compensated else [repeat(None)] * 2
    columns = cells.track, cells.x, cells.y, cells.area, cells.state
    return zip(repeat(cells.field), repeat(cells.frame), *columns, repeat(_FLAG[final]), *compensated, strict=False)


def area_row(area: Area) -> tuple[object, ...]:
    row = area.field, area.frame, area.time_s, area.fraction, area.area_um2
    return (
        row
        if area.kind == "myotube"
        else (*row, area.width_um, area.angle_deg, area.closure_um_per_h, area.closes_at_s)
    )


def as_text(text: str) -> str:
    """Keeps a spreadsheet from running a label as a formula."""
    return f"'{text}" if text.lstrip(" ").startswith(("=", "+", "-", "@", "\t", "\r", "\n")) else text


def write_field(tables: dict[str, Any], messages: Iterable[tuple[Message, bool]]) -> None:
    field, is_closed = "", True
    reports: list[FrameReport] = []
    counts: dict[int, tuple[int, int, int, bool]] = {}  # frame -> live, dead, rounded, final
    events: list[tuple[Mitosis | Death, bool]] = []
    tracks: dict[int, _Track] = {}
    endings: dict[int, tuple[str, bool]] = {}
    wounds, before = dict[int, Area](), None
    for message, final in messages:
        is_closed &= final
        match message:
            case FrameReport():
                field = message.field
                reports.append(message)
            case Area():
                tables[message.kind].writerow(area_row(message))
                wounds |= {message.frame: message} if message.kind == "wound" else {}
            case Tracks(final=True):
                if before and (wound := wounds.pop(message.frame, None)):
                    from cellvigil.results.wound import migration_rows  # SciPy is slow to load

                    when = message.field, message.frame, message.time_s
                    tables["migration"].writerows((*when, *row) for row in migration_rows(before, message, wound))
                before = message
                tables["cells"].writerows(cell_rows(message, final))
                dead = message.state.count("dead")
                counts[message.frame] = len(message.state) - dead, dead, message.state.count("rounded"), final
                for track, state in zip(message.track, message.state, strict=True):
                    life = tracks.get(track) or tracks.setdefault(track, _Track(message.frame, message.frame))
                    life.last, life.ends_dead = message.frame, state == "dead"
                endings |= dict.fromkeys(message.left, ("left", final)) | dict.fromkeys(message.lost, ("lost", final))
            case Mitosis() | Death():
                events.append((message, final))

    for r in reports:
        *counted, final = counts.get(r.frame, (None, None, None, True))
        cells = (None, counted[1], None) if r.live is None else counted  # a stain alone says nothing of the living
        row = field, as_text(r.label), r.frame, r.time_s, r.status
        tables["frames"].writerow((*row, as_text(r.reason), *cells, r.confluence, _FLAG[final], r.brightness, r.focus))
    died = {e.track for e, _ in events if isinstance(e, Death)}
    parents: dict[int, int] = {}
    for e, final in sorted(events, key=lambda pair: (pair[0].frame, pair[0].track or 0, pair[0].x)):
        tables["events"].writerow(
            (field, e.kind, e.frame, e.time_s, e.x, e.y, e.probability, e.decided_frame, e.track, _FLAG[final], e.model)
        )
        if isinstance(e, Mitosis):
            parents |= dict.fromkeys(e.daughters, e.track)
            endings[e.track] = "divided", final
    for track, life in sorted(tracks.items()):
        fate, final = endings.get(track, ("alive", is_closed))
        fate = "dead" if life.ends_dead or track in died else fate
        tables["tracks"].writerow((field, track, parents.get(track), life.first, life.last, fate, _FLAG[final]))
