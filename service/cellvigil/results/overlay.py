"""Draws the cells that were found on their image."""

from collections.abc import Sequence
from io import BytesIO

import cv2
import numpy as np
from PIL.JpegImagePlugin import JpegImageFile
from scipy.spatial import KDTree

from cellvigil.arrays import Floats, Image
from cellvigil.frames import Picture
from cellvigil.messages import Area, Message, Tracks

# Blue, green, red. Sky blue, yellow and vermilion stay apart for colour-blind readers.
COLOURS = {"spread": (233, 180, 86), "rounded": (66, 228, 240), "dead": (0, 94, 213)}
_AREA_COLOUR = (167, 121, 204)
_PICTURE_PX, _THUMBNAIL_PX, _TILE_PX = 1200, 240, 56


def overlay_png(image: Image, found: Sequence[Message]) -> bytes:
    picture = _stretch(image)
    for cells in (message for message in found if isinstance(message, Tracks)):
        for x, y, state, outline in zip(cells.x, cells.y, cells.state, cells.outlines or [], strict=True):
            cv2.polylines(picture, [np.rint(outline).astype(np.int32)], True, COLOURS[state], 1, cv2.LINE_AA)
            cv2.circle(picture, (round(x), round(y)), 1, COLOURS[state], -1)
    for area in (message for message in found if isinstance(message, Area)):
        cv2.polylines(picture, _corners(area), True, _AREA_COLOUR, 2, cv2.LINE_AA)
    return cv2.imencode(".png", picture)[1].tobytes()


def mask_png(area: Area) -> bytes:
    mask = np.zeros(area.size[::-1], np.uint8)
    cv2.fillPoly(mask, _corners(area), (255,))
    return cv2.imencode(".png", mask)[1].tobytes()


def _corners(area: Area) -> list[Image]:
    return [np.rint(outline).astype(np.int32) for outline in area.outlines]


def ringed_jpeg(picture: Picture, points: list[tuple[float, float]]) -> bytes:
    """A picture that suits a phone, with a ring at each point of the frame as acquired."""
    image = pixels_of(picture)
    scale = min(2, _PICTURE_PX / max(image.shape))
    shown = _resized(_stretch(image), scale)
    for x, y in points:
        centre = round(x / picture.zoom[0] * scale), round(y / picture.zoom[1] * scale)
        cv2.circle(shown, centre, max(6, round(11 * scale)), COLOURS["dead"], 2, cv2.LINE_AA)
    return _jpeg(shown)


def thumbnail_jpeg(picture: Picture) -> bytes:
    image = pixels_of(picture)
    return _jpeg(_resized(image, _THUMBNAIL_PX / max(image.shape)))


def strip_jpeg(pictures: Sequence[Picture | None], x: float, y: float) -> bytes:
    """Squares around a point of the frame as acquired, side by side. One without a picture is grey."""
    tiles = np.full((len(pictures), _TILE_PX, _TILE_PX), 128, np.uint8)
    for tile, picture in zip(tiles, pictures, strict=True):
        if picture:
            move = np.column_stack([np.eye(2), np.rint(_TILE_PX / 2 - np.array([x, y]) / picture.zoom)])
            cv2.warpAffine(pixels_of(picture), move, tile.shape, tile, borderMode=cv2.BORDER_TRANSPARENT)
    return _jpeg(_resized(np.hstack(list(tiles)), 2))


def pixels_of(picture: Picture) -> Image:
    return np.asarray(cv2.imdecode(np.frombuffer(picture.jpeg, np.uint8), cv2.IMREAD_GRAYSCALE))


def acquired_size(picture: Picture) -> tuple[int, int]:
    """The width and height of its frame. Only the JPEG's header is read."""
    width, height = JpegImageFile(BytesIO(picture.jpeg)).size
    return round(width * picture.zoom[0]), round(height * picture.zoom[1])


def outlines_of(picture: Picture, cells: Tracks) -> Floats:
    """(cells, corners, 2) in pixels as acquired. A cell whose place is interpolated gets a circle of its area."""
    points = np.column_stack([cells.x, cells.y])
    radii = np.sqrt(np.array(cells.area) / np.pi)[:, None].repeat(picture.rays.shape[1] or 16, axis=1)
    if len(points) and len(picture.rays):
        distance, row = KDTree((picture.centres + 0.5) * picture.zoom - 0.5).query(points)
        radii[distance < 0.5] = picture.rays[row[distance < 0.5]] * picture.zoom[0] / 2
    angles = np.linspace(0, 2 * np.pi, radii.shape[1], endpoint=False)
    outlines: Floats = points[:, None] + radii[..., None] * np.column_stack([np.cos(angles), np.sin(angles)])
    return outlines


def _resized(image: Image, scale: float) -> Image:
    size = [max(1, round(side * scale)) for side in image.shape[1::-1]]
    return cv2.resize(image, size, interpolation=cv2.INTER_AREA if scale < 1 else cv2.INTER_CUBIC)


def _jpeg(image: Image) -> bytes:
    return cv2.imencode(".jpg", image, [cv2.IMWRITE_JPEG_QUALITY, 85])[1].tobytes()


def _stretch(image: Image) -> Image:
    low, high = np.percentile(image, (0.1, 99.9))
    grey = np.clip((image - low) * (255 / max(high - low, 1e-9)), 0, 255).astype(np.uint8)
    return np.dstack([grey] * 3)
