"""Draws the cells that were found on their image."""

import cv2
import numpy as np

from cellvigil.arrays import Image
from cellvigil.messages import Tracks

# Blue, green, red. Sky blue, yellow and vermilion stay apart for colour-blind readers.
_COLOURS = {"spread": (233, 180, 86), "rounded": (66, 228, 240), "dead": (0, 94, 213)}


def overlay_png(image: Image, cells: Tracks) -> bytes:
    low, high = np.percentile(image, (0.1, 99.9))
    grey = np.clip((image - low) * (255 / max(high - low, 1e-9)), 0, 255).astype(np.uint8)
    picture = cv2.cvtColor(grey, cv2.COLOR_GRAY2BGR)
    for x, y, state, outline in zip(cells.x, cells.y, cells.state, cells.outlines or [], strict=True):
        cv2.polylines(picture, [np.rint(outline).astype(np.int32)], True, _COLOURS[state], 1, cv2.LINE_AA)
        cv2.circle(picture, (round(x), round(y)), 1, _COLOURS[state], -1)
    return cv2.imencode(".png", picture)[1].tobytes()
