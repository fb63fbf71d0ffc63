"""Turns a culture into the phase shift and the opacity that light meets on its way through."""

import math
from dataclasses import dataclass
from functools import cache

import cv2
import numpy as np

from cellvigil.arrays import Floats, Ints, kernel
from cellvigil.simulation.culture import HARMONICS, Cell, CellLine, Culture

_ANGLES = np.linspace(-np.pi, np.pi, 97)
_ORDERS = np.arange(2, 2 + HARMONICS)[:, None]
_NOISE_SIDE = 256  # µm, one sample each


@dataclass(frozen=True)
class Material:
    """How cells act on light. Phase shifts are radians."""

    spread_phase: float = 0.55  # at the middle of a spread cell
    round_phase: float = 3.8
    dome: float = 0.6  # 0 for a flat sheet of cytoplasm, 1 for a mound
    nucleus: float = 0.15  # phase contrast of the nucleus
    granules: float = 0.06
    round_opacity: float = -0.2  # a ball scatters light out of the objective, or gathers it like a lens (negative)
    corpse_opacity: float = 0.1
    blebs: float = 0.8
    is_ball: bool = False  # even when it is not about to divide


@dataclass(frozen=True)
class Specimen:
    phase: Floats
    opacity: Floats
    tracks: Ints  # the track that covers each pixel, or 0


def lay_out(culture: Culture, material: Material, pixel_size_um: float) -> Specimen:
    width, height = np.rint(culture.size / pixel_size_um).astype(int)
    phase, opacity, nearest, second = np.zeros((4, height, width), np.float32)
    nearest[:] = second[:] = 9
    tracks = np.zeros((height, width), np.int32)
    for cell in culture.cells:
        radius, spread = cell.radius(culture.line), 1 - cell.roundness
        density = 1 - 0.6 * cell.decay * cell.swells  # a swollen corpse is mostly water
        stretch = math.sqrt(1 + (culture.line.elongation - 1) * cell.slenderness * spread + 0.55 * cell.pinch)
        _paint(
            (phase, opacity, nearest, second),
            tracks,
            cell.track,
            pixel_size_um,
            (cell.position[0], cell.position[1], cell.heading, radius * stretch, radius / stretch),
            _outline(cell, culture.line),
            (
                material.spread_phase / cell.build,
                material.round_phase * cell.size * density**2,
                material.dome,
                1.0 if material.is_ball else cell.roundness,
            ),
            (material.nucleus, 0.7 * culture.line.round_radius * cell.build * cell.size),
            (
                material.granules * (1 + cell.roundness),
                material.blebs * cell.decay * density,
                cell.texture[0],
                cell.texture[1],
            ),
            material.round_opacity * cell.roundness * (1 - cell.decay)
            + material.corpse_opacity * cell.decay * density**2,
            _noise(),
        )
    # Where two cells meet, both thin out: this is the bright seam between the cells of a monolayer.
    phase *= np.where(second < 1, np.clip(0.35 + 3.5 * (second - nearest), 0, 1), 1)
    return Specimen(phase, opacity, tracks)


def _outline(cell: Cell, line: CellLine) -> Floats:
    """The cell's edge at each of `_ANGLES`, relative to its ellipse."""
    terms = cell.outline[:, :1] * np.cos(_ORDERS * _ANGLES) + cell.outline[:, 1:] * np.sin(_ORDERS * _ANGLES)
    lobes, lumps = (terms / _ORDERS).sum(axis=0), terms[2:].sum(axis=0)
    angle, length = cell.processes.T[:, :, None]
    off_axis = np.abs((_ANGLES - angle + np.pi) % (2 * np.pi) - np.pi)
    processes = line.branching * (length * np.exp(-off_axis / 0.2)).max(axis=0)
    furrow = 0.4 * cell.pinch**2 * np.sin(_ANGLES) ** 8
    edge: Floats = 1 + (1 - cell.roundness) * (0.14 * line.ruffling * lobes + processes) + 0.015 * lobes - furrow
    return np.asarray(np.maximum(edge + 0.07 * cell.decay * lumps * (not cell.swells), 0.4))


@cache
def _noise() -> Floats:
    """Unit noise with grains of about 2 µm and 5 µm, shape (2, side, side)."""
    white = np.random.default_rng(0).normal(size=(_NOISE_SIDE, _NOISE_SIDE))
    grains = np.array([cv2.GaussianBlur(white, (0, 0), sigma) for sigma in (0.8, 1.7)])
    unit: Floats = grains / grains.std(axis=(1, 2), keepdims=True)
    return unit


@kernel
def _paint(
    maps: tuple[Floats, Floats, Floats, Floats],
    tracks: Ints,
    track: int,
    pixel: float,
    ellipse: tuple[float, float, float, float, float],
    edge: Floats,
    profile: tuple[float, float, float, float],
    nucleus: tuple[float, float],
    texture: tuple[float, float, float, float],
    darkness: float,
    noise: Floats,
) -> None:
    phase, opacity, nearest, second = maps
    x0, y0, heading, long, short = ellipse
    spread_phase, round_phase, dome, roundness = profile
    granules, blebs, noise_x, noise_y = texture
    cos, sin, reach = math.cos(heading), math.sin(heading), long * edge.max()
    for row in range(max(0, int((y0 - reach) / pixel)), min(len(tracks), int((y0 + reach) / pixel) + 2)):
        for column in range(max(0, int((x0 - reach) / pixel)), min(tracks.shape[1], int((x0 + reach) / pixel) + 2)):
            dx, dy = (column + 0.5) * pixel - x0, (row + 0.5) * pixel - y0
            u, v = dx * cos + dy * sin, dy * cos - dx * sin
            body = math.sqrt((u / long) ** 2 + (v / short) ** 2)
            if body * long >= reach:
                continue
            turn = (math.atan2(v / short, u / long) / math.pi + 1) / 2 * (len(edge) - 1.001)
            rho = body / (edge[int(turn)] + (edge[int(turn) + 1] - edge[int(turn)]) * (turn % 1))
            if rho >= 1:
                continue
            rank = rho - 0.8 * roundness  # rounded cells lie on top
            second[row, column] = min(second[row, column], max(rank, nearest[row, column]))
            if rank >= nearest[row, column]:
                continue
            i, j = int(v + noise_y + 512) % _NOISE_SIDE, int(u + noise_x + 512) % _NOISE_SIDE
            fine, coarse = noise[0, i, j], noise[1, i, j]
            flat = spread_phase * ((1 - dome) * min(1.0, 6 * (1 - rho)) + dome * (1 - rho * rho) / (1 + body * body))
            core = math.sqrt(u * u / 1.3 + v * v * 1.3) / nucleus[1]
            if core < 1:  # a clear nucleus with dense nucleoli
                flat += nucleus[0] * (2.5 * (coarse > 1.2 and core < 0.7) - 0.6)
                fine *= 0.4 + 0.6 * roundness
            elif core < 1.6:
                flat += nucleus[0] * 0.6 * (1.6 - core)
            ball = round_phase * math.sqrt(1 - rho * rho) * (1 - 0.35 * min(blebs, 1.0))
            grain = granules * fine * min(1.0, 3 * (1 - rho)) + blebs * (0.8 * coarse + 0.3 * fine)
            phase[row, column] = max(0.0, flat + (ball - flat) * roundness**2 + grain)
            opacity[row, column] = darkness * min(1.0, 4 * (1 - rho)) * max(0.0, 1 + 0.7 * blebs * coarse)
            nearest[row, column], tracks[row, column] = rank, track
