"""From the network's maps to centres, and to the region and outline of each cell."""

import math

import cv2
import numpy as np
from scipy import ndimage

from cellvigil.arrays import Bools, Floats, Ints, kernel

_SEED_RADIUS_PX = 2  # a cell owns at least this disc, even where the foreground misses it
_LONGEST_REACH_PX = 80
RAYS = 32


@kernel
def find_peaks(logits: Floats, floor: float) -> Floats:
    """(n, 3) x, y and logit of the local maxima above `floor`, to a fraction of a pixel."""
    height, width = logits.shape
    peaks = []
    for y in range(height):
        for x in range(width):
            top = logits[y, x]
            if top < floor or top < max(logits[y, max(x - 1, 0)], logits[y, min(x + 1, width - 1)]):
                continue
            highest, weight, sum_x, sum_y = True, 0.0, 0.0, 0.0
            for v in range(max(y - 2, 0), min(y + 3, height)):
                for u in range(max(x - 2, 0), min(x + 3, width)):
                    # Of equal neighbours, the first in reading order is the peak.
                    if logits[v, u] > top or (logits[v, u] == top and (v, u) < (y, x)):
                        highest = False
                    share = max(0.0, logits[v, u] - top + 1.0)
                    weight, sum_x, sum_y = weight + share, sum_x + share * u, sum_y + share * v
            if highest:
                peaks.append((sum_x / weight, sum_y / weight, np.float64(top)))
    table = np.empty((len(peaks), 3))
    for row, peak in enumerate(peaks):
        table[row] = peak
    return table


@kernel
def stand_alone(logits: Floats, peaks: Floats, first: Ints, second: Ints, dips: Floats) -> Bools:
    """False for each peak that a ridge joins to a higher one nearby, dipping by less than `dips`: one cell has both."""
    alone = np.ones(len(peaks), np.bool_)
    for low, high, dip in zip(first, second, dips):  # noqa: B905 - numba's zip has no `strict`
        if (peaks[low, 2], high) >= (peaks[high, 2], low):
            continue
        saddle = peaks[low, 2]
        for step in range(1, 12):
            x = peaks[low, 0] + (peaks[high, 0] - peaks[low, 0]) * step / 12
            y = peaks[low, 1] + (peaks[high, 1] - peaks[low, 1]) * step / 12
            saddle = min(saddle, logits[round(y), round(x)])
        if peaks[low, 2] - saddle < dip:
            alone[low] = False
    return alone


@kernel
def grow_regions(foreground: Bools, centres: Floats) -> Ints:
    """Give each foreground pixel to the nearest centre that it is connected with: row + 1, or 0 for none."""
    height, width = foreground.shape
    regions = np.zeros((height, width), np.int32)
    queue = [(round(centres[row, 1]), round(centres[row, 0]), row) for row in range(len(centres))]
    for y, x, row in queue:
        regions[y, x] = row + 1
    done = 0
    while done < len(queue):
        y, x, row = queue[done]
        done += 1
        for v, u in ((y - 1, x), (y + 1, x), (y, x - 1), (y, x + 1)):
            if not (0 <= v < height and 0 <= u < width) or regions[v, u] == row + 1:
                continue
            squared, rival = (u - centres[row, 0]) ** 2 + (v - centres[row, 1]) ** 2, regions[v, u] - 1
            if squared > (_LONGEST_REACH_PX if foreground[v, u] else _SEED_RADIUS_PX) ** 2:
                continue
            if rival < 0 or squared < (u - centres[rival, 0]) ** 2 + (v - centres[rival, 1]) ** 2:
                regions[v, u] = row + 1
                queue.append((v, u, row))
    return regions


@kernel
def measure_regions(regions: Ints, count: int) -> tuple[Floats, Floats]:
    """The area and the elongation (long over short axis) of regions 1 to `count`."""
    sums = np.zeros((count, 6))
    for y in range(regions.shape[0]):
        for x in range(regions.shape[1]):
            if regions[y, x]:
                for term, value in enumerate((1, x, y, x * x, y * y, x * y)):
                    sums[regions[y, x] - 1, term] += value
    areas, elongations = np.maximum(sums[:, 0], 1.0), np.ones(count)
    for row in range(count):
        _, mx, my, xx, yy, xy = sums[row] / areas[row]
        xx, yy, xy = xx - mx * mx, yy - my * my, xy - mx * my
        mean, half_difference = (xx + yy) / 2 + 0.1, math.hypot((xx - yy) / 2, xy)
        elongations[row] = math.sqrt((mean + half_difference) / (mean - half_difference))
    return areas, elongations


@kernel
def cast_rays(regions: Ints, centres: Floats) -> Ints:
    """(n, RAYS) half pixels from each centre to the edge of its region: an outline in a few bytes."""
    rays = np.zeros((len(centres), RAYS), np.uint8)
    for ray in range(RAYS):
        right, down = math.cos(2 * math.pi * ray / RAYS) / 2, math.sin(2 * math.pi * ray / RAYS) / 2
        for row in range(len(centres)):
            for step in range(1, 256):
                x, y = round(centres[row, 0] + step * right), round(centres[row, 1] + step * down)
                rays[row, ray] = step
                if not (0 <= y < regions.shape[0] and 0 <= x < regions.shape[1]) or regions[y, x] != row + 1:
                    break
    return rays


def trace_outlines(regions: Ints, count: int) -> list[Floats]:
    """A polygon (corners, 2) of x, y for each region."""
    outlines = []
    for number, box in enumerate(ndimage.find_objects(regions, count) if count else [], start=1):
        mask, corner = (regions[box] == number).astype(np.uint8), (box[1].start, box[0].start)
        contours, _ = cv2.findContours(mask, cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE, offset=corner)
        outlines.append(cv2.approxPolyDP(max(contours, key=len), 0.7, closed=True)[:, 0].astype(float))
    return outlines
