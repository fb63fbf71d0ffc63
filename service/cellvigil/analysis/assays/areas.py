"""Finds an area by classifying small patches of the image."""

from dataclasses import dataclass
from typing import Any, Protocol

import cv2
import numpy as np

from cellvigil.analysis.observation import View
from cellvigil.arrays import Bools, Floats, Image, Ints
from cellvigil.model import Perceptron


@dataclass(frozen=True)
class Patches:
    features: Floats  # (n, any)
    rows: Ints  # (height, width): the patch of each pixel


class Assay(Protocol):
    def describe(self, image: Image) -> Patches: ...

    def tidy(self, mask: Bools) -> Bools:
        """What the patches say, made into the area that is meant."""


def find_area(assay: Assay, classifier: Perceptron, patches: Patches) -> Bools:
    return assay.tidy((classifier(patches.features)[:, 0] > 0)[patches.rows])


def figures_of(mask: Bools, view: View, pixel_um: float) -> dict[str, Any]:
    """The fields that every `Area` message has."""
    contours, _ = cv2.findContours(mask.astype(np.uint8), cv2.RETR_LIST, cv2.CHAIN_APPROX_SIMPLE)
    corners = (cv2.approxPolyDP(contour, 1.0, closed=True)[:, 0] for contour in contours)
    return view.stamp.header() | {
        "fraction": round(float(mask.mean()), 4),
        "area_um2": round(float(mask.sum() * pixel_um**2)),
        "size": tuple(np.rint(view.size * view.zoom).astype(int).tolist()),
        "pixel_size_um": round(pixel_um / float(view.zoom.mean()), 4),
        "outlines": [list(map(tuple, view.pixels(c + view.origin).round(1).tolist())) for c in corners if len(c) > 2],
    }


def without_specks(mask: Bools, least_px: float) -> Bools:
    _, parts, about, _ = cv2.connectedComponentsWithStats(mask.astype(np.uint8), connectivity=4)
    kept: Bools = mask & (about[:, cv2.CC_STAT_AREA] >= least_px).take(parts.astype(np.intp))
    return kept
