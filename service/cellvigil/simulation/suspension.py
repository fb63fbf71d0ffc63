"""Round cells that lie loose on the dish, in phase contrast or bright field."""

from dataclasses import replace

import numpy as np

from cellvigil.simulation.culture import HOUR, MINUTE, CellLine, Culture
from cellvigil.simulation.optics import Optics
from cellvigil.simulation.scenes import Scene, log_uniform
from cellvigil.simulation.specimen import Material


def suspension_scene(size_um: tuple[float, float], seed: int, cells: int | None = None) -> Scene:
    """Random cells and optics. Given a number of `cells`, the pixels are 0.65 µm."""
    rng = np.random.default_rng(seed)
    between = log_uniform(rng)
    radius, thickness = between(4.6, 7.6), between(1.5, 3.6 if seed % 2 else 5)
    line = CellLine(
        round_radius=radius,
        spread_radius=radius,
        elongation=between(1.02, 1.25),
        branching=0.02,
        packing=0.98,
        speed=between(0.05, 0.6) / MINUTE,
        cycle=14 * HOUR,
        mitosis=20 * MINUTE,
        respreading=10 * MINUTE,
        shrinkage=rng.uniform(0.1, 0.3),
        swelling=float(rng.choice([0, 0.5])),
        ruffling=between(0.15, 0.5),
    )
    material = Material(
        thickness, thickness, 1, between(0.05, 0.3), between(0.08, 0.5), 0, rng.uniform(0, 0.25), is_ball=True
    )
    optics = Optics(
        pixel_size_um=0.65 if cells else rng.uniform(0.5, 0.8),
        halo_um=between(1.2, 5),
        blur_um=between(0.3, 0.9),
        glare=between(0.1, 1.5),
        noise=between(0.005, 0.025),
        debris_per_mm2=between(20, 300),
    )
    optics = replace(optics, defocus_um2=between(0.8, 4)) if seed % 2 else optics
    cells = cells or int(between(0.04, 0.2) * size_um[0] * size_um[1] / (np.pi * radius**2))
    return Scene(Culture(line, size_um, cells, seed), material, optics, seed)
