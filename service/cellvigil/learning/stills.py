"""Frames with dots on cells, and how well a detector does on them."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.spatial import KDTree

from cellvigil.analysis.detection.cells import Finder
from cellvigil.analysis.detection.heads import CLEAR
from cellvigil.arrays import Bools, Floats, Image, Ints
from cellvigil.learning.scoring import Score, score

FOLDS = 3
_TILE_PX, _EDGE_PX = 72, 4


@dataclass(frozen=True)
class Still:
    images: list[Image]  # quantised: the frame, then those before it, aligned
    dots: Floats  # (n, 2) x, y at the model's scale
    answers: Bools  # of each dot: a cell, or none
    is_new: Bools  # of each dot: the model in use has not learned from it
    is_complete: bool  # every cell has a dot
    place: tuple[str, int] = ("", 0)  # field and frame
    tracks: list[str] | None = None  # of each dot, if they follow cells
    radii: Floats | None = None  # of each dot's cell, where a simulation tells


def fold_of(places: Floats) -> Ints:
    """Frames are split like a chessboard, so that each fold has some of every part of them."""
    folds: Ints = (places // _TILE_PX).astype(int).sum(axis=-1) % FOLDS
    return folds


def match_radius(stills: Sequence[Still]) -> float:
    """Within which a cell counts as found: larger cells stand further apart, and their dots are less exact."""
    complete = [still.dots for still in stills if still.is_complete and len(still.dots) > 1]
    gaps = [gap for dots in complete for gap in KDTree(dots).query(dots, 2)[0][:, 1]]
    return float(np.clip(0.6 * np.median(gaps), 7, 16)) if gaps else 8.0


def score_stills(detector: Finder, stills: Sequence[Still], fold: int | None = None) -> Score:
    """On the new dots of one fold, or of all. A cell at the very edge may have been left without a dot."""
    total, radius = Score(), match_radius(stills)
    for still in stills:
        cells = detector.find(still.images)[0]
        found = cells.centres[cells.scores >= CLEAR]
        inside = ((found > _EDGE_PX) & (found < np.array(still.images[0].shape[::-1]) - 1 - _EDGE_PX)).all(axis=1)
        found_in, dots_in = (np.full(len(p), True) if fold is None else fold_of(p) == fold for p in (found, still.dots))
        is_listed = inside & found_in & (still.is_complete and still.is_new.any())
        found, true = (np.pad(p, ((0, 0), (1, 0))) for p in (found, still.dots))
        total += score(found, true, still.answers, radius, 0, is_listed, dots_in & still.is_new)
    return total
