"""Turns a culture into the phase shift and the opacity that light meets on its way through."""

import math
from dataclasses import dataclass
from functools import cache

import cv2
import numpy as np

from cellvigil.arrays import Floats, Ints, kernel
from cellvigil.simulation.culture import HARMONICS, Cell, CellLine, Culture, Phase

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
    lamella: float = 0.0  # share of a spread cell's radius that is a thin veil
    ruffles: float = 0.0  # at the veil's edge
    clouds: float = 0.0  # unevenness of the cytoplasm, relative to `spread_phase`
    vesicles: float = 0.0  # of the grains around the nucleus
    adhesions: float = 0.0  # of thick patches at the tips
    nucleus_size: float = 0.7  # in radii of the rounded cell
    chromosomes: float = 0.0  # of the metaphase plate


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
            _curvature(cell, culture.line),
            _outline(cell, culture.line),
            (
                material.spread_phase / cell.build,
                material.round_phase * cell.size * density**2,
                material.dome,
                1.0 if material.is_ball else cell.roundness,
            ),
            (material.lamella * spread, material.ruffles * spread),
            (material.clouds, material.vesicles, material.adhesions),
            (
                material.nucleus,
                material.nucleus_size * culture.line.round_radius * cell.build * cell.size,
                material.chromosomes * (cell.phase is Phase.MITOTIC) * (1 - cell.pinch),
            ),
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
    for cell in culture.cells:
        if culture.line.fibres and cell.roundness < 1:
            stamp_beads(phase, _fibres(cell, culture.line, material) / [*[pixel_size_um] * 3, 1])
        if culture.line.fragments and cell.decay and not cell.swells:
            stamp_beads(phase, _fragments(cell, culture.line, material) / [*[pixel_size_um] * 3, 1])
    return Specimen(phase, opacity, tracks)


@kernel
def stamp_beads(phase: Floats, beads: Floats) -> None:
    """`beads` (n, 4) are x, y and radius in pixels, and the phase shift at the middle."""
    for x, y, radius, height in beads:
        reach = radius + 0.5
        for row in range(max(0, int(y - reach)), min(len(phase), int(y + reach) + 1)):
            for column in range(max(0, int(x - reach)), min(phase.shape[1], int(x + reach) + 1)):
                inside = 1 - ((column + 0.5 - x) ** 2 + (row + 0.5 - y) ** 2) / reach**2
                if inside > 0:
                    phase[row, column] = max(phase[row, column], height * math.sqrt(inside) * radius / reach)


def _curvature(cell: Cell, line: CellLine) -> float:
    """Per µm."""
    return float(line.bending * cell.outline[1, 1] * (1 - cell.roundness) / line.spread_radius)


def _fibres(cell: Cell, line: CellLine, material: Material) -> Floats:
    """Beads in µm along three processes, which taper, wander, and may end in a growth cone."""
    radius, along = cell.radius(line), np.linspace(0, 1, 80)
    angle, length = cell.processes.T[:, :, None]
    bend, wave, cone = cell.outline[:3, :1], cell.outline[3:, :1], cell.outline[3:, 1:].clip(0, 1.5)
    heading = cell.heading + angle + 0.4 * bend * along + 0.25 * wave * np.sin(9 * along + bend)
    step = radius * (1 + line.fibres * length * (1 - cell.roundness)) / len(along)
    x, y = (np.cumsum(step * part(heading), axis=1) for part in (np.cos, np.sin))
    width = 0.7 + 0.2 * radius * (1 - along) ** 3 + 0.16 * radius * cone * np.exp(-(((along - 0.95) / 0.07) ** 2))
    height = np.full_like(x, 0.75 * material.spread_phase * (1 - cell.roundness))
    beads = np.dstack([x + cell.position[0], y + cell.position[1], width, height])
    return np.asarray(beads[np.hypot(x, y) > 0.7 * radius])


def _fragments(cell: Cell, line: CellLine, material: Material) -> Floats:
    """Beads in µm that a corpse has shed."""
    rng = np.random.default_rng(cell.track)
    count = rng.poisson(line.fragments)
    angle, away = rng.uniform(0, 2 * np.pi, count), cell.radius(line) * (0.8 + cell.decay * rng.exponential(0.4, count))
    sizes = rng.uniform(1.2, 3.5, count)
    x, y = cell.position[:, None] + away * [np.cos(angle), np.sin(angle)]
    return np.column_stack([x, y, sizes, material.round_phase * sizes / line.round_radius])


def _outline(cell: Cell, line: CellLine) -> Floats:
    """The cell's edge at each of `_ANGLES`, relative to its ellipse."""
    terms = cell.outline[:, :1] * np.cos(_ORDERS * _ANGLES) + cell.outline[:, 1:] * np.sin(_ORDERS * _ANGLES)
    lobes, lumps = (terms / _ORDERS).sum(axis=0), terms[2:].sum(axis=0)
    angle, length = cell.processes.T[:, :, None]
    off_axis = np.abs((_ANGLES - angle + np.pi) % (2 * np.pi) - np.pi)
    processes = line.branching * (length * np.exp(-off_axis / 0.2)).max(axis=0)
    if line.spikes:
        corners = 2.4 * np.arange(HARMONICS)[:, None] + np.sin(cell.track * _ORDERS)
        off_corner = np.abs((_ANGLES - corners + np.pi) % (2 * np.pi) - np.pi)
        spikes = ((0.7 + 0.5 * cell.outline[:, :1]).clip(0) * np.exp(-off_corner / 0.22)).max(axis=0)
        processes = np.maximum(processes, line.spikes * spikes) - 0.25 * line.spikes
    furrow = 0.4 * cell.pinch**2 * np.sin(_ANGLES) ** 8
    edge: Floats = 1 + (1 - cell.roundness) * (0.14 * line.ruffling * lobes + processes) + 0.015 * lobes - furrow
    return np.asarray(np.maximum(edge + 0.07 * cell.decay * lumps * (not cell.swells), 0.4))


@cache
def _noise() -> Floats:
    """Unit noise with grains of about 2, 5 and 10 µm, shape (3, side, side)."""
    white = np.random.default_rng(0).normal(size=(_NOISE_SIDE, _NOISE_SIDE))
    grains = np.array([cv2.GaussianBlur(white, (0, 0), sigma) for sigma in (0.8, 1.7, 3.5)])
    unit: Floats = grains / grains.std(axis=(1, 2), keepdims=True)
    return unit


@kernel
def _paint(
    maps: tuple[Floats, Floats, Floats, Floats],
    tracks: Ints,
    track: int,
    pixel: float,
    ellipse: tuple[float, float, float, float, float],
    curvature: float,
    edge: Floats,
    profile: tuple[float, float, float, float],
    veil: tuple[float, float],
    organelles: tuple[float, float, float],
    nucleus: tuple[float, float, float],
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
            v += curvature * min(u * u, 2 * long * abs(u))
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
            fine, coarse, cloud = noise[0, i, j], noise[1, i, j], noise[2, i, j]
            front = (1 + u / (body * long + 1e-6)) / 2  # the veil is widest where the cell is heading
            soma = min(1.0, rho / (1 - veil[0] * (0.4 + 0.6 * front)))
            flat = (1 - dome) * min(1.0, 6 * (1 - soma)) + dome * (1 - soma * soma) / (1 + body * body)
            flat *= math.exp(organelles[0] * (cloud + 0.4 * coarse))
            flat += organelles[2] * min(1.0, max(0.0, 2 * (body - 0.9) + 0.4 * cloud)) * min(1.0, 8 * (1 - rho))
            flat = spread_phase * (
                flat + 0.25 * veil[0] + veil[1] * (rho > 0.85) * max(0.0, front + 0.5 * coarse - 0.4)
            )
            core = math.sqrt(u * u / 1.3 + v * v * 1.3) / nucleus[1]
            if core < 1:  # a clear nucleus with dense nucleoli
                flat += nucleus[0] * (2.5 * (coarse > 1.2 and core < 0.7) - 0.6)
                fine *= 0.4 + 0.6 * roundness
            elif core < 1.6:
                flat += nucleus[0] * 0.6 * (1.6 - core)
            if 0.9 < core < 2.2 and abs(coarse + 0.5 * fine) > 0.6 + 0.6 * core:
                flat += organelles[1] * (1 if coarse > 0 else -0.5)
            ball = round_phase * math.sqrt(1 - rho * rho) * (1 - 0.35 * min(blebs, 1.0))
            ball += nucleus[2] * math.exp(-u * u / 3) * (rho < 0.65)
            grain = granules * fine * min(1.0, 3 * (1 - soma)) + blebs * (0.8 * coarse + 0.3 * fine)
            phase[row, column] = max(0.0, flat + (ball - flat) * roundness**2 + grain)
            opacity[row, column] = darkness * min(1.0, 4 * (1 - rho)) * max(0.0, 1 + 0.7 * blebs * coarse)
            nearest[row, column], tracks[row, column] = rank, track
