"""The linear model of a phase-contrast image (Huh 2013, equation 5.8), and its two uses:

    g = Σ_m ψ_m * (sin θ_m δ + (ζ cos θ_m − sin θ_m) airy),  ψ_m ≥ 0

for the share ψ_m of each pixel that retards light by θ_m. Under a lamp's broad spectrum the Airy pattern's rings wash
out, so a Gaussian stands for it.
"""

import cv2
import numpy as np
from scipy import fft

from cellvigil.arrays import Floats

RETARDATIONS = np.arange(8) * np.pi / 4
_ZETA, _AIRY_PX = 0.5, 4.0  # the phase ring's transmission, and the reach of the halo
_SPARSITY, _SMOOTHNESS, _RHO, _ITERATIONS = 0.02, 0.1, 0.1, 10


def diffraction_filtered(contrast: Floats) -> list[Floats]:
    """The positive part of the image's response to each retardation's pattern (5.2.1). All share one convolution."""
    halo = cv2.GaussianBlur(contrast, (0, 0), _AIRY_PX)
    mixes = (cv2.addWeighted(contrast, direct, halo, spread, 0) for direct, spread in map(_pattern, RETARDATIONS))
    return [np.maximum(mix, 0, out=mix) for mix in mixes]


def restore(contrast: Floats) -> tuple[Floats, Floats]:
    """How much of a dark and of a bright cell each pixel holds, without the halos (4.1.1).

    Matching pursuit picks the retardation that best explains the image, and then the best of the opposite sign for
    what is left (5.1.3). The patterns are convolutions, so each step of the solver is a division of spectra.
    """
    residue, restored = contrast, dict[bool, Floats]()
    retardations = [theta for theta in RETARDATIONS if _pattern(theta)[0]]
    while retardations:
        sparsity = _SPARSITY * (1 + 3 * len(restored))  # what is left is mostly the first pattern's imperfection
        small = cv2.resize(residue, [max(side // 3, 1) for side in residue.shape[::-1]], interpolation=cv2.INTER_AREA)
        trials = {theta: _solve(small, theta, _AIRY_PX / 3, sparsity) for theta in retardations}
        best = min(trials, key=lambda theta: np.sum(trials[theta][1] ** 2) / 2 + sparsity * trials[theta][0].sum())
        restored[best < np.pi], residue = _solve(residue, best, _AIRY_PX, sparsity)
        retardations = [theta for theta in retardations if (theta < np.pi) not in restored]
    return restored[False], restored[True]


def _pattern(theta: float) -> tuple[float, float]:
    """The weights of δ and of the Airy pattern."""
    return round(float(np.sin(theta)), 9), float(_ZETA * np.cos(theta) - np.sin(theta))


def _solve(image: Floats, theta: float, airy_px: float, sparsity: float) -> tuple[Floats, Floats]:
    """The ψ ≥ 0 that minimises ½‖g − h * ψ‖² + λ‖ψ‖₁ + ½ w ‖∇ψ‖², by ADMM; and g − h * ψ."""
    shape, (direct, spread) = tuple(fft.next_fast_len(side + 8, real=True) for side in image.shape), _pattern(theta)
    squared = np.add.outer(
        *((2 * np.pi * f).astype(np.float32) ** 2 for f in (fft.fftfreq(shape[0]), fft.rfftfreq(shape[1])))
    )
    pattern = direct + spread * np.exp(-0.5 * airy_px**2 * squared)
    inverse = 1 / (pattern**2 + _SMOOTHNESS * squared + _RHO)
    data, share, dual = pattern * fft.rfft2(image, shape) * inverse, np.zeros(shape, "f4"), np.zeros(shape, "f4")
    for _ in range(_ITERATIONS):
        free = fft.irfft2(data + _RHO * inverse * fft.rfft2(share - dual), shape) + dual
        share = np.maximum(free - sparsity / _RHO, 0)
        dual = free - share
    inside = np.s_[: image.shape[0], : image.shape[1]]
    return share[inside], image - fft.irfft2(pattern * fft.rfft2(share), shape)[inside]
