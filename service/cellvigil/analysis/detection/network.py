"""Finds cells with the small network."""

from collections.abc import Sequence

import cv2
import numpy as np
import onnxruntime
from scipy import ndimage
from scipy.special import expit, logit

from cellvigil.analysis.detection.cells import Cells, pairs_within
from cellvigil.analysis.detection.heads import COARSE_STRIDE, FAINT, FINE_STRIDE, MOTION_UNIT, PADDING, SIZE_UNIT
from cellvigil.analysis.detection.regions import find_peaks, grow_regions, measure_regions, stand_alone
from cellvigil.analysis.imaging.flatfield import NEUTRAL
from cellvigil.arrays import Bools, Floats, Image, Ints

_RIDGE_PX, _RIDGE_RADII, _SAME_RADII = 10, 1.5, 0.9
_LEAST_DIP = 0.2  # in logits


class Detector:
    def __init__(self, network: bytes, zoom: float = 1.0) -> None:
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = 1  # fields run side by side, one on each core
        self._session = onnxruntime.InferenceSession(network, options, providers=["CPUExecutionProvider"])
        self._zoom = zoom

    def maps(self, images: Sequence[Image]) -> list[Floats]:
        """The network's outputs, each (channels, rows, columns), for the images at its zoom and padded."""
        if self._zoom != 1:
            images = [_zoomed(image, self._zoom) for image in images]
        height, width = images[0].shape
        padded = np.full((1, len(images), height + -height % PADDING, width + -width % PADDING), NEUTRAL, np.uint8)
        padded[0, :, :height, :width] = images
        return [maps[0] for maps in self._session.run(None, {"images": padded})]

    def find(self, images: Sequence[Image]) -> tuple[Cells, Ints]:
        (height, width), zoom = images[0].shape, self._zoom
        heat, foreground, motion, traits = self.maps(images)[:4]
        heat = np.ascontiguousarray(heat[0, : round(height * zoom), : round(width * zoom)])
        # In a strip that is narrower than a cell, the network takes noise for cells.
        peaks = find_peaks(heat, float(logit(FAINT)) if min(heat.shape) >= 2 * SIZE_UNIT else np.inf)
        radii = SIZE_UNIT * np.exp(_sample(motion[2:], peaks[:, :2], FINE_STRIDE)[:, 0]) if len(motion) > 2 else None
        peaks = peaks[_one_for_each_cell(heat, peaks, radii)]
        centres = ((peaks[:, :2] + 0.5) / zoom - 0.5).clip(0, [width - 1, height - 1])
        foreground = foreground[0] if zoom == 1 else cv2.resize(foreground[0], None, fx=1 / zoom, fy=1 / zoom)
        is_cell = np.zeros((height, width), bool)
        is_cell[: len(foreground), : foreground.shape[1]] = foreground[:height, :width] > 0
        regions = grow_regions(is_cell, centres)
        columns = (
            centres,
            expit(peaks[:, 2]),
            *measure_regions(regions, len(centres)),
            MOTION_UNIT / zoom * _sample(motion[:2], peaks[:, :2], FINE_STRIDE),
            _sample(traits, peaks[:, :2], COARSE_STRIDE),
        )
        return Cells(*(column.astype(np.float32) for column in columns)), regions


def _one_for_each_cell(heat: Floats, peaks: Floats, radii: Floats | None) -> Bools:
    """Of two peaks the lower goes if a ridge joins them or, where the network tells sizes, if they are too close."""
    radii = np.zeros(len(peaks)) if radii is None else radii
    reach = max(_RIDGE_PX, _RIDGE_RADII * radii.max(initial=0))
    first, second, distance = pairs_within(peaks[:, :2], peaks[:, :2], reach)
    radius = (radii[first] + radii[second]) / 2
    near = distance <= np.maximum(_RIDGE_PX, _RIDGE_RADII * radius)
    dips = np.where(distance < _SAME_RADII * radius, np.inf, _LEAST_DIP)
    return stand_alone(heat, peaks, first[near], second[near], dips[near])


def _zoomed(image: Image, zoom: float) -> Image:
    if min(image.shape) * zoom < 1:
        return image
    return cv2.resize(image, None, fx=zoom, fy=zoom, interpolation=cv2.INTER_AREA if zoom < 1 else cv2.INTER_CUBIC)


def _sample(maps: Floats, points: Floats, stride: int) -> Floats:
    rows_and_columns = ((points[:, ::-1] + 0.5) / stride - 0.5).T
    return np.column_stack([ndimage.map_coordinates(m, rows_and_columns, order=1, mode="nearest") for m in maps])
