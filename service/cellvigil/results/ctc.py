"""The result format of the Cell Tracking Challenge: a label image for each frame, and res_track.txt."""

from pathlib import Path

import cv2
import numpy as np
import tifffile

from cellvigil.arrays import Floats, Image, Ints
from cellvigil.results.history import History

_MOST_LABELS = np.iinfo(np.uint16).max
_FRACTION_BITS = 4  # of the corners that OpenCV is given


def write_ctc(history: History, folder: Path) -> None:
    cells, last_frame = history.cells, max(history.reports)
    labels, first, last = _segments(history)
    parents = np.where(history.previous[first] < 0, 0, labels[history.previous[first]])
    folder.mkdir()
    lines = np.column_stack([labels[first], cells["frame"][first], cells["frame"][last], parents])
    np.savetxt(folder / "res_track.txt", lines, "%d")
    pairs = np.column_stack([labels[first], cells["track"][first]])
    np.savetxt(folder / "labels.csv", pairs, "%d", ",", header="label,track", comments="")
    depth, digits = np.uint16 if labels.max() <= _MOST_LABELS else np.uint32, max(3, len(str(last_frame)))
    for frame, rows, outlines in history.outlined(range(last_frame + 1)):
        mask = _paint(history.shape, labels[rows], cells[rows], outlines).astype(depth)
        path = folder / f"mask{frame:0{digits}}.tif"
        tifffile.imwrite(path, mask, compression="zlib", compressionargs={"level": 1})


def _segments(history: History) -> tuple[Ints, Ints, Ints]:
    """The label of each cell; the first and the last row of each label.

    A label must be in every frame of its span. So after a gap a track goes on under a new one, as its own only child.
    """
    order = history.by_track
    tracks, frames = history.cells["track"][order], history.cells["frame"][order]
    resumes = (np.diff(tracks, prepend=-1) == 0) & (np.diff(frames, prepend=0) > 1)
    starts = (np.diff(tracks, prepend=-1) != 0) | resumes
    names = np.where(resumes, tracks.max() + resumes.cumsum(), tracks)[starts]
    if names.max() > _MOST_LABELS or names.min() < 1:
        names = np.arange(len(names)) + 1
    labels = np.empty_like(order)
    labels[order] = names[starts.cumsum() - 1]
    return labels, order[starts], order[np.roll(starts, -1)]


def _paint(shape: tuple[int, ...], labels: Ints, cells: Floats, outlines: Floats) -> Image:
    # fillPoly also paints the pixels that an edge passes through, so the edges are drawn in by half a pixel.
    rays = outlines - np.column_stack([cells["x"], cells["y"]])[:, None]
    outlines = outlines - 0.5 * rays / np.maximum(np.linalg.norm(rays, axis=2, keepdims=True), 0.5)
    mask, corners = np.zeros(shape, np.int32), np.rint(outlines * 2**_FRACTION_BITS).astype(np.int32)
    for row in np.argsort(-cells["area"], kind="stable").tolist():
        cv2.fillPoly(mask, [corners[row]], [int(labels[row])], shift=_FRACTION_BITS)
    # Each cell keeps a pixel, even under another or beyond the edge.
    taken = set[int]()
    centres = np.ravel_multi_index(tuple(np.rint([cells["y"], cells["x"]]).astype(int)), shape, mode="clip")
    for label, pixel in zip(labels.tolist(), centres.tolist(), strict=True):
        while pixel in taken and len(taken) < mask.size:
            pixel = (pixel + 1) % mask.size
        taken.add(pixel)
        mask.flat[pixel] = label
    return mask
