"""All the results of one field, in memory."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np

from cellvigil.arrays import Floats, Ints
from cellvigil.frames import Picture, Stamp
from cellvigil.messages import STATES, Area, FrameReport, Message, Tracks
from cellvigil.results.overlay import outlines_of
from cellvigil.results.tables import COLUMNS, write_field

CELL = np.dtype([("frame", "i4"), ("track", "i8"), ("x", "f8"), ("y", "f8"), ("area", "f8"), ("state", "i1")])
SPREAD, ROUNDED, DEAD = range(len(STATES))
_CODES = {state: code for code, state in enumerate(STATES)}
_NO_PICTURE = Picture(b"", (1, 1), np.empty((0, 2)), np.empty((0, 0)))  # which makes every outline a circle


@dataclass(frozen=True)
class Camera:
    """What is known of a field's images."""

    shape: tuple[int, ...] = ()  # height, width as acquired
    pixel_um: float | None = None
    pictured: Sequence[int] = ()  # the frames whose pictures were kept
    picture: Callable[[int], Picture | None] = lambda _: None


@dataclass
class _Table:
    """Stands in for a CSV writer, so that counts and fates are the very ones of the tables."""

    name: str
    rows: list[dict[str, Any]] = field(default_factory=list)
    numbers: list[Floats] = field(default_factory=list)  # the rows of `migration`, from `time_s` on

    def writerow(self, row: Iterable[object]) -> None:
        self.writerows([row])

    def writerows(self, rows: Iterable[Iterable[object]]) -> None:
        columns = COLUMNS[self.name].split()
        if self.name == "migration":
            self.numbers.append(np.array([[*row][2:] for row in rows], float).reshape(-1, len(columns) - 2))
        elif self.name == "events" or not {"frame", "track"} <= set(columns):  # a row per cell and frame is too many
            self.rows += [dict(zip(columns, row, strict=True)) for row in rows]


@dataclass(frozen=True)
class History:
    field: str
    label: str
    reports: dict[int, FrameReport]  # by frame
    cells: Floats  # of CELL, by frame
    tables: dict[str, list[dict[str, Any]]]  # its rows in the tables, except those with one per cell and frame
    camera: Camera
    migration: list[Floats]  # of a wound, for each frame
    areas: dict[int, Area]  # by frame

    @classmethod
    def of(cls, messages: Iterable[tuple[Message, bool]], camera: Camera) -> "History":
        """`messages` are as `write_tables` takes them, and include at least one frame's report."""
        reports, areas, cells = dict[int, FrameReport](), dict[int, Area](), [np.empty(0, CELL)]

        def keep(pair: tuple[Message, bool]) -> tuple[Message, bool]:
            match pair[0]:
                case FrameReport() as report:
                    reports[report.frame] = report
                case Area() as area:
                    areas[area.frame] = area
                case Tracks(final=True) as tracks:
                    states = np.fromiter(map(_CODES.__getitem__, tracks.state), "i1")
                    cells.append(own := np.empty(len(states), CELL))
                    own["frame"], own["track"], own["state"] = tracks.frame, tracks.track, states
                    own["x"], own["y"], own["area"] = tracks.x, tracks.y, tracks.area
            return pair

        tables = {name: _Table(name) for name in COLUMNS}
        write_field(tables, map(keep, messages))
        last, rows = reports[max(reports)], {name: table.rows for name, table in tables.items()}
        migration = tables["migration"].numbers
        return cls(last.field, last.label, reports, np.concatenate(cells), rows, camera, migration, areas)

    @cached_property
    def shape(self) -> tuple[int, ...]:
        """Height and width of a frame; failing that, of what holds the cells."""
        return self.camera.shape or tuple(int(self.cells[axis].max(initial=0)) + 2 for axis in "yx")

    @cached_property
    def times_s(self) -> Floats:
        """Of each cell."""
        frames = sorted(self.reports)
        return np.array([self.reports[frame].time_s for frame in frames])[np.searchsorted(frames, self._frames)]

    @cached_property
    def by_track(self) -> Ints:
        """The rows of `cells`, track by track and in time."""
        return np.argsort(self.cells["track"], kind="stable")

    @cached_property
    def ends(self) -> Ints:
        """(tracks, 2) where in `by_track` each of `tables["tracks"]` has its first cell, and its last."""
        ids, tracks = [row["track"] for row in self.tables["tracks"]], self.cells["track"][self.by_track]
        return np.column_stack([np.searchsorted(tracks, ids), np.searchsorted(tracks, ids, "right") - 1])

    @cached_property
    def previous(self) -> Ints:
        """Of each cell: the row of the same cell, or of its mother, when last seen; -1 if there is none."""
        previous, (first, last) = np.full(len(self.cells), -1), self.by_track[self.ends].T
        previous[self.by_track[1:]] = self.by_track[:-1]
        last_of = {row["track"]: end for row, end in zip(self.tables["tracks"], last.tolist(), strict=True)}
        previous[first] = [last_of.get(row["parent"], -1) for row in self.tables["tracks"]]
        return previous

    @cached_property
    def founders(self) -> dict[int, int]:
        """Of each track: the first track of its lineage."""
        founders: dict[int, int] = {}
        for row in sorted(self.tables["tracks"], key=lambda row: row["first_frame"]):
            founders[row["track"]] = founders.get(row["parent"], row["track"])
        return founders

    @cached_property
    def lineages(self) -> Ints:
        """Of each cell: its founder."""
        return np.fromiter(map(self.founders.__getitem__, self.cells["track"].tolist()), np.int64)

    def rows_in(self, frame: int) -> slice:
        return slice(*np.searchsorted(self._frames, np.array([frame, frame + 1], "i4")).tolist())

    def outlined(self, frames: Iterable[int]) -> Iterator[tuple[int, slice, Floats]]:
        """Each frame, its rows of `cells` and their outlines (cells, corners, 2)."""
        for frame in frames:
            own = self.cells[rows := self.rows_in(frame)]
            columns = {name: own[name].tolist() for name in ("track", "x", "y", "area")}
            tracks = Tracks(**Stamp(self.field, self.label, frame).header(), final=True, state=[], **columns)
            yield frame, rows, outlines_of(self.camera.picture(frame) or _NO_PICTURE, tracks)

    @cached_property
    def _frames(self) -> Ints:
        return np.ascontiguousarray(self.cells["frame"])
