"""Labelled movies at the model's scale, from files or from the simulator."""

import csv
import json
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path

import cv2
import numpy as np
from natsort import natsorted

from cellvigil.analysis.detection.heads import FRAMES_IN
from cellvigil.analysis.detection.regions import find_peaks, measure_regions
from cellvigil.analysis.imaging.flatfield import MODEL_PIXEL_UM, flatten, resample
from cellvigil.arrays import Bools, Floats, Image, Ints
from cellvigil.simulation.culture import Phase
from cellvigil.simulation.scenes import Scene

UNKNOWN = np.nan


@dataclass
class LabelledFrame:
    contrast: Floats  # (height, width), flattened
    regions: Ints | None  # of each pixel: its cell's row + 1, 0 for none, or -1 for a cell without a dot
    labelled: Bools  # where a cell without a dot is known to be absent
    tracks: Ints  # (n,)
    centres: Floats  # (n, 2) x, y in px
    radii: Floats  # (n,) px
    rounded: Floats  # (n,) 1, 0 or UNKNOWN
    dead: Floats  # likewise


@dataclass
class LabelledMovie:
    """Consecutive frames. A still is a movie of one frame."""

    frames: list[LabelledFrame]
    interval_s: float
    parents: dict[int, int] = field(default_factory=dict)

    @cached_property
    def spans(self) -> dict[int, tuple[int, int]]:
        """The first and the last frame of each track."""
        spans: dict[int, tuple[int, int]] = {}
        for index, frame in enumerate(self.frames):
            for track in frame.tracks.tolist():
                spans[track] = (spans.get(track, (index, index))[0], index)
        return spans

    @cached_property
    def daughters(self) -> dict[int, list[int]]:
        """Of each mother whose division is in the movie."""
        children = defaultdict(list)
        for track, parent in self.parents.items():
            if track in self.spans and parent in self.spans:
                children[parent].append(track)
        return {mother: tracks for mother, tracks in children.items() if len(tracks) > 1}

    def centre(self, track: int, index: int) -> Floats:
        frame = self.frames[index]
        return np.asarray(frame.centres[frame.tracks == track][0])

    @cached_property
    def lives(self) -> Ints:
        """By track: its first and last frame, whether it divides, and whether its birth is in the movie."""
        lives = np.zeros((max(self.spans, default=0) + 1, 4), int)
        for track, span in self.spans.items():
            lives[track] = *span, track in self.daughters, self.parents.get(track) in self.daughters
        return lives

    @cached_property
    def unexplained_starts(self) -> Floats:
        """(n, 3) frame, x, y of tracks that begin without a division. Many are divisions that nobody linked."""
        starts = [
            (first, *self.centre(track, first))
            for track, (first, _) in self.spans.items()
            if first > 0 and self.parents.get(track) not in self.daughters
        ]
        return np.array(starts).reshape(-1, 3)


def film(scene: Scene, frames: int, interval_s: float) -> LabelledMovie:
    """Let a simulated culture grow, and keep what is true of it."""
    taken = []
    for _ in range(frames):
        scene.culture.advance(interval_s)
        image, owners = scene.snap()
        contrast = flatten(resample(image, scene.optics.pixel_size_um))
        cells, line = scene.culture.cells, scene.culture.line
        roundness = np.array([cell.roundness for cell in cells])
        tracks = np.array([cell.track for cell in cells], int)
        taken.append(
            LabelledFrame(
                contrast.astype(np.float16),
                _regions(owners, tracks, contrast.shape),
                np.broadcast_to(True, contrast.shape),
                tracks,
                np.array([cell.position for cell in cells]).reshape(-1, 2) / MODEL_PIXEL_UM - 0.5,
                np.array([cell.radius(line) for cell in cells]) / MODEL_PIXEL_UM,
                np.where(roundness > 0.75, 1, np.where(roundness < 0.55, 0, UNKNOWN)),
                np.array([cell.phase is Phase.DEAD for cell in cells], float),
            )
        )
    parents = {track: parent for track, parent in scene.culture.parents.items() if parent is not None}
    return LabelledMovie(taken, interval_s, parents)


def read_labelled_set(folder: Path, masks: str, parts: Iterable[range], zoom: float = 1) -> list[LabelledMovie]:
    """One movie for each range of frames of a healthy, labelled set: see models/adherent/README.md for its files."""
    about = json.loads((folder / "dataset.json").read_text(encoding="utf-8"))
    images, mask_files = (natsorted((folder / name).iterdir()) for name in ("frames", masks))
    dots = np.array(
        [[float(row[key]) for key in ("frame", "track", "x", "y")] for row in read_rows(folder / "cells.csv")]
    )
    tracked = (folder / "tracks.csv").exists()
    parents = (
        {int(r["track"]): int(r["parent"]) for r in read_rows(folder / "tracks.csv") if r["parent"]} if tracked else {}
    )
    movies, pixel_size_um = [], about["pixel_size_um"] * zoom
    for part in parts:
        frames = [
            _read_frame(images[i], mask_files[i], dots[dots[:, 0] == i, 1:], pixel_size_um, about["border_px"])
            for i in part
        ]
        movies.append(LabelledMovie(frames, about["interval_s"] or 600.0, parents))
        _label_rounding(movies[-1])
    return movies


def read_marked_cells(
    marks: Iterable[dict[str, str]], folder: Path, pixel_size_um: float, columns: int
) -> list[LabelledMovie]:
    """Images of which a few cells have a state: `frame, x, y, state`. Only their first `columns` are kept.

    Each becomes a movie in which nothing moves, so that the network meets it both as a still and with a past.
    """
    by_frame, scale, movies = defaultdict(list), pixel_size_um / MODEL_PIXEL_UM, []
    for row in marks:
        if row["state"] != "unsure" and int(row["x"]) < columns:
            by_frame[int(row["frame"])].append(row)
    for index, rows in by_frame.items():
        image = _read_image(natsorted((folder / "frames").iterdir())[index])
        contrast = flatten(resample(image[:, :columns], pixel_size_um))
        points = (np.array([(row["x"], row["y"]) for row in rows], float) + 0.5) * scale - 0.5
        labelled, states = np.zeros(contrast.shape, np.uint8), np.array([row["state"] for row in rows])
        for (x, y), state in zip(np.rint(points).astype(int).tolist(), states, strict=True):
            cv2.circle(labelled, (x, y), 4 if state == "none" else 6, (1,), -1)
        centres, states = points[states != "none"], states[states != "none"]
        radii, dead = np.where(states == "spread", 9.0, 6.0), (states == "dead").astype(float)
        rounded, tracks = (states != "spread").astype(float), np.arange(len(states)) + 1
        frame = LabelledFrame(contrast.astype(np.float16), None, labelled > 0, tracks, centres, radii, rounded, dead)
        movies.append(LabelledMovie([frame] * FRAMES_IN, 600.0))
    return movies


def read_nuclei(phase: Path, nuclei: Path, pixel_size_um: float) -> LabelledMovie:
    """A still whose cells are located by their fluorescent nuclei."""
    contrast = flatten(resample(_read_image(phase), pixel_size_um))
    glow = flatten(resample(_read_image(nuclei), pixel_size_um))
    blobs = cv2.GaussianBlur(glow, (0, 0), 3) - cv2.GaussianBlur(glow, (0, 0), 6)
    centres = find_peaks(blobs / np.median(np.abs(blobs)), 8)[:, :2]
    tracks, radii, unknown = np.arange(len(centres)) + 1, np.full(len(centres), 11.0), np.full(len(centres), UNKNOWN)
    frame = LabelledFrame(contrast, None, np.ones(contrast.shape, bool), tracks, centres, radii, unknown, unknown)
    return LabelledMovie([frame], 600.0)


def with_balls_as_debris(movie: LabelledMovie, border_px: int) -> LabelledMovie:
    """For a set whose rounded cells are all marked: a bright ball without a dot is then known to be no cell."""
    inside = np.zeros(movie.frames[0].contrast.shape, bool)
    inside[border_px:-border_px, border_px:-border_px] = True
    return replace(movie, frames=[replace(frame, labelled=frame.labelled | inside) for frame in movie.frames])


def read_rows(path: Path) -> Iterator[dict[str, str]]:
    with path.open(newline="", encoding="utf-8-sig") as file:
        yield from csv.DictReader(file)


def _regions(mask: Ints, values: Ints, shape: tuple[int, ...]) -> Ints:
    """`values` has each cell's value in the mask."""
    rows = np.full(max(mask.max(), values.max(initial=0)) + 1, -1, np.int16)
    rows[values], rows[0] = np.arange(len(values)) + 1, 0
    return np.asarray(cv2.resize(rows[mask], shape[::-1], interpolation=cv2.INTER_NEAREST_EXACT))


def _read_image(path: Path) -> Image:
    return np.asarray(cv2.imdecode(np.fromfile(path, np.uint8), cv2.IMREAD_ANYDEPTH))


def _read_frame(image: Path, mask: Path, dots: Floats, pixel_size_um: float, border_px: int) -> LabelledFrame:
    contrast, regions = flatten(resample(_read_image(image), pixel_size_um)), _read_image(mask)
    scale = pixel_size_um / MODEL_PIXEL_UM
    columns, rows = np.rint(dots[:, 1:]).astype(int).T
    region, areas = regions[rows, columns], np.bincount(regions.ravel())
    area = np.where(region > 0, areas[region], np.median(areas[np.unique(regions)[1:]]))
    owners = _regions(regions, region, contrast.shape)
    near_cells = cv2.dilate((owners != 0).astype(np.uint8), np.ones((5, 5), np.uint8)) > 0
    # Cells at the edge, and bright balls that are rounded cells or corpses, are often left unmarked.
    border = round(border_px * scale)
    inside = np.zeros_like(near_cells)
    inside[border:-border, border:-border] = True
    balls = cv2.erode(((contrast > 0.5) & ~near_cells).astype(np.uint8), np.ones((4, 4), np.uint8))
    labelled = near_cells | inside & (cv2.dilate(balls, np.ones((15, 15), np.uint8)) == 0)
    centres = (dots[:, 1:] + 0.5) * scale - 0.5
    radii = np.sqrt(area / np.pi) * scale
    tracks = dots[:, 0].astype(int)
    # A long or wide cell is neither rounded nor dead. Of the others, the labels do not say.
    _, elongations = measure_regions(regions, int(regions.max()))
    flat = np.where((region > 0) & ((elongations[region.astype(int) - 1] > 1.8) | (radii > 13)), 0, UNKNOWN)
    return LabelledFrame(contrast.astype(np.float16), owners, labelled, tracks, centres, radii, flat, flat.copy())


def _label_rounding(movie: LabelledMovie) -> None:
    """A mother is round half an hour before her division. A cell that is later seen long or dividing is alive."""
    alive = set(movie.daughters)
    for index in reversed(range(len(movie.frames))):
        frame = movie.frames[index]
        for row, track in enumerate(frame.tracks.tolist()):
            if frame.dead[row] == 0:
                alive.add(track)
            if track in alive:
                frame.dead[row] = 0
            until_last_s = (movie.spans[track][1] - index) * movie.interval_s
            if track in movie.daughters and 900 < until_last_s < 2100 and frame.rounded[row] != 0:
                frame.rounded[row] = 1
