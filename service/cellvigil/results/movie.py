"""A field's pictures as a movie, with outlines, trails, events and an assay's area drawn on them."""

import math
from collections.abc import Iterator, Sequence
from pathlib import Path

import cv2
import matplotlib
import numpy as np
from PIL import Image as Pillow
from PIL import ImageDraw, ImageFont

from cellvigil.arrays import Floats, Image
from cellvigil.errors import CellvigilError
from cellvigil.messages import STATES
from cellvigil.results.files import printable
from cellvigil.results.history import History
from cellvigil.results.overlay import COLOURS, pixels_of

_FRAMES_PER_S, _TRAIL_FRAMES, _EVENT_FRAMES = 10, 8, 3
_MP4_PX, _GIF_PX, _MOST_GIF_FRAMES = (720, 1600), (480, 640), 200  # the longer side: at least, at most
_BAR_PX, _FRACTION_BITS = 40, 4
_WHITE, _TRAIL, _GREY = (255, 255, 255), (115, 158, 0), 70
_INKS = {**COLOURS, "division": (167, 121, 204)}  # blue, green, red


def write_mp4(history: History, path: Path) -> None:
    writer, path = None, path.absolute()  # FFmpeg would take what comes before a colon for a protocol
    try:
        for image in _draw(history, _shown(history), _MP4_PX):
            if writer is None:
                writer = cv2.VideoWriter(str(path), cv2.VideoWriter.fourcc(*"mp4v"), _FRAMES_PER_S, image.shape[1::-1])
            if not writer.isOpened():
                raise CellvigilError("This build of OpenCV cannot write MP4 here. Use --format gif.")
            writer.write(image)
    finally:
        if writer is not None:
            writer.release()


def write_gif(history: History, path: Path) -> None:
    frames = _shown(history)
    frames = frames[:: -math.ceil(len(frames) / _MOST_GIF_FRAMES)][::-1]  # Pillow holds them all
    # One palette for all frames, or the thin lines would change colour from each to the next.
    palette, colours = Pillow.new("P", (1, 1)), [*_INKS.values(), _TRAIL, *((v, v, v) for v in range(0, 256, 5))]
    palette.putpalette([part for colour in colours for part in colour[::-1]])
    images = (
        Pillow.fromarray(image[..., ::-1]).quantize(palette=palette, dither=Pillow.Dither.NONE)
        for image in _draw(history, frames, _GIF_PX)
    )
    next(images).save(path, save_all=True, append_images=images, duration=1000 // _FRAMES_PER_S, loop=0, optimize=False)


def _shown(history: History) -> list[int]:
    """Frames without a picture would flicker among the others, so they are shown only where nearly all lack one."""
    analysed = sorted(frame for frame, report in history.reports.items() if report.status == "analysed")
    pictured = sorted(set(history.camera.pictured).intersection(analysed))
    return pictured if len(pictured) > len(analysed) / 10 else analysed


def _draw(history: History, frames: Sequence[int], limits_px: tuple[int, int]) -> Iterator[Image]:
    scale = np.clip(max(history.shape), *limits_px) / max(history.shape)
    size = [2 * max(1, round(side * scale / 2)) for side in history.shape[::-1]]  # the codec needs even sides
    zoom, cells = np.divide(size, history.shape[::-1]), history.cells
    font = ImageFont.truetype(Path(matplotlib.get_data_path(), "fonts/ttf/DejaVuSans.ttf"), 13)
    places, greys = np.column_stack([cells["x"], cells["y"]]), _greys(history)

    def stroke(lines: Floats, colour: tuple[int, ...], is_closed: bool, width: int = 1) -> None:
        points = np.rint(((lines + 0.5) * zoom - 0.5) * 2**_FRACTION_BITS).astype(np.int32)
        cv2.polylines(image, list(points), is_closed, colour, width, cv2.LINE_AA, _FRACTION_BITS)

    for frame, rows, outlines in history.outlined(frames):
        grey: Image = np.full(size[::-1], _GREY, np.uint8)
        if picture := history.camera.picture(frame):
            grey = cv2.resize(greys[pixels_of(picture)], size, interpolation=cv2.INTER_LINEAR)
        image, trail = cv2.cvtColor(grey, cv2.COLOR_GRAY2BGR), [np.arange(rows.start, rows.stop)]
        for _ in range(_TRAIL_FRAMES):
            trail.append(np.where((before := history.previous[trail[-1]]) < 0, trail[-1], before))
        stroke(places[np.transpose(trail)], _TRAIL, False)
        for code, state in enumerate(STATES):
            stroke(outlines[cells["state"][rows] == code], _INKS[state], True)
        for outline in history.areas[frame].outlines if frame in history.areas else ():
            stroke(np.array([outline]), _WHITE, True, 2)
        reach = 2.2 * np.sqrt(max(np.median(cells["area"][rows]) if len(outlines) else 0, 30) / np.pi)
        for event in history.tables["events"]:
            if 0 <= frame - event["frame"] < _EVENT_FRAMES:
                box = np.array([[(-1, -1), (1, -1), (1, 1), (-1, 1)]]) * reach + (event["x"], event["y"])
                stroke(box, _INKS["dead" if event["kind"] == "death" else "division"], True, 2)
        yield np.vstack([image, _caption(history, frame, size[0], font)])


def _greys(history: History) -> Image:
    """One contrast for the whole movie, so that nothing flickers. It stops short of white, for outlines to show."""
    pictured = history.camera.pictured
    samples = filter(None, map(history.camera.picture, pictured[:: len(pictured) // 4 + 1]))
    ranges = [np.percentile(pixels_of(sample), (0.01, 99.99)) for sample in samples] or [np.array([0, 255])]
    return np.interp(np.arange(256), (np.min(ranges), np.max(ranges)), (0, 205)).astype(np.uint8)


def _caption(history: History, frame: int, width: int, font: ImageFont.FreeTypeFont) -> Image:
    bar, left = Pillow.new("RGB", (width, _BAR_PX)), 6.0
    pen, (hours, minutes) = ImageDraw.Draw(bar), divmod(round(history.reports[frame].time_s / 60), 60)
    pen.text((left, 3), f"{hours} h {minutes:02} min   frame {frame}   {printable(history.label)}", _WHITE, font)
    inks = dict(_INKS) if len(history.cells) else {}
    if area := history.areas.get(frame):
        inks[f"{area.kind} {area.fraction:.1%}"] = _WHITE
    for word, ink in inks.items():
        pen.text((left, 21), word, ink, font)
        left += font.getlength(word) + 12
    return np.asarray(bar)
