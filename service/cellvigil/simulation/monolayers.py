"""Confluent cultures: with a scratch that closes, or with myotubes that grow. `area` is the truth of the last image."""

from dataclasses import replace

import cv2
import numpy as np

from cellvigil.arrays import Bools, Image, Ints
from cellvigil.simulation.culture import HOUR, MINUTE, Culture
from cellvigil.simulation.scenes import Scene, log_uniform, random_scene
from cellvigil.simulation.specimen import Specimen


class _Monolayer(Scene):
    area: Bools

    def __init__(self, size_um: tuple[float, float], seed: int, pixel_um: float | None, elongation: float) -> None:
        like, self._rng = random_scene(100, 40 * HOUR, seed), np.random.default_rng(seed)
        line = replace(
            like.culture.line, elongation=elongation, branching=0.15, packing=0.62, arrest=0, speed=0.05 / MINUTE
        )
        count = int(1.6 * size_um[0] * size_um[1] / (np.pi * line.spread_radius**2))
        optics = replace(
            like.optics, pixel_size_um=pixel_um or like.optics.pixel_size_um, noise=min(like.optics.noise, 0.015)
        )
        material = replace(like.material, granules=max(like.material.granules, 0.08))
        super().__init__(Culture(replace(line, cycle=1000 * HOUR), size_um, count, seed), material, optics, seed)


class WoundScene(_Monolayer):
    """A gap in the sheet narrows. Balls of dead cells lie in it, and may be heaped on the sheet."""

    def __init__(self, size_um: tuple[float, float], seed: int, pixel_um: float | None = None) -> None:
        super().__init__(size_um, seed, pixel_um, elongation=1.5)
        angle, self.width_um = self._rng.uniform(0, np.pi), self._rng.uniform(0.3, 0.5) * min(size_um)
        self._across, self.closure_um_per_h = np.array([-np.sin(angle), np.cos(angle)]), 16.0
        self._debris, self._tilt = self._rng.uniform(0, 1, (30, 2)), self._rng.uniform(0, 1.5)
        side = self._across * self._rng.choice([-1, 1]) * 0.42 * min(size_um)
        self._clump = self.culture.size / 2 + side + self._rng.normal(0, 24, (self._rng.choice([0, 60]), 2))

    def snap(self) -> tuple[Image, Ints]:
        """The dish is tilted, so that one side is out of focus."""
        image, tracks = super().snap()
        share = np.linspace(0, self._tilt, image.shape[1]).clip(0, 1)
        blurred = cv2.GaussianBlur(image, (0, 0), 2.2 / self.optics.pixel_size_um)
        return (image * (1 - share) + blurred * share).astype(image.dtype), tracks

    def advance(self, duration: float) -> None:
        self.culture.advance(duration)
        self.width_um -= self.closure_um_per_h * duration / HOUR

    def specimen(self) -> Specimen:
        whole, middle = self.culture.cells, self.culture.size / 2
        offsets = np.array([cell.position - middle for cell in whole])
        along, beside = offsets @ (self._across[::-1] * [1, -1]), offsets @ self._across
        is_sheet = np.abs(beside - 12 * np.sin(along / 70)) > self.width_um / 2 + 10 * np.sin(
            along / 45 + np.sign(beside)
        )
        self.culture.cells = [cell for cell, stays in zip(whole, is_sheet, strict=True) if stays]
        covered = (super().specimen().tracks > 0).astype(np.uint8)
        # The wound is the one large gap. Chinks between cells are not part of it.
        disc = cv2.getStructuringElement(cv2.MORPH_ELLIPSE, (int(20 / self.optics.pixel_size_um) | 1,) * 2)
        _, gaps, about, _ = cv2.connectedComponentsWithStats(1 - cv2.morphologyEx(covered, cv2.MORPH_CLOSE, disc))
        self.area = (gaps > 0) & (about[gaps.astype(int), cv2.CC_STAT_AREA] > covered.size / 50)
        places = self._debris * self.culture.size
        balls = [
            replace(cell, position=place, roundness=1.0, decay=0.7)
            for cell, place in zip(whole, places, strict=False)
            if abs((place - middle) @ self._across) < self.width_um / 2 - 35
        ]
        self.culture.cells += balls + [replace(whole[0], position=place, roundness=1.0) for place in self._clump]
        specimen, self.culture.cells = super().specimen(), whole
        return specimen


class MyotubeScene(_Monolayer):
    """Thick, long and gently curved tubes over a lawn of myoblasts. `maturity` is the share of them that has formed."""

    def __init__(self, size_um: tuple[float, float], seed: int, pixel_um: float | None = None) -> None:
        super().__init__(size_um, seed, pixel_um, elongation=2.5)
        rng, between = self._rng, log_uniform(self._rng)
        self.maturity, self.maturing_per_h, self._thickness = rng.uniform(0.2, 1), 0.0, between(1.2, 2.2)
        heading, steps, self._tubes = rng.uniform(0, np.pi), np.linspace(-0.5, 0.5, 60), []
        for _ in range(int(size_um[0] * size_um[1] / 22_000)):
            turns = heading + rng.normal(0, 0.45) + rng.normal(0, 0.7) * steps
            path = np.cumsum(np.column_stack([np.cos(turns), np.sin(turns)]), axis=0) * between(300, 800) / len(steps)
            self._tubes.append((path - path[30] + rng.uniform(0, 1, 2) * size_um, between(9, 19) * (1 - 14 * steps**4)))

    def advance(self, duration: float) -> None:
        self.culture.advance(min(duration, 5 * MINUTE))  # the lawn hardly changes
        self.maturity = min(self.maturity + self.maturing_per_h * duration / HOUR, 1)

    def specimen(self) -> Specimen:
        lawn, pixel_um = super().specimen(), self.optics.pixel_size_um
        drawn = np.zeros(lawn.phase.shape, np.uint8)
        for path, radii in self._tubes[: round(self.maturity * len(self._tubes))]:
            for start, end, radius in zip(path / pixel_um, path[1:] / pixel_um, radii / pixel_um, strict=False):
                cv2.line(drawn, start.astype(int).tolist(), end.astype(int).tolist(), (1,), max(round(2 * radius), 1))
        self.area, depth = drawn > 0, cv2.distanceTransform(drawn, cv2.DIST_L2, 5) * pixel_um
        dome = cv2.GaussianBlur(np.sqrt(np.minimum(depth, 14) / 14), (0, 0), 1)
        phase = np.where(self.area, 0.3 * lawn.phase.clip(0, 1) + self._thickness * dome, lawn.phase)
        return Specimen(phase.astype(np.float32), lawn.opacity * ~self.area, lawn.tracks)
