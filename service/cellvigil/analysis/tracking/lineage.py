"""The final tracks of a field: who continues, who divides, who starts and who is given up."""

from collections.abc import Collection
from dataclasses import dataclass

import numpy as np
from msgspec import Struct, field

from cellvigil.analysis.observation import Observation, take
from cellvigil.analysis.timing import Timing
from cellvigil.analysis.tracking.linking import Links, at_edge, link
from cellvigil.analysis.tracking.migration import Heads
from cellvigil.analysis.tracking.packing import NOBODY
from cellvigil.arrays import Bools, Floats, Ints
from cellvigil.model import Perceptron

NO_TRACK = 0
_CLUSTER_PATIENCE = 3  # a track inside a cluster waits this many times longer than one that just vanished


class OpenTracks(Struct, frozen=True):
    """One row per track that may still continue."""

    ids: Ints
    centres: Floats  # where it was last seen, or has been carried by its cluster
    areas: Floats
    deadness: Floats
    missed: Ints  # analysed frames since it was last seen
    may_divide_from: Ints  # frame
    left: Bools  # it was at the edge when it vanished

    @classmethod
    def none(cls) -> "OpenTracks":
        whole, real = np.empty(0, int), np.empty(0)
        return cls(whole, np.empty((0, 2)), real, real, whole, whole, np.empty(0, bool))

    @property
    def heads(self) -> Heads:
        return Heads(self.centres, self.areas, self.deadness, self.missed)

    def __getitem__(self, rows: Bools | Ints) -> "OpenTracks":
        return OpenTracks(*(getattr(self, name)[rows] for name in self.__struct_fields__))

    def __add__(self, other: "OpenTracks") -> "OpenTracks":
        return OpenTracks(*(np.concatenate([getattr(self, n), getattr(other, n)]) for n in self.__struct_fields__))


@dataclass(frozen=True)
class Advance:
    """What one frame changed."""

    mothers: Ints  # of each birth offered: the track that divided, or NO_TRACK
    returned: OpenTracks  # seen again after a gap, as they were before it
    ended: OpenTracks


class Lineage(Struct):
    open: OpenTracks = field(default_factory=OpenTracks.none)
    track_of: Ints = field(default_factory=lambda: np.empty(0, int))  # each cell of the last frame, or NO_TRACK
    frame: int = -1
    last_id: int = 0

    def new_ids(self, count: int) -> Ints:
        self.last_id += count
        return np.arange(self.last_id - count, self.last_id) + 1

    def may_divide(self, rows: Ints, frame: int, dead: Collection[int]) -> Bools:
        """Of these cells of the last frame."""
        head = rows_of(self.open.ids, mothers := self.track_of[rows])
        may: Bools = (head != NOBODY) & (take(self.open.may_divide_from, head) <= frame) & ~np.isin(mothers, list(dead))
        return may

    def advance(
        self,
        seen: Observation,
        starters: Ints,
        births: Ints,
        odds: Floats,
        timing: Timing,
        dead: Collection[int] = (),
        continued: Ints | None = None,
        migration: Perceptron | None = None,
    ) -> Advance:
        """Extend the tracks into the next frame.

        `starters` has, for each cell, the id under which it starts a track if none claims it: NO_TRACK if it may
        not, or NOBODY for a new id. `births` (n, 3) are rows: a cell of the last frame, and two of this one.
        If the links are already chosen, `continued` has the track of each cell, and all the births that can be are.
        """
        tracks, cells = self.open, seen.cells
        mothers = self.track_of[births[:, 0]]
        head = rows_of(tracks.ids, mothers)
        fertile = self.may_divide(births[:, 0], seen.frame, dead)
        heads = tracks.heads
        if continued is None:
            families, elapsed_s = np.column_stack([head, births[:, 1:]]), (seen.frame - self.frame) * timing.interval_s
            links = link(heads, cells, seen.view.corners, elapsed_s, families[fertile], odds[fertile], migration)
        else:
            cell = rows_of(continued, tracks.ids)
            left = at_edge(heads, seen.view.corners) & (cell == NOBODY)
            links = Links(cell, np.full(len(cell), NOBODY), left, np.ones(fertile.sum(), bool))
        born = np.flatnonzero(fertile)[links.born]
        found, hidden = links.cell != NOBODY, links.hidden_in != NOBODY

        track_of, may_divide_from = starters.copy(), np.zeros(len(cells), int)
        daughters = births[born, 1:].ravel()
        track_of[daughters] = np.where(starters[daughters] == NO_TRACK, NOBODY, starters[daughters])
        may_divide_from[daughters] = seen.frame + timing.shortest_cycle
        track_of[links.cell[found]] = tracks.ids[found]
        may_divide_from[links.cell[found]] = tracks.may_divide_from[found]
        track_of[track_of == NOBODY] = self.new_ids(int((track_of == NOBODY).sum()))
        zeros = np.zeros(len(cells), int)
        present = OpenTracks(
            track_of, cells.centres, cells.areas, cells.deadness, zeros, may_divide_from, zeros.astype(bool)
        )

        centres = tracks.centres.copy()
        centres[hidden] += 0.25 * (cells.centres[links.hidden_in[hidden]] - centres[hidden])
        absent = OpenTracks(
            tracks.ids, centres, tracks.areas, tracks.deadness, tracks.missed + 1, tracks.may_divide_from, links.left
        )
        unseen = ~found
        unseen[head[born]] = False
        waits = absent.missed <= timing.longest_gap * np.where(hidden, _CLUSTER_PATIENCE, 1)

        self.open = present[track_of != NO_TRACK] + absent[unseen & waits]
        self.track_of, self.frame = track_of, seen.frame
        divided = np.where(np.isin(np.arange(len(births)), born), mothers, NO_TRACK)
        return Advance(divided, tracks[found & (tracks.missed > 0)], absent[unseen & ~waits])


def rows_of(ids: Ints, wanted: Ints) -> Ints:
    """Where each of `wanted` stands in `ids`, or NOBODY."""
    order = np.argsort(ids)
    rows = take(order, np.minimum(np.searchsorted(ids, wanted, sorter=order), len(ids) - 1), NOBODY)
    return np.where(take(ids, rows, NOBODY) == wanted, rows, NOBODY)
