"""Fluorescent nuclei in a dish, and leukocytes in living tissue."""

import math
from dataclasses import replace

import cv2
import numpy as np

from cellvigil.arrays import Floats, Image, Ints
from cellvigil.simulation.culture import HOUR, MINUTE, Cell, CellLine, Culture, Phase
from cellvigil.simulation.optics import Optics
from cellvigil.simulation.scenes import Scene, log_uniform
from cellvigil.simulation.specimen import Material


class FluorescentScene(Scene):
    """Random cells, labels and camera. Leukocytes cover in half a minute what the culture's cells do in ten."""

    def __init__(
        self, size_um: tuple[float, float], seed: int, leukocytes: bool = False, cells: int | None = None
    ) -> None:
        rng = self._rng = np.random.default_rng(seed)
        between = log_uniform(rng)
        self._radius, self._leukocytes = between(4.5, 8) if leukocytes else between(6, 10.5), leukocytes
        spacing = self._radius * (1.1 if leukocytes else between(1.0, 1.5))
        speed = between(0.15, 0.7) if leukocytes else between(0.03, 0.2)
        line = CellLine(
            spacing * between(0.9, 1.5), spacing, packing=0.92, speed=speed / MINUTE, respreading=80 * MINUTE
        )
        line = replace(line, cycle=(1e5 if leukocytes else 18) * HOUR, mitosis=between(40, 70) * MINUTE)
        cover = between(0.01, 0.08) if leukocytes else between(0.05, 0.45)
        count = cells or max(3, int(cover * size_um[0] * size_um[1] / (np.pi * spacing**2)))
        optics = Optics(pixel_size_um=0.65 if cells else rng.uniform(0.6, 1.0))
        super().__init__(Culture(line, size_um, count, seed), Material(), optics, seed)
        self.culture.death_rate, self.missing = 0.0, 0.0  # the latter is the chance that a cell is out of focus
        self.shape = tuple(np.rint(self.culture.size[::-1] / optics.pixel_size_um).astype(int))
        self._signal, self._spread = (
            between(6, 40) if leukocytes else between(15, 200),
            rng.uniform(0.2, 0.5 if leukocytes else 1.1),
        )
        self._blur_um, self._scatter, self._mottle = between(0.5, 1.8), between(0.02, 0.25), between(0.05, 0.3)
        self._shot, self._offset = between(0.02, 0.6), float(rng.choice([0, 100, 32768]))
        self._grain = self._noise(rng, (256, 256), between(1.2, 3.5))
        vessels = np.exp(-((3 * self._noise(rng, self.shape, between(8, 20))) ** 2)) + 0.3 * self._noise(
            rng, self.shape, 3
        ).clip(0)
        self.tissue = vessels + 0.5 * self._noise(rng, self.shape, 30).clip(0)
        self._haze = self.tissue * np.float32(self._signal * rng.uniform(0, 0.2 if leukocytes else 0.015))
        specks = (rng.random(self.shape) < between(1e-5, 2e-4)) * rng.exponential(4 * self._signal, self.shape)
        self._haze += cv2.GaussianBlur(specks.astype(np.float32), (0, 0), rng.uniform(0.6, 1.5))
        self._ruffling, self._slimness = between(0.04, 0.1) if leukocytes else between(0.02, 0.07), between(0.25, 0.9)
        self._levels: dict[int, float] = {}

    def advance(self, duration: float) -> None:
        self.culture.advance(duration * (20 if self._leukocytes else 1))

    def radii(self) -> Floats:
        return np.array([math.sqrt(math.prod(self._axes(cell))) for cell in self.culture.cells])

    def snap(self) -> tuple[Image, Ints]:
        light, tracks, pixel_um = (
            np.zeros(self.shape, np.float32),
            np.zeros(self.shape, np.int32),
            self.optics.pixel_size_um,
        )
        for cell in self.culture.cells:
            inherited = self._levels.get(cell.parent or 0) or max(
                self._rng.lognormal(0, self._spread), 3 / self._signal
            )
            level = self._levels.setdefault(cell.track, inherited) * (self._rng.random() >= self.missing)
            (along, across), (x0, y0) = self._axes(cell), cell.position / pixel_um - 0.5
            reach = 1.4 * max(along, across) / pixel_um
            near = np.s_[max(int(y0 - reach), 0) : int(y0 + reach) + 1, max(int(x0 - reach), 0) : int(x0 + reach) + 1]
            y, x = (axis[side] for axis, side in zip(map(np.arange, self.shape), near, strict=True))
            offset = (x - x0 + 1j * (y[:, None] - y0)) * pixel_um * np.exp(-1j * cell.heading)
            place = offset.real / along + 1j * offset.imag / across
            ruffles = sum(c * np.cos(k * np.angle(place) + s) for k, (c, s) in enumerate(cell.outline[:3], start=2))
            rho = np.abs(place) / (1 + self._ruffling * ruffles)
            grain = self._grain[
                (offset.imag + cell.texture[1]).astype(int) % 256, (offset.real + cell.texture[0]).astype(int) % 256
            ]
            # The same chromatin is brighter where it is packed tighter.
            density = min(self._radius**2 * cell.build**3 * cell.size**3 / (along * across), 2.5)
            body = np.maximum(1 - rho**2, 0) ** 0.3 * np.maximum(1 + self._mottle * (1 + cell.roundness) * grain, 0.1)
            body *= 1 - min(3 * self._mottle, 0.6) * (grain < -1.2) * (1 - cell.roundness)  # nucleoli
            light[near] = np.maximum(light[near], self._signal * level * density * body)
            tracks[near][rho < 1] = cell.track
        sharp, wide = (cv2.GaussianBlur(light, (0, 0), um / pixel_um) for um in (self._blur_um, 5))
        return self.expose(sharp + self._scatter * wide + self._haze), tracks

    def expose(self, light: Floats) -> Image:
        """`light` is in units of the camera's read noise, which is four counts."""
        noisy = light + np.sqrt(1 + self._shot * light) * self._rng.standard_normal(light.shape, np.float32)
        counts: Image = np.clip(self._offset + 12 + 4 * noisy, 0, 65535).astype(np.uint16)
        return counts

    def _axes(self, cell: Cell) -> tuple[float, float]:
        """Along the cell's heading, and across it. Chromosomes form a plate across the axis of the division."""
        radius, stretch = self._radius * cell.build**1.5 * cell.size, math.sqrt(1 + self._slimness * cell.slenderness)
        packed = (
            cell.roundness
            if cell.phase is not Phase.MITOTIC
            else float(np.clip(2.2 - cell.remaining / (25 * MINUTE), 0, 1))
        )
        return radius * (stretch + packed * (0.42 - stretch)), radius * (1 / stretch + packed * (0.95 - 1 / stretch))

    @staticmethod
    def _noise(rng: np.random.Generator, shape: tuple[int, ...], sigma: float) -> Floats:
        smooth = cv2.GaussianBlur(rng.standard_normal(shape, np.float32), (0, 0), sigma)
        unit: Floats = smooth / smooth.std()
        return unit


def breathing(shape: tuple[int, ...], most_px: float, rng: np.random.Generator) -> Floats:
    """A flow (height, width, 2): the tissue heaves, and bands of lines are scanned while it jerks."""
    heave = cv2.resize(rng.normal(size=(4, 4, 2)).astype(np.float32), shape[::-1], interpolation=cv2.INTER_CUBIC)
    lines = np.arange(shape[0])[:, None, None]
    jerks = sum(rng.normal(0, 0.5, 2) * np.exp(-(((lines - rng.uniform(0, shape[0])) / 14) ** 2)) for _ in range(3))
    flow: Floats = heave + jerks
    return np.asarray(flow * most_px / np.linalg.norm(flow, axis=2).max(), np.float32)
