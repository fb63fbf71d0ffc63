"""Rigid drift between two frames of a field."""

from typing import NamedTuple

import cv2
import numpy as np
from scipy import fft

from cellvigil.analysis.imaging.flatfield import NEUTRAL
from cellvigil.arrays import Floats, Image, Ints

_LEAST_CORRELATION = 0.15
_JUMP_PX = 6
_JUMP_ADVANTAGE = 1.5  # in a sparse field one cell may look like another; a real jump beats standing still clearly


class Drift(NamedTuple):
    shift: Ints  # the whole pixels (x, y) by which the scene moved, or zero where the images do not show it
    likeness: float  # the images' correlation at their best match


def measure_drift(before: Image, after: Image) -> Drift:
    """Plain correlation of the cell-sized detail is used. Phase correlation would stress the camera's own
    pattern, which stays put when the stage does not.
    """
    still = np.zeros(2, np.int64)
    if min(after.shape) < 32 or before.shape != after.shape:
        return Drift(still, 0.0)
    correlation = correlate(detail(before), detail(after))
    row, column = np.unravel_index(correlation.argmax(), correlation.shape)
    peak = float(correlation[row, column])
    if peak <= _LEAST_CORRELATION:
        return Drift(still, peak)
    shift = 2 * np.array([_summit(correlation[row], int(column)), _summit(correlation[:, column], int(row))])
    if np.hypot(*shift) > _JUMP_PX and peak < _JUMP_ADVANTAGE * correlation[0, 0]:
        return Drift(still, peak)
    return Drift(np.rint(shift).astype(np.int64), peak)


def correlate(first: Floats, second: Floats) -> Floats:
    """The normalised correlation for each circular shift."""
    shape = tuple(fft.next_fast_len(side, real=True) for side in first.shape)
    products: Floats = fft.irfft2(fft.rfft2(second, shape) * fft.rfft2(first, shape).conj(), shape)
    return products / np.float32(max(cv2.norm(first) * cv2.norm(second), 1e-9))


def align(before: Image, drift: Ints, after: Image) -> Image:
    """`before` moved by `drift`. What it never showed is taken from `after`, so that nothing seems to appear there."""
    if not drift.any():
        return before
    move = np.column_stack([np.eye(2), drift])
    size = after.shape[::-1]
    return cv2.warpAffine(before, move, size, after.copy(), cv2.INTER_NEAREST, cv2.BORDER_TRANSPARENT)


def detail(image: Image) -> Floats:
    """What is about the size of a cell, at half the resolution."""
    half = cv2.pyrDown(image).astype(np.float32) - np.float32(NEUTRAL)
    fine: Floats = half - cv2.blur(half, (9, 9))
    return fine


def _summit(profile: Floats, at: int) -> float:
    """The top of the parabola through a circular profile's peak, as a signed offset."""
    left, middle, right = profile[at - 1], profile[at], profile[(at + 1) % len(profile)]
    signed = at - len(profile) * (at > len(profile) // 2)
    return float(signed + 0.5 * (left - right) / min(left - 2 * middle + right, -1e-9))
