"""Draws the cells that were found on their image."""

import cv2
import numpy as np

from cellvigil.arrays import Image
from cellvigil.messages import Tracks

# Blue, green, red. Sky blue, yellow and vermilion stay apart for colour-blind readers.
_COLOURS = {"spread": (233, 180, 86), "rounded": (66, 228, 240), "dead": (0, 94, 213)}
_PICTURE_PX = 1200


def overlay_png(image: Image, cells: Tracks) -> bytes:
    picture = _stretch(image)
    for x, y, state, outline in zip(cells.x, cells.y, cells.state, cells.outlines or [], strict=True):
        cv2.polylines(picture, [np.rint(outline).astype(np.int32)], True, _COLOURS[state], 1, cv2.LINE_AA)
        cv2.circle(picture, (round(x), round(y)), 1, _COLOURS[state], -1)
    return cv2.imencode(".png", picture)[1].tobytes()


def ringed_jpeg(image: Image, points: list[tuple[float, float]], zoom: float) -> bytes:
    """A picture that suits a phone, with a ring at each point. `zoom` takes the points to the image's pixels."""
    scale = min(2, _PICTURE_PX / max(image.shape))
    picture = cv2.resize(
        _stretch(image), None, fx=scale, fy=scale, interpolation=cv2.INTER_AREA if scale < 1 else cv2.INTER_CUBIC
    )
    for x, y in points:
        centre = round(x * zoom * scale), round(y * zoom * scale)
        cv2.circle(picture, centre, max(6, round(11 * scale)), _COLOURS["dead"], 2, cv2.LINE_AA)
    return cv2.imencode(".jpg", picture, [cv2.IMWRITE_JPEG_QUALITY, 85])[1].tobytes()


def _stretch(image: Image) -> Image:
    low, high = np.percentile(image, (0.1, 99.9))
    grey = np.clip((image - low) * (255 / max(high - low, 1e-9)), 0, 255).astype(np.uint8)
    return np.dstack([grey] * 3)
