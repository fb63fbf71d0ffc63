"""The open area of a scratch assay, and how fast it closes (Huh 2013, section 6.2)."""

import math
from typing import Any

import cv2
import numpy as np
from msgspec import Struct

from cellvigil.analysis.assays.areas import Patches, without_specks
from cellvigil.analysis.detection.proposals import region_means
from cellvigil.analysis.imaging.flatfield import NEUTRAL
from cellvigil.arrays import Bools, Image
from cellvigil.profiles import model_pixel_um

_PIXEL_UM = model_pixel_um("wound")
_LARGEST_DEBRIS_PX, _SMALLEST_GAP_PX = (130 / _PIXEL_UM) ** 2, (110 / _PIXEL_UM) ** 2
_NARROWEST_PX = 9
_DEBRIS = cv2.getStructuringElement(cv2.MORPH_ELLIPSE, (27, 27))  # at half resolution: wider than any
_NECK = cv2.getStructuringElement(cv2.MORPH_ELLIPSE, (17, 17))
_NEARLY_CLOSED = 0.15  # of the image
_TREND_S, _MOST_POINTS = 6 * 3600.0, 60


class Wounds:
    """Bare plastic is smooth. That is judged against the image's own roughness, which no lamp or shadow changes."""

    def describe(self, image: Image) -> Patches:
        grey, (height, width) = image.astype(np.float32), image.shape
        size = -(-width // 2), -(-height // 2)
        blurs = [grey, *(cv2.GaussianBlur(grey, (0, 0), sigma) for sigma in (0.8, 1.6, 3.2))]
        columns = []
        for band in range(3):
            energy = cv2.resize(np.abs(blurs[band] - blurs[band + 1]), size, interpolation=cv2.INTER_AREA)
            # The logarithm comes before the wider blurs, so that a bright halo does not spill far into the gap.
            fine = np.log(cv2.GaussianBlur(energy, (0, 0), 1.2) + np.float32(0.05))
            maps = [fine, *(cv2.GaussianBlur(fine, (0, 0), sigma) for sigma in (2.5, 6))]
            maps.append(cv2.GaussianBlur(cv2.morphologyEx(maps[1], cv2.MORPH_OPEN, _DEBRIS), (0, 0), 2))
            smooth, rough = np.quantile(maps[1], [0.01, 0.9])
            columns += [(level - rough) / max(rough - smooth, 1.2) for level in maps]
        glare = cv2.resize(np.abs(blurs[3] - NEUTRAL), size, interpolation=cv2.INTER_AREA) / 32
        heaps = cv2.morphologyEx(cv2.GaussianBlur(glare, (0, 0), 4), cv2.MORPH_OPEN, _DEBRIS)
        columns += [np.maximum(glare - 0.7, 0), np.maximum(cv2.dilate(heaps, _DEBRIS) - 0.7, 0)]
        rows = np.add.outer(np.arange(height) // 2 * size[0], np.arange(width) // 2)
        return Patches(np.stack(columns, axis=-1).reshape(-1, len(columns)), rows)

    def tidy(self, mask: Bools) -> Bools:
        """Whatever lies alone in the gap counts as open, and chinks between cells do not."""
        disc = cv2.getStructuringElement(cv2.MORPH_ELLIPSE, (_NARROWEST_PX, _NARROWEST_PX))
        # Debris near a front is joined to it by a thin neck at most.
        mask = cv2.morphologyEx(mask.astype(np.uint8), cv2.MORPH_CLOSE, _NECK) > 0
        gaps = ~without_specks(~mask, min(_LARGEST_DEBRIS_PX, mask.size / 30))
        wide = cv2.morphologyEx(gaps.astype(np.uint8), cv2.MORPH_OPEN, disc) > 0
        return without_specks(wide, min(_SMALLEST_GAP_PX, mask.size / 50))


class Closure(Struct):
    """The wound's direction is that of its first sighting, since its last pieces may lie any way."""

    angle: float | None = None
    length_um: float = 0.0
    history: list[tuple[float, float]] = []  # time_s, width_um
    last: Image | None = None  # every fourth pixel of the last open area

    def follow(self, mask: Bools) -> Bools:
        """Once little plastic is left to compare with, a blurred part of the sheet can pass for some. So the last of a
        wound is looked for only where it was before."""
        if self.last is not None and self.last.mean() < _NEARLY_CLOSED and mask.mean() < 2 * _NEARLY_CLOSED:
            near = (
                cv2.dilate(self.last, np.ones((7, 7), np.uint8)).repeat(4, 0).repeat(4, 1)[: len(mask), : mask.shape[1]]
            )
            count, parts = cv2.connectedComponents(mask.astype(np.uint8))
            is_known = region_means(near, parts, count - 1) > 0.7
            mask = np.append(False, is_known).take(parts.astype(np.intp))
        if mask.any():
            self.last = mask[::4, ::4].astype(np.uint8)
        elif self.last is not None:  # it fades over a few frames, so that one bad frame does not close it for good
            self.last = cv2.erode(self.last, np.ones((3, 3), np.uint8))
        return mask

    def add(self, mask: Bools, time_s: float) -> dict[str, Any]:
        """The fields of an `Area` message that only wounds have."""
        if self.angle is None and mask.any():
            self.angle, self.length_um = _axis(mask)
        if self.angle is None:
            return {}
        width_um = float(mask.sum() * _PIXEL_UM**2 / self.length_um)
        if not self.history or time_s >= self.history[-1][0] + _TREND_S / _MOST_POINTS:
            self.history.append((time_s, width_um))
        self.history = [point for point in self.history[:-4] if point[0] >= time_s - _TREND_S] + self.history[-4:]
        figures = {"width_um": round(width_um, 1), "angle_deg": round(math.degrees(self.angle) % 180, 1)}
        if len(self.history) >= 3:
            times_s, widths_um = np.transpose(self.history)
            first, second = np.triu_indices(len(times_s), 1)  # Theil and Sen's slope, which one odd frame cannot sway
            speed = float(np.median((widths_um[first] - widths_um[second]) / (times_s[second] - times_s[first])))
            figures["closure_um_per_h"] = round(3600 * speed, 2)
            if speed > 1e-5 and width_um:
                figures["closes_at_s"] = round(time_s + width_um / speed)
        return figures


def _axis(mask: Bools) -> tuple[float, float]:
    """The direction across which the area is narrowest, and its length in µm."""
    y, x = np.nonzero(mask[::2, ::2]) if mask[::2, ::2].any() else np.nonzero(mask)
    angles = np.radians(np.arange(0, 180, 0.5))
    x, y = x[:: len(x) // 5000 + 1], y[:: len(y) // 5000 + 1]
    across = np.outer(np.cos(angles), y) - np.outer(np.sin(angles), x)
    best = int(across.std(axis=1).argmin())
    width_px = 2 * math.sqrt(12) * max(float(across[best].std()), 0.3)  # of a band with that spread
    return float(angles[best]), float(mask.sum() / width_px * _PIXEL_UM)
