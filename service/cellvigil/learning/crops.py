"""Random, distorted crops of labelled movies, with what the network should answer for each."""

import math
from dataclasses import dataclass

import cv2
import numpy as np

from cellvigil.analysis.detection.heads import EVENT_SPAN_S, FINE_STRIDE, FRAMES_IN, MOTION_UNIT, SIZE_UNIT, Trait
from cellvigil.analysis.imaging.flatfield import quantise
from cellvigil.analysis.observation import take
from cellvigil.analysis.tracking.lineage import rows_of
from cellvigil.analysis.tracking.packing import NOBODY
from cellvigil.arrays import Bools, Floats, Image, Ints, kernel
from cellvigil.learning.movies import UNKNOWN, LabelledMovie

SIDE = 112  # px
MOST_CELLS = 64  # whose traits and motion are taught in one crop


@dataclass(frozen=True)
class Crop:
    images: Image  # (FRAMES_IN, SIDE, SIDE)
    centres: Floats  # (SIDE, SIDE) a Gaussian on each cell, UNKNOWN where unlabelled
    foreground: Floats  # likewise
    sizes: Floats  # (SIDE / 2, SIDE / 2) log(radius / SIZE_UNIT) of each pixel's cell, or UNKNOWN
    points: Floats  # (MOST_CELLS, 2) x, y
    traits: Floats  # (MOST_CELLS, len(Trait)) 1, 0 or UNKNOWN
    motion: Floats  # (MOST_CELLS, 2) towards the cell or its mother one frame earlier


def random_crop(movie: LabelledMovie, rng: np.random.Generator) -> Crop:
    index, middle = _choose_place(movie, rng)
    frame = movie.frames[index]
    # Stride 0 is a still or a field's first frame; longer ones are slower time-lapses.
    stride = min(index, int(rng.choice([0, 1, 2, 3], p=[0.14, 0.68, 0.12, 0.06])))
    warp = _random_warp(middle, rng)
    jitter = np.zeros((FRAMES_IN, 2, 3))
    jitter[1:, :, 2] = rng.normal(0, 0.4, (FRAMES_IN - 1, 2)) * (stride > 0)  # what drift correction leaves
    sources = [movie.frames[max(0, index - back * stride)] for back in range(FRAMES_IN)]
    warped = [
        _warp(s.contrast, warp + shift) for s, shift in zip(sources[: None if stride else 1], jitter, strict=False)
    ]
    images = np.broadcast_to(quantise(_distort(np.array(warped), rng)), (FRAMES_IN, SIDE, SIDE))

    positions = frame.centres @ warp[:, :2].T + warp[:, 2]
    zoom = np.sqrt(abs(np.linalg.det(warp[:, :2])))
    centres = _gaussians(positions, np.clip(0.32 * frame.radii * zoom, 1.7, 6))
    unlabelled = _warp(frame.labelled, warp, outside=1) == 0
    regions = np.zeros((SIDE, SIDE), np.int16) if frame.regions is None else _warp(frame.regions, warp)
    foreground = (regions != 0).astype(np.float32)
    centres[unlabelled & (centres < 0.05)] = foreground[unlabelled | (frame.regions is None)] = UNKNOWN
    sizes = np.append(np.log(frame.radii * zoom / SIZE_UNIT), UNKNOWN).astype(np.float32)
    sizes = sizes[np.maximum(regions[::FINE_STRIDE, ::FINE_STRIDE], 0) - 1]

    points = np.zeros((MOST_CELLS, 2), np.float32)
    traits, motion = (np.full((MOST_CELLS, width), UNKNOWN, np.float32) for width in (len(Trait), 2))
    visible = np.flatnonzero((np.abs(positions - SIDE / 2) < SIDE / 2 - 3).all(axis=1))
    rows = rng.permutation(visible)[:MOST_CELLS]
    points[: len(rows)] = positions[rows] + rng.normal(0, 0.1 * frame.radii[rows, None], (len(rows), 2))  # as found
    traits[: len(rows)] = np.column_stack([frame.rounded, frame.dead, _division_traits(movie, index, stride)])[rows]
    motion[: len(rows)] = (_steps_back(movie, index, stride)[rows] @ warp[:, :2].T + jitter[1, :, 2]) / MOTION_UNIT
    return Crop(images, centres, foreground, sizes, points, traits, motion)


@kernel
def _gaussians(positions: Floats, sigmas: Floats) -> Floats:
    heat = np.zeros((SIDE, SIDE), np.float32)
    for (x, y), sigma in zip(positions, sigmas):  # noqa: B905 - numba's zip has no `strict`
        for row in range(max(0, int(y - 4 * sigma)), min(SIDE, int(y + 4 * sigma) + 1)):
            for column in range(max(0, int(x - 4 * sigma)), min(SIDE, int(x + 4 * sigma) + 1)):
                height = math.exp(-((column - x) ** 2 + (row - y) ** 2) / (2 * sigma**2))
                heat[row, column] = max(heat[row, column], height)
    return heat


def _steps_back(movie: LabelledMovie, index: int, stride: int) -> Floats:
    """(n, 2) from each cell to where it, or its mother, was `stride` frames earlier; or UNKNOWN."""
    now, before = movie.frames[index], movie.frames[index - stride]
    rows = rows_of(before.tracks, now.tracks)
    new = np.flatnonzero(rows == NOBODY)
    rows[new] = rows_of(before.tracks, np.array([movie.parents.get(t, -1) for t in now.tracks[new].tolist()], int))
    return np.asarray(take(before.centres, rows, UNKNOWN) - now.centres)


def _choose_place(movie: LabelledMovie, rng: np.random.Generator) -> tuple[int, Floats]:
    """Divisions are rare and much of a field is empty, so most crops are aimed."""
    aim, index = rng.random(), int(rng.integers(len(movie.frames)))
    frame = movie.frames[index]
    if aim < 0.35 and movie.daughters:
        mother = int(rng.choice(list(movie.daughters)))
        last = movie.spans[mother][1]
        middle = movie.centre(mother, last)
        index = int(np.clip(round(last + rng.normal(1, 2.2)), 0, len(movie.frames) - 1))
    elif aim < 0.92 and len(frame.centres):
        middle = rng.choice(frame.centres)
    else:
        middle = rng.uniform(0, 1, 2) * frame.contrast.shape[::-1]
    margin = 0.35 * SIDE
    return index, np.clip(middle + rng.uniform(-25, 25, 2), margin, np.array(frame.contrast.shape[::-1]) - margin)


def _random_warp(middle: Floats, rng: np.random.Generator) -> Floats:
    angle = rng.uniform(0, 2 * np.pi)
    rotation = np.array([[np.cos(angle), -np.sin(angle)], [np.sin(angle), np.cos(angle)]])
    zoom = np.exp(np.clip(rng.normal(0, 0.18), -0.4, 0.4) + rng.normal(0, 0.05, 2))
    linear = rotation * zoom * [rng.choice([-1, 1]), 1]
    return np.column_stack([linear, SIDE / 2 - linear @ middle])


def _warp(image: Image, warp: Floats, outside: float = 0) -> Image:
    # Only the part under the crop is converted to float32; the whole frame would take longer than the rest.
    middle = np.linalg.solve(warp[:, :2], SIDE / 2 - warp[:, 2])
    reach = 0.72 * SIDE / np.linalg.norm(warp[:, :2], axis=0).min() + 3
    left, top = corner = np.maximum(middle - reach, 0).astype(int)
    part = image[top : top + int(2 * reach), left : left + int(2 * reach)]
    shifted = np.column_stack([warp[:, :2], warp[:, 2] + warp[:, :2] @ corner])
    kind, method = (np.float32, cv2.INTER_CUBIC) if image.dtype.kind == "f" else (np.int16, cv2.INTER_NEAREST)
    return cv2.warpAffine(part.astype(kind), shifted, (SIDE, SIDE), flags=method, borderValue=(outside,))


def _distort(stack: Floats, rng: np.random.Generator) -> Floats:
    """Other optics: focus, halo, relief, contrast and its sign, saturation and noise."""

    def blurred(sigma: float) -> Floats:
        return np.array([cv2.GaussianBlur(image, (0, 0), sigma) for image in stack])

    if rng.random() < 0.25:
        stack = blurred(rng.uniform(0.4, 1.2))
    if rng.random() < 0.25:
        stack = stack - rng.uniform(-0.4, 0.9) * blurred(rng.uniform(2, 7))
    if rng.random() < 0.1:  # a phase ring out of line
        stack = stack + rng.uniform(-1, 1) * np.gradient(stack, axis=int(rng.integers(1, 3)))
    if rng.random() < 0.1:
        stack = -0.6 * stack
    stack = stack * rng.lognormal(0, 0.42) * rng.lognormal(0, 0.04, (len(stack), 1, 1)) + rng.normal(0, 0.015)
    if rng.random() < 0.15:
        stack = np.minimum(stack, rng.uniform(0.5, 1.5))
    noisy: Floats = stack + rng.exponential(0.006) * rng.standard_normal(stack.shape, np.float32)
    return noisy.astype(np.float32)


def _division_traits(movie: LabelledMovie, index: int, stride: int) -> Floats:
    """(n, 3) MOTHER, SPLITTING and NEWBORN. Near the edge of a span the answer is too close to call."""
    frame, end = movie.frames[index], len(movie.frames) - 1
    first, last, divides, was_born = movie.lives[frame.tracks].T
    starts = movie.unexplained_starts[np.abs(movie.unexplained_starts[:, 0] - index) < 7, 1:]
    doubtful = (np.abs(frame.centres[:, None] - starts) < 20).all(axis=2).any(axis=1) & (divides + was_born == 0)

    def within_span(frames: Ints, is_event: Ints, is_cut_off: Bools) -> Floats:
        is_far = (frames * movie.interval_s > 1.6 * EVENT_SPAN_S) | (is_event + is_cut_off == 0)
        return np.where(is_far, 0, np.where(is_event * (frames * movie.interval_s < EVENT_SPAN_S), 1, UNKNOWN))

    is_splitting = divides * (last - index < max(stride, 1)) + was_born * (index - first < max(stride, 1))
    traits = [
        within_span(last - index, divides, last == end),
        np.where(is_splitting, 1, UNKNOWN if index in (0, end) else 0),
        within_span(index - first, was_born, first == 0),
    ]
    return np.where((doubtful | (end == 0))[:, None], UNKNOWN, np.column_stack(traits))
