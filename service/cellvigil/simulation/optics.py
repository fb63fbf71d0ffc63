"""The phase-contrast image model (Huh 2013, section 4.1.1), with a lamp, dirt and a camera."""

from dataclasses import dataclass

import cv2
import numpy as np

from cellvigil.arrays import Floats, Image
from cellvigil.simulation.specimen import Specimen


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

    def expose(self, specimen: Specimen) -> Image:
        """g = |U + (ζ e^{−iφ} − 1) (U * airy)|², for the wave U = e^{iθ} that leaves the specimen.

        The part U * airy passes the phase ring, which dims it by ζ and shifts it by φ. Under a lamp's broad
        spectrum the Airy pattern's rings wash out, so a Gaussian stands for it.
        """
        optics = self.optics
        theta, amplitude = specimen.phase + self._debris, np.exp(-specimen.opacity)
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
