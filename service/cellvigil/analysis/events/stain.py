"""Deaths from the onset of a fluorescent marker, such as Sytox, propidium iodide or a caspase reporter.

Nuclei are found by their contrast with their surroundings, in units of the image's own noise, so that neither a
rising background nor a change of exposure matters. Each is remembered while it bleaches, and so counts only once.
"""

import cv2
import numpy as np
from msgspec import Struct, field

from cellvigil.analysis.detection.cells import pairs_within
from cellvigil.analysis.detection.regions import find_peaks
from cellvigil.analysis.imaging.flatfield import MODEL_PIXEL_UM, quantise, resample
from cellvigil.analysis.observation import View
from cellvigil.analysis.tracking.packing import NOBODY, best_packing
from cellvigil.arrays import Floats, Image

_SIGMAS_PX = (2.2, 4.4)  # suit nuclei of 8 to 20 µm
_NOISE_PASSED = 0.086  # by that difference of Gaussians, of white noise
_LIT, _STILL_LIT = 6.0, 3.5  # standard deviations of the noise
_LEAST_CONTRAST = 0.002  # of the background; a clean image's noise would otherwise make a spot of any ripple
_LEAST_SHARE = 0.1  # of the typical stained nucleus
_NEW_LIGHT = 2.0  # times the background
_REACH_PX = 12.0
_MEMORY_S = 6 * 3600.0
_CONFIRM_WITHIN_S = 1800.0  # a stain imaged less often than this is believed at once


class Glow(Struct, frozen=True):
    """A stain image at the model's scale."""

    contrast: Floats  # of nucleus-sized detail
    noise: float  # its standard deviation
    background: float

    def picture(self) -> Image:
        return quantise(np.maximum(self.contrast / np.float32(40 * self.noise), np.float32(-0.05)))


class Onset(Struct, frozen=True):
    view: View
    point: Floats
    spot: int
    is_death: bool  # False for a cell that was stained from the first image on


class Spot(Struct):
    number: int
    point: Floats
    height: float
    last_seen_s: float
    unconfirmed: View | None = None  # of its first image, until the next one shows it too


class Stain(Struct):
    spots: list[Spot] = []
    count: int = 0
    last_time_s: float | None = None
    background: float = 0.0  # the highest so far
    frames: list[int] = []  # in which it was imaged of late
    waits: bool = False  # the last of those has to be confirmed by the next
    corners: Floats | None = None  # of the last image
    # Where there is no other channel to measure the drift on:
    image: Image = field(default_factory=lambda: np.empty((0, 0), np.uint8))
    origin: Floats = field(default_factory=lambda: np.zeros(2))

    def update(self, glow: Glow, view: View) -> list[Onset]:
        """Take in the next image of the stain. Returns the onsets that are now certain."""
        now_s, noise = view.stamp.time_s or 0.0, glow.noise
        peaks = find_peaks(glow.contrast / np.float32(noise), _STILL_LIT)
        points, heights = peaks[:, :2] + view.origin, peaks[:, 2] * noise
        known = np.array([spot.point for spot in self.spots]).reshape(-1, 2)
        old, new, distance = pairs_within(known, points, _REACH_PX)
        members = np.column_stack([old, new + len(known), np.full(len(old), NOBODY)])
        # Where a spot has faded from sight, a much brighter one is another cell.
        ceilings = np.array([np.inf if s.last_seen_s == self.last_time_s else 4 * s.height for s in self.spots])
        gains = (_REACH_PX - distance) * np.minimum(peaks[new, 2] / _LIT, 1) * (heights[new] < ceilings[old])
        chosen = best_packing(members, gains)

        onsets = []
        for row, peak in zip(old[chosen].tolist(), new[chosen].tolist(), strict=True):
            spot = self.spots[row]
            if spot.unconfirmed:
                onsets.append(Onset(spot.unconfirmed, spot.point, spot.number, is_death=True))
            spot.point, spot.height, spot.last_seen_s, spot.unconfirmed = (
                points[peak],
                float(heights[peak]),
                now_s,
                None,
            )
        self.spots = [s for s in self.spots if not s.unconfirmed and now_s - s.last_seen_s <= _MEMORY_S]

        # When the lamp comes on or the dye goes in, what lights up has been dead for some time.
        is_first = self.last_time_s is None or glow.background > _NEW_LIGHT * self.background
        waits = not is_first and now_s - (self.last_time_s or 0) <= _CONFIRM_WITHIN_S
        typical = float(np.median([spot.height for spot in self.spots])) if self.spots else 0.0
        lit = heights >= max(_LIT * noise, _LEAST_SHARE * typical)
        # So has what a move of the stage brings into view.
        corners = view.corners if self.corners is None else self.corners
        is_old = is_first | ((points < corners[0] - 1) | (points > corners[1] + 1)).any(axis=1)
        # A faint one of those is remembered too, or its rise above the noise would pass for a death.
        for peak in np.setdiff1d(np.flatnonzero(lit | is_old & (peaks[:, 2] > _LIT - 1.5)), new[chosen]).tolist():
            self.count += 1
            self.spots.append(spot := Spot(self.count, points[peak], float(heights[peak]), now_s))
            if waits and not is_old[peak]:
                spot.unconfirmed = view
            elif lit[peak]:
                onsets.append(Onset(view, spot.point, spot.number, is_death=not is_old[peak]))
        self.last_time_s, self.background = now_s, max(self.background, glow.background)
        self.frames.append(view.stamp.frame)
        self.waits, self.corners = waits, view.corners
        return onsets

    def decided_through(self, frame: int) -> int:
        """The last image, no later than `frame`, whose onsets are all known. `frame` must never go back."""
        known = [f for f in self.frames[: len(self.frames) - self.waits] if f <= frame]
        del self.frames[: max(len(known) - 1, 0)]
        return known[-1] if known else -1

    def flush(self) -> list[Onset]:
        """The last image's new spots have no second image to wait for."""
        waiting = [Onset(s.unconfirmed, s.point, s.number, is_death=True) for s in self.spots if s.unconfirmed]
        for spot in self.spots:
            spot.unconfirmed = None
        return waiting


def measure_glow(image: Image, pixel_size_um: float) -> Glow:
    image = np.nan_to_num(image.astype(np.float32), posinf=0, neginf=0)
    smooth = resample(cv2.medianBlur(image, 3), pixel_size_um)  # the median removes hot pixels
    inner, outer = (cv2.GaussianBlur(smooth, (0, 0), sigma) for sigma in _SIGMAS_PX)
    glow: Floats = inner - outer
    # The quietest quarter of the pixels gives the noise, ripples of the background included. Once nuclei and their
    # dark rings fill the field it gives too much, so what the camera's noise alone would give sets a limit.
    noise = float(np.quantile(np.abs(glow[::2, ::2]), 0.25)) / 0.319
    camera = float(np.abs(np.diff(image[::4], append=image[::4, -1:])).mean()) / 1.128
    noise = min(noise, 3 * _NOISE_PASSED * camera * pixel_size_um / MODEL_PIXEL_UM)
    background = float(np.quantile(outer[::4, ::4], 0.25))
    return Glow(glow, max(noise, _LEAST_CONTRAST * background, 1e-4 * float(glow.max()), 1e-12), background)
