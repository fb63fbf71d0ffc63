"""The phase-contrast image model (Huh 2013, section 4.1.1), with a lamp, dirt and a camera."""

from dataclasses import dataclass

import cv2
import numpy as np

from cellvigil.arrays import Floats, Image
from cellvigil.simulation.specimen import Specimen, stamp_beads


@dataclass(frozen=True)
class Optics:
    pixel_size_um: float = 1.3
    ring_shift: float = np.pi / 2  # radians; positive shows thin cells dark, negative bright
    ring_transmission: float = 0.6  # of amplitude
    halo_um: float = 7.0  # how far the light that passes the phase ring spreads
    blur_um: float = 0.8
    glare: float = 0.6  # stray light, relative to the background
    vignetting: float = 0.2
    noise: float = 0.012  # relative to the background
    debris_per_mm2: float = 40.0
    background_counts: float = 1200.0
    bits: int = 12
    defocus_um2: float = 0.0  # above zero there is no phase ring: this is bright field, a little out of focus
    clumps_per_mm2: float = 0.0  # of irregular debris, with as many scratches and wide rings together
    flakes_per_mm2: float = 0.0  # of faint sediment
    floaters_per_mm2: float = 0.0  # specks that are somewhere else in every frame
    mottle: float = 0.0  # radians; the unevenness of the dish


class PhaseContrast:
    """Images one field of view. Its dirt stays where it is from frame to frame."""

    def __init__(self, optics: Optics, shape: tuple[int, ...], seed: int) -> None:
        self.optics = optics
        self._rng = np.random.default_rng(seed)
        y, x = np.indices(shape, dtype=np.float32) * np.float32(optics.pixel_size_um)
        middle_x, middle_y = self._rng.uniform(0.3, 0.7, 2) * [x.max(), y.max()]
        off_centre = (x - middle_x) ** 2 + (y - middle_y) ** 2
        self._lamp = (1 - optics.vignetting * off_centre / max(off_centre.max(), 400.0**2)).astype(np.float32)
        self._debris = np.zeros(shape, np.float32)
        for _ in range(self._rng.poisson(optics.debris_per_mm2 * x.max() * y.max() / 1e6)):
            row, column = self._rng.integers(shape)
            near = np.s_[max(row - 40, 0) : row + 40, max(column - 40, 0) : column + 40]
            distance = np.hypot(x[near] - x[row, column], y[near] - y[row, column])
            if self._rng.random() < 0.8:  # a speck on the dish
                self._debris[near] += self._rng.uniform(0.2, 2) * np.exp(-((distance / self._rng.uniform(1, 3)) ** 2))
            else:  # dust out of focus
                radius, depth = self._rng.uniform(5, 14), self._rng.uniform(-0.15, 0.15)
                self._lamp[near] *= 1 + depth * np.cos(7 * distance / radius) * np.exp(-((distance / radius) ** 4))
        if optics.clumps_per_mm2:
            self._soil(x, y)
        if optics.flakes_per_mm2:
            self._debris += self._flakes(shape)
        if optics.mottle:
            uneven = self._blur(self._rng.standard_normal(shape, np.float32), self._rng.uniform(1.5, 8))
            self._debris += optics.mottle * uneven / uneven.std()

    def _soil(self, x: Floats, y: Floats) -> None:
        rng, pixel, size = self._rng, self.optics.pixel_size_um, np.array(x.shape[::-1])
        for _ in range(rng.poisson(2 * self.optics.clumps_per_mm2 * x.max() * y.max() / 1e6)):
            place, kind = rng.uniform(0, size), rng.choice(["clump", "scratch", "ring"], p=[0.65, 0.15, 0.2])
            if kind == "clump":
                count = rng.integers(2, 9)
                places = place + np.cumsum(rng.normal(0, 1.6 / pixel, (count, 2)), axis=0)
                radii, heights = rng.uniform(0.8, 2.6, count) / pixel, rng.uniform(0.2, 2) * rng.uniform(0.5, 1, count)
                stamp_beads(self._debris, np.column_stack([places, radii, heights]))
            elif kind == "scratch":
                count, heading = rng.integers(30, 300), rng.uniform(0, np.pi)
                places = place + np.arange(count)[:, None] * [np.cos(heading), np.sin(heading)]
                radii, heights = (
                    np.full(count, rng.uniform(0.5, 2)),
                    rng.uniform(0.05, 0.4) * rng.uniform(0.6, 1, count),
                )
                stamp_beads(self._debris, np.column_stack([places, radii, heights]))
            else:
                rim = (
                    np.hypot(x - place[0] * pixel, y - place[1] * pixel) / rng.choice([8, 20, 60]) / rng.uniform(0.7, 2)
                )
                self._lamp *= 1 + rng.uniform(-0.12, 0.12) * np.cos(7 * (rim - 1)) * np.exp(-8 * (rim - 1) ** 2)

    def _flakes(self, shape: tuple[int, ...]) -> Floats:
        """The peaks of a random landscape, which have every shape."""
        grains = (self._blur(self._rng.standard_normal(shape, np.float32), sigma) for sigma in (1.5, 4))
        land = sum(grain / grain.std() * self._rng.uniform(0.4, 1) for grain in grains)
        shore = np.quantile(land, 1 - self.optics.flakes_per_mm2 * 25e-6)  # each has about 25 µm²
        return np.asarray(self._rng.uniform(0.08, 0.45) * np.clip(3 * (land - shore), 0, 1), np.float32)

    def _floaters(self) -> Floats:
        phase, pixel = np.zeros_like(self._debris), self.optics.pixel_size_um
        count = self._rng.poisson(self.optics.floaters_per_mm2 * phase.size * pixel**2 / 1e6)
        low, high = [0, 0, 1 / pixel, 0.3], [*phase.shape[::-1], 3.5 / pixel, 2.5]
        stamp_beads(phase, self._rng.uniform(low, high, (count, 4)))
        return self._blur(phase, 1.0)

    def expose(self, specimen: Specimen) -> Image:
        """g = |U + (ζ e^{−iφ} − 1) (U * airy)|², for the wave U = e^{iθ} that leaves the specimen.

        The part U * airy passes the phase ring, which dims it by ζ and shifts it by φ. Under a lamp's broad
        spectrum the Airy pattern's rings wash out, so a Gaussian stands for it.
        """
        optics = self.optics
        theta, amplitude = specimen.phase + self._debris, np.exp(-specimen.opacity)
        if optics.floaters_per_mm2:
            theta += self._floaters()
        real, imaginary = amplitude * np.cos(theta), amplitude * np.sin(theta)
        surround = self._blur(real, optics.halo_um) + 1j * self._blur(imaginary, optics.halo_um)
        ring = np.complex64(optics.ring_transmission * np.exp(-1j * optics.ring_shift))
        image = np.abs(real + 1j * imaginary + (ring - 1) * surround) ** 2 / optics.ring_transmission**2
        if optics.defocus_um2:  # light is bent towards the thin parts, and scattered by the thick ones
            curvature = cv2.Laplacian(self._blur(theta, 1.0), cv2.CV_32F) / optics.pixel_size_um**2
            image = np.exp(np.clip(optics.defocus_um2 * curvature, -2, 0.6) - 0.2 * theta) * amplitude**2
        light = self._lamp * (self._blur(image, optics.blur_um) + optics.glare) / (1 + optics.glare)
        light += optics.noise * np.sqrt(light) * self._rng.standard_normal(light.shape, np.float32)
        counts: Image = np.clip(light * optics.background_counts, 0, 2**optics.bits - 1).astype(np.uint16)
        return counts

    def _blur(self, image: Floats, sigma_um: float) -> Floats:
        return cv2.GaussianBlur(image, (0, 0), sigma_um / self.optics.pixel_size_um)
