"""Random, distorted crops of labelled movies, with what the network should answer for each."""

from dataclasses import dataclass

import cv2
import numpy as np

from cellvigil.analysis.detection.heads import EVENT_SPAN_S, FRAMES_IN, MOTION_UNIT, Trait
from cellvigil.analysis.imaging.flatfield import quantise
from cellvigil.arrays import Floats, Image
from cellvigil.learning.movies import UNKNOWN, LabelledMovie

SIDE = 96  # px
MOST_CELLS = 48  # whose traits and motion are taught in one crop


@dataclass(frozen=True)
class Crop:
    images: Image  # (FRAMES_IN, SIDE, SIDE)
    centres: Floats  # (SIDE, SIDE) a Gaussian on each cell, UNKNOWN where unlabelled
    foreground: Floats  # likewise
    points: Floats  # (MOST_CELLS, 2) x, y
    traits: Floats  # (MOST_CELLS, len(Trait)) 1, 0 or UNKNOWN
    motion: Floats  # (MOST_CELLS, 2) towards the cell or its mother one frame earlier


def random_crop(movie: LabelledMovie, rng: np.random.Generator) -> Crop:
    index, middle = _choose_place(movie, rng)
    frame = movie.frames[index]
    # Stride 0 is a still or a field's first frame; longer ones are slower time-lapses.
    stride = min(index, int(rng.choice([0, 1, 2, 3], p=[0.1, 0.72, 0.12, 0.06])))
    warp = _random_warp(middle, rng)
    jitter = np.zeros((FRAMES_IN, 2, 3))
    jitter[1:, :, 2] = rng.normal(0, 0.4, (FRAMES_IN - 1, 2)) * (stride > 0)  # what drift correction leaves
    sources = [movie.frames[max(0, index - back * stride)] for back in range(FRAMES_IN)]
    stack = np.array([_warp(s.contrast, warp + shift, 0) for s, shift in zip(sources, jitter, strict=True)])
    images = quantise(_distort(stack, rng))
    if stride == 0:
        images[1:] = images[0]

    positions = frame.centres @ warp[:, :2].T + warp[:, 2]
    zoom = np.sqrt(abs(np.linalg.det(warp[:, :2])))
    centres, axis = np.zeros((SIDE, SIDE), np.float32), np.arange(SIDE)
    for row in np.flatnonzero((np.abs(positions - SIDE / 2) < SIDE / 2 + 8).all(axis=1)):
        sigma = np.clip(0.3 * frame.radii[row] * zoom, 1.7, 5)
        along_x, along_y = np.exp(-0.5 * ((axis - positions[row, :, None]) / sigma) ** 2)
        np.maximum(centres, np.outer(along_y, along_x), out=centres)
    unlabelled = _warp(frame.labelled, warp, 1) < 0.5
    foreground = np.full_like(centres, UNKNOWN) if frame.foreground is None else _warp(frame.foreground, warp, 0)
    centres[unlabelled & (centres < 0.05)] = foreground[unlabelled] = UNKNOWN

    points = np.zeros((MOST_CELLS, 2), np.float32)
    traits, motion = (np.full((MOST_CELLS, width), UNKNOWN, np.float32) for width in (len(Trait), 2))
    visible = np.flatnonzero((np.abs(positions - SIDE / 2) < SIDE / 2 - 3).all(axis=1))
    for slot, row in enumerate(rng.permutation(visible)[:MOST_CELLS]):
        track = int(frame.tracks[row])
        points[slot] = positions[row] + rng.normal(0, 0.1 * frame.radii[row], 2)  # as a detection is off
        traits[slot] = frame.rounded[row], frame.dead[row], *_division_traits(movie, index, row, stride)
        before = movie.centre(track, index - stride)
        if before is None:
            before = movie.centre(movie.parents.get(track, -1), index - stride)
        if before is not None:
            motion[slot] = (warp[:, :2] @ (before - frame.centres[row]) + jitter[1, :, 2]) / MOTION_UNIT
    return Crop(images, centres, foreground, points, traits, motion)


def _choose_place(movie: LabelledMovie, rng: np.random.Generator) -> tuple[int, Floats]:
    """Divisions are rare and much of a field is empty, so most crops are aimed."""
    aim, index = rng.random(), int(rng.integers(len(movie.frames)))
    frame = movie.frames[index]
    if aim < 0.35 and movie.daughters:
        mother = int(rng.choice(list(movie.daughters)))
        last = movie.spans[mother][1]
        middle = movie.frames[last].centres[movie.frames[last].tracks == mother][0]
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
    zoom = np.exp(np.clip(rng.normal(0, 0.14), -0.33, 0.33) + rng.normal(0, 0.04, 2))
    linear = rotation * zoom * [rng.choice([-1, 1]), 1]
    return np.column_stack([linear, SIDE / 2 - linear @ middle])


def _warp(image: Image, warp: Floats, outside: float) -> Floats:
    # Only the part under the crop is converted to float32; the whole frame would take longer than the rest.
    middle = np.linalg.solve(warp[:, :2], SIDE / 2 - warp[:, 2])
    left, top = corner = np.maximum(middle - 1.1 * SIDE, 0).astype(int)
    part = image[top : top + int(2.2 * SIDE), left : left + int(2.2 * SIDE)].astype(np.float32)
    shifted = np.column_stack([warp[:, :2], warp[:, 2] + warp[:, :2] @ corner])
    method = cv2.INTER_LINEAR if image.dtype == bool else cv2.INTER_CUBIC
    return cv2.warpAffine(part, shifted, (SIDE, SIDE), flags=method, borderValue=(outside,))


def _distort(stack: Floats, rng: np.random.Generator) -> Floats:
    """Other optics: focus, halo, contrast and its sign, saturation and noise."""

    def blurred(sigma: float) -> Floats:
        return np.array([cv2.GaussianBlur(image, (0, 0), sigma) for image in stack])

    if rng.random() < 0.25:
        stack = blurred(rng.uniform(0.4, 1.2))
    if rng.random() < 0.25:
        stack = stack - rng.uniform(-0.4, 0.9) * blurred(rng.uniform(2, 7))
    if rng.random() < 0.1:
        stack = -0.6 * stack
    stack = stack * rng.lognormal(0, 0.35) * rng.lognormal(0, 0.04, (FRAMES_IN, 1, 1)) + rng.normal(0, 0.015)
    if rng.random() < 0.15:
        stack = np.minimum(stack, rng.uniform(0.5, 1.5))
    noisy: Floats = stack + rng.exponential(0.006) * rng.standard_normal(stack.shape, np.float32)
    return noisy.astype(np.float32)


def _division_traits(movie: LabelledMovie, index: int, row: int, stride: int) -> tuple[float, float, float]:
    """MOTHER, SPLITTING and NEWBORN. Near the edge of a span the answer is too close to call."""
    frame = movie.frames[index]
    track = int(frame.tracks[row])
    first, last = movie.spans[track]
    doubtful = np.abs(movie.unexplained_starts - [index, *frame.centres[row]]) < [7, 20, 20]
    divides, was_born = track in movie.daughters, movie.parents.get(track) in movie.daughters
    if len(movie.frames) == 1 or (doubtful.all(axis=1).any() and not (divides or was_born)):
        return UNKNOWN, UNKNOWN, UNKNOWN

    def within_span(frames: int, is_event: bool, is_cut_off: bool) -> float:
        if frames * movie.interval_s > 1.6 * EVENT_SPAN_S or not (is_event or is_cut_off):
            return 0
        return 1 if is_event and frames * movie.interval_s < EVENT_SPAN_S else UNKNOWN

    mother = within_span(last - index, divides, last == len(movie.frames) - 1)
    newborn = within_span(index - first, was_born, first == 0)
    frames_off = min(last - index if divides else np.inf, index - first if was_born else np.inf)
    at_cut = index in (0, len(movie.frames) - 1)
    return mother, 1 if frames_off < max(stride, 1) else UNKNOWN if at_cut else 0, newborn
