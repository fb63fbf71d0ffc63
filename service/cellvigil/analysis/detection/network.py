"""Finds cells with the small network."""

from collections.abc import Sequence

import numpy as np
import onnxruntime
from scipy import ndimage
from scipy.special import expit, logit

from cellvigil.analysis.detection.cells import Cells, pairs_within
from cellvigil.analysis.detection.heads import COARSE_STRIDE, FINE_STRIDE, MOTION_UNIT, PADDING
from cellvigil.analysis.detection.regions import find_peaks, grow_regions, measure_regions, stand_alone
from cellvigil.analysis.imaging.flatfield import NEUTRAL
from cellvigil.arrays import Floats, Image, Ints

FAINT = 0.25  # a peak this high can continue a track
CLEAR = 0.45  # a peak this high is a cell without further evidence
_RIDGE_PX = 10
_LEAST_DIP = 0.2  # in logits


class Detector:
    def __init__(self, network: bytes) -> None:
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = 1  # fields run side by side, one on each core
        self._session = onnxruntime.InferenceSession(network, options, providers=["CPUExecutionProvider"])

    def find(self, images: Sequence[Image]) -> tuple[Cells, Ints]:
        """The cells of the first image, and the map of their regions. The other images are earlier frames."""
        height, width = images[0].shape
        padded = np.full((1, len(images), height + -height % PADDING, width + -width % PADDING), NEUTRAL, np.uint8)
        padded[0, :, :height, :width] = images
        heat, foreground, motion, traits = (maps[0] for maps in self._session.run(None, {"images": padded}))
        heat = np.ascontiguousarray(heat[0, :height, :width])
        peaks = find_peaks(heat, float(logit(FAINT)))
        first, second, _ = pairs_within(peaks[:, :2], peaks[:, :2], _RIDGE_PX)
        peaks = peaks[stand_alone(heat, peaks, first, second, _LEAST_DIP)]
        centres = np.ascontiguousarray(peaks[:, :2])
        regions = grow_regions(foreground[0, :height, :width] > 0, centres)
        columns = (
            centres,
            expit(peaks[:, 2]),
            *measure_regions(regions, len(centres)),
            MOTION_UNIT * _sample(motion, centres, FINE_STRIDE),
            _sample(traits, centres, COARSE_STRIDE),
        )
        return Cells(*(column.astype(np.float32) for column in columns)), regions


def _sample(maps: Floats, points: Floats, stride: int) -> Floats:
    rows_and_columns = ((points[:, ::-1] + 0.5) / stride - 0.5).T
    return np.column_stack([ndimage.map_coordinates(m, rows_and_columns, order=1, mode="nearest") for m in maps])
