"""A culture under a microscope, and random ones that span what laboratories have."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from cellvigil.arrays import Floats, Image, Ints
from cellvigil.simulation.culture import HOUR, MINUTE, CellLine, Culture
from cellvigil.simulation.optics import Optics, PhaseContrast
from cellvigil.simulation.specimen import Material, Specimen, lay_out


class Scene:
    def __init__(self, culture: Culture, material: Material, optics: Optics, seed: int) -> None:
        self.culture, self.material, self.optics = culture, material, optics
        width, height = np.rint(culture.size / optics.pixel_size_um).astype(int)
        self._microscope = PhaseContrast(optics, (height, width), seed)

    def snap(self) -> tuple[Image, Ints]:
        """The camera's image, and the track that covers each of its pixels."""
        specimen = self.specimen()
        return self._microscope.expose(specimen), specimen.tracks

    def specimen(self) -> Specimen:
        return lay_out(self.culture, self.material, self.optics.pixel_size_um)

    def advance(self, duration: float) -> None:
        self.culture.advance(duration)

    def radii(self) -> Floats:
        """Of the cells as they are seen, in µm."""
        return np.array([cell.radius(self.culture.line) for cell in self.culture.cells])


def log_uniform(rng: np.random.Generator) -> Callable[[float, float], float]:
    return lambda low, high: float(np.exp(rng.uniform(np.log(low), np.log(high))))


def plain_scene(shape: tuple[int, int], cells: int, seed: int) -> Scene:
    """Fibroblast-like cells under a 5x objective, in an image of `shape` (rows, columns)."""
    optics = Optics()
    size = (shape[1] * optics.pixel_size_um, shape[0] * optics.pixel_size_um)
    return Scene(Culture(CellLine(), size, cells, seed), Material(), optics, seed)


def random_scene(side_um: float, cycle: float, seed: int) -> Scene:
    """Cells, optics and a death rate drawn at random, after the culture has settled."""
    rng = np.random.default_rng(seed)
    between = log_uniform(rng)

    epithelial = rng.random() < 0.45
    round_radius = between(7.5, 12) if epithelial else between(6.5, 11)
    line = CellLine(
        round_radius=round_radius,
        spread_radius=round_radius * (between(1.3, 2) if epithelial else between(1.3, 2.4)),
        elongation=between(1.1, 1.9) if epithelial else between(1.6, 5),
        branching=between(0.05, 0.4) if epithelial else between(0.3, 1.3),
        packing=rng.uniform(0.65, 0.85) if epithelial else rng.uniform(0.7, 1),
        speed=(between(0.03, 0.2) if epithelial else between(0.1, 0.7)) / MINUTE,
        cycle=cycle,
        mitosis=between(25, 70) * MINUTE,
        respreading=between(25, 90) * MINUTE,
        arrest=float(rng.choice([0, 0.1, 0.9], p=[0.5, 0.3, 0.2])),
    )
    material = Material(
        spread_phase=between(0.3, 1.1),
        round_phase=between(2, 5),
        dome=rng.uniform(0.1, 0.6) if epithelial else rng.uniform(0.3, 1),
        nucleus=between(0.04, 0.25),
        granules=between(0.03, 0.15),
        round_opacity=rng.uniform(-0.6, 0.2),
        corpse_opacity=rng.uniform(-0.5, 0.6),
        blebs=between(0.5, 1.2),
    )
    optics = Optics(
        pixel_size_um=rng.uniform(0.9, 1.6),
        ring_shift=rng.uniform(1.1, 1.8) * (-1 if rng.random() < 0.15 else 1),
        ring_transmission=rng.uniform(0.45, 0.9),
        halo_um=between(3, 14),
        blur_um=between(0.5, 1.6),
        glare=between(0.15, 3),
        vignetting=rng.uniform(0, 0.4),
        noise=between(0.004, 0.025),
        debris_per_mm2=between(20, 600),
        background_counts=between(700, 2200),
    )
    if rng.random() < 0.3:  # a high aperture: little halo, and rounded cells dark with a thin bright rim
        optics = replace(optics, halo_um=between(1.2, 2.8), blur_um=between(0.4, 0.8), glare=between(0.2, 1.5))
        material = replace(material, round_phase=between(1.5, 4), round_opacity=rng.uniform(0, 0.2))
        material = replace(material, corpse_opacity=rng.uniform(0, 0.4))
    cover = rng.uniform(0.25, 1.1) if epithelial else between(0.05, 0.6)
    count = int(cover * side_um**2 / (np.pi * line.spread_radius**2))
    culture = Culture(line, (side_um, side_um), count, seed)
    culture.death_rate = float(rng.choice([0.003, 0.03, 0.15], p=[0.35, 0.35, 0.3])) / HOUR
    culture.advance(2 * HOUR)
    return Scene(culture, material, optics, seed)


def with_every_fate(scene: Scene, seed: int) -> Scene:
    """From now on its mitoses may slip, and its corpses may swell, shrivel or float away."""
    rng = np.random.default_rng(seed)
    scene.culture.line = replace(
        scene.culture.line,
        slippage=float(rng.choice([0, 0.4])) * scene.culture.line.arrest,
        shrinkage=rng.uniform(0.1, 0.3),
        swelling=float(rng.choice([0, 0, 0.5])),
        corpse_stays=float(rng.choice([3, 48, 48])) * HOUR,
    )
    return scene


def wild_scene(side_um: float, cycle: float, seed: int) -> Scene:
    """As `random_scene` with every fate, and wilder: giant, veiled or branched cells, colonies, and a dirty dish."""
    tame = with_every_fate(random_scene(64, cycle, seed), seed)
    line, material, optics = tame.culture.line, tame.material, tame.optics
    rng = np.random.default_rng([seed, 1])
    between = log_uniform(rng)

    def sometimes(chance: float, low: float, high: float) -> float:
        return between(low, high) * (rng.random() < chance)

    kind = rng.choice(["branched", "veiled", "giant", "sheet", "plump"], p=[0.28, 0.15, 0.27, 0.18, 0.12])
    line = replace(line, bending=rng.uniform(0, 0.12), ruffling=between(0.7, 1.8), fragments=sometimes(0.5, 1, 7))
    material = replace(material, chromosomes=sometimes(0.6, 0.2, 1), nucleus_size=rng.uniform(0.55, 0.95))
    material = replace(material, clouds=sometimes(0.8, 0.1, 0.45), vesicles=sometimes(0.6, 0.15, 1.2))
    material, line = replace(material, adhesions=sometimes(0.6, 0.2, 0.9)), replace(line, spikes=sometimes(0.6, 0.3, 1))
    cover, ball = between(0.08, 0.8), line.round_radius
    if kind == "branched":
        line = replace(line, spread_radius=ball * between(1.1, 1.9), elongation=between(1.5, 6), fibres=between(1, 5))
        material = replace(material, spread_phase=between(0.5, 1.8), dome=rng.uniform(0.5, 1))
        material = replace(material, granules=between(0.01, 0.08), lamella=sometimes(0.3, 0.1, 0.4))
        cover = between(0.05, 0.5)
    elif kind == "veiled":
        line = replace(line, spread_radius=ball * between(1.8, 3), elongation=between(1.1, 2.5))
        material = replace(material, lamella=rng.uniform(0.35, 0.7), ruffles=between(0.4, 2))
        material = replace(material, spread_phase=between(0.5, 2), dome=rng.uniform(0.5, 1))
    elif kind == "giant":
        ball = between(10, 15)
        line = replace(line, round_radius=ball, spread_radius=ball * between(1.7, 3), elongation=between(1.2, 7))
        line = replace(line, fibres=sometimes(0.4, 0.5, 2), packing=rng.uniform(0.5, 0.8))
        material = replace(material, lamella=sometimes(0.6, 0.15, 0.5), ruffles=sometimes(0.5, 0.3, 1.5))
        material = replace(material, nucleus=between(0.08, 0.35))
        cover = between(0.15, 0.9)
    elif kind == "sheet":
        line = replace(line, spread_radius=ball * between(1.3, 2.2), packing=rng.uniform(0.6, 0.8))
        line = replace(line, elongation=between(1.1, 3), speed=between(0.03, 0.2) / MINUTE)
        material = replace(material, nucleus=between(0.08, 0.35), dome=rng.uniform(0, 0.6))
        material = replace(material, granules=between(0.015, 0.07), clouds=material.clouds / 2)
        line = replace(line, spikes=line.spikes / 3)
        cover = rng.uniform(0.7, 1.6)
    else:  # thick enough for the contrast to reverse
        line = replace(line, spread_radius=ball * between(1.1, 1.6), fibres=sometimes(0.5, 0.5, 2))
        material = replace(material, spread_phase=between(1.2, 3), dome=rng.uniform(0.7, 1))
        material = replace(material, round_phase=between(3, 5.5), granules=between(0.02, 0.1))
    optics = replace(
        optics,
        blur_um=optics.blur_um * between(0.9, 1.5),
        clumps_per_mm2=sometimes(0.7, 10, 200),
        flakes_per_mm2=sometimes(0.5, 100, 2000),
        floaters_per_mm2=sometimes(0.3, 10, 100),
        mottle=sometimes(0.5, 0.003, 0.025),
    )
    # A sheet may start in a part of the field, so that it has a free edge.
    seeded = side_um * (rng.uniform(0.5, 1) if kind == "sheet" and rng.random() < 0.5 else 1)
    culture = Culture(line, (seeded, side_um), int(cover * seeded * side_um / (np.pi * line.spread_radius**2)), seed)
    culture.size, culture.death_rate = np.array([side_um, side_um]), tame.culture.death_rate
    culture.advance(2 * HOUR)
    return Scene(culture, material, optics, seed)
