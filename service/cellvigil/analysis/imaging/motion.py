"""Takes the motion of breathing, heartbeat and scanning out of a movie (Kostelec et al. 2015, section 2.1).

The paper's free-form deformation takes 2 s a frame. Dense inverse search (Kroeger et al. 2016) does the same in a small
part of that. Only the tissue's channel is registered, so the cells keep their own motion.
"""

import cv2
import numpy as np
from msgspec import Struct

from cellvigil.analysis.imaging.drift import align, correlate, detail, measure_drift
from cellvigil.arrays import Floats, Image, Ints

_RENEW_BELOW = 0.75  # of the likeness that the reference had at first
_LEAST_SIDE_PX = 32


class Tissue(Struct):
    reference: Image | None = None
    likeness: float = 0.0

    def register(self, background: Floats) -> tuple[Ints, Floats | None]:
        """The whole pixels by which the tissue has drifted, and the rest of its motion, as `warp` takes it."""
        image = _normalised(background)
        if self.reference is None or min(image.shape) < _LEAST_SIDE_PX:
            self.reference = image
            return np.zeros(2, np.int64), None
        shift = measure_drift(self.reference, image).shift
        self.reference = align(self.reference, shift, image)
        search = cv2.DISOpticalFlow.create(cv2.DISOPTICAL_FLOW_PRESET_MEDIUM)
        search.setPatchSize(12)
        search.setPatchStride(4)
        search.setVariationalRefinementIterations(8)
        flow = search.calc(self.reference, image, None)  # type: ignore[call-overload]
        steadied = warp(image, flow)
        likeness = float(correlate(detail(self.reference), detail(steadied))[0, 0])
        self.likeness = self.likeness or likeness
        if likeness < _RENEW_BELOW * self.likeness:  # the new reference keeps the old one's coordinates
            self.reference, self.likeness = steadied, 0.0
        return shift, flow


def warp(image: Image, flow: Floats) -> Image:
    """`flow` (height, width, 2) leads from each pixel of the result to its place in the image."""
    return cv2.remap(image, flow, None, cv2.INTER_LINEAR | cv2.WARP_RELATIVE_MAP, borderMode=cv2.BORDER_REPLICATE)


def _normalised(image: Floats) -> Image:
    """By the local mean and contrast, so that bleaching and shadows do not look like motion."""
    fine = cv2.GaussianBlur(image, (0, 0), 1) - cv2.blur(image, (31, 31))
    spread = np.sqrt(cv2.blur(fine * fine, (45, 45)).clip(0) + np.float32(0.1 * fine.var() + 1e-12))
    return np.asarray(cv2.addWeighted(fine / spread, 40, fine, 0, 128, dtype=cv2.CV_8U))
