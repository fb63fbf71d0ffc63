"""One frame as it stands before anything is decided: its cells, and their provisional links to the frame before."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from msgspec import Struct, structs
from scipy.spatial import KDTree

from cellvigil.analysis.detection.cells import Cells, Finder
from cellvigil.analysis.detection.heads import FRAMES_IN
from cellvigil.analysis.imaging.drift import align
from cellvigil.analysis.tracking.linking import link
from cellvigil.analysis.tracking.migration import Heads
from cellvigil.analysis.tracking.packing import NOBODY
from cellvigil.arrays import Floats, Image, Ints
from cellvigil.frames import Stamp
from cellvigil.model import Perceptron

_LONGEST_MEMORY_S = 50 * 60.0  # earlier frames than this would mislead the network, which gets a still instead


class View(Struct, frozen=True):
    """Where a frame lies in the field, whose coordinates are pixels at the model's scale with the drift taken out."""

    stamp: Stamp
    origin: Floats  # x, y of the image's first pixel
    size: Floats  # width, height
    zoom: Floats  # acquired pixels per model pixel, in x and y
    strains: Floats | None = None  # (n, 4) x, y of each cell, and how far the tissue's own motion had taken it

    @classmethod
    def of(cls, stamp: Stamp, resampled: Image, acquired: Image) -> "View":
        size = np.array(resampled.shape[::-1])
        return cls(stamp, np.zeros(2), size, acquired.shape[::-1] / size)

    @property
    def corners(self) -> Floats:
        return np.array([self.origin, self.origin + self.size - 1])

    def pixels(self, points: Floats) -> Floats:
        """Points of the field, in pixels of the frame as acquired."""
        if self.strains is not None and len(self.strains):
            points = points + self.strains[KDTree(self.strains[:, :2]).query(points)[1], 2:]
        pixels: Floats = ((points - self.origin + 0.5) * self.zoom - 0.5).round(2)
        return pixels

    def locate(self, point: Floats, probability: float, decided_frame: int) -> dict[str, Any]:
        """The fields of a `Located` message."""
        x, y = self.pixels(point).tolist()
        affine = self.stamp.to_stage
        stage = tuple((np.reshape(affine, (2, 3)) @ [x, y, 1]).round(2).tolist()) if affine else None
        verdict = {"probability": round(float(probability), 4), "decided_frame": decided_frame}
        return self.stamp.header() | verdict | {"x": x, "y": y, "stage_um": stage}


class Observation(Struct, frozen=True):
    view: View
    cells: Cells  # in the field's coordinates
    back: Ints  # of each cell: its row in the observation before, or NOBODY

    @property
    def frame(self) -> int:
        return self.view.stamp.frame

    def follow(self, rows_before: Ints) -> Ints:
        """The rows here of cells of the observation before; NOBODY for those without a link."""
        forward = np.full(max(self.back.max(initial=0), rows_before.max(initial=0)) + 2, NOBODY)
        forward[self.back] = np.arange(len(self.back))
        forward[NOBODY] = NOBODY
        return forward[rows_before]


@dataclass(frozen=True)
class Sight:
    """An observation with the whole-frame maps behind it, which live for one step."""

    observation: Observation
    images: list[Image]  # this frame, then the earlier ones aligned with it
    regions: Ints


def observe(
    detector: Finder,
    migration: Perceptron | None,
    image: Image,
    view: View,
    before: Observation | None,
    earlier: Sequence[Image],
    drift: Ints,
    interval_s: float,
    lap: Callable[[str], None] = lambda _: None,
    flow: Floats | None = None,
) -> Sight:
    """`image` is quantised; `earlier` is the `images` of the sight `before`, since when it has moved by `drift`.

    If the image has been warped, `flow` leads back to where its pixels were acquired.
    """
    images, elapsed_s = [image], np.inf
    if before is not None:
        view = structs.replace(view, origin=before.view.origin - drift)
        images += [align(old, drift, image) for old in earlier[: FRAMES_IN - 1]]
        elapsed_s = (view.stamp.frame - before.frame) * interval_s
    shown = images if elapsed_s <= _LONGEST_MEMORY_S else images[:1]
    cells, regions = detector.find(shown + shown[-1:] * (FRAMES_IN - len(shown)))
    if flow is not None:
        x, y = np.rint(cells.centres).astype(int).T
        view = structs.replace(view, strains=np.hstack([cells.centres + view.origin, flow[y, x]]).astype(np.float32))
    cells = structs.replace(cells, centres=(cells.centres + view.origin).astype(np.float32))
    lap("detection")
    back = np.full(len(cells), NOBODY)
    if before is not None:
        heads = Heads(before.cells.centres, before.cells.areas, before.cells.deadness, np.zeros(len(before.cells), int))
        linked = link(heads, cells, view.corners, elapsed_s, np.empty((0, 3), int), np.empty(0), migration).cell
        back[linked[linked != NOBODY]] = np.flatnonzero(linked != NOBODY)
    lap("linking")
    return Sight(Observation(view, cells, back), images, regions)


def follow_ahead(observations: Sequence[Observation], rows: Ints) -> Ints:
    """(len(observations), *rows.shape): cells of the first observation along their provisional links."""
    path = [rows]
    for observation in observations[1:]:
        path.append(observation.follow(path[-1]))
    return np.array(path)


def take(values: Floats, rows: Ints, absent: float = 0) -> Floats:
    """`values[rows]`, with `absent` for NOBODY."""
    if not len(values):
        return np.full((*rows.shape, *values.shape[1:]), absent, values.dtype)
    taken: Floats = values[rows]
    taken[rows == NOBODY] = absent
    return taken
