"""How the cells of a scratch assay move, against the wound (Huh 2013, section 6.2)."""

from collections.abc import Iterator

import numpy as np
from scipy.ndimage import gaussian_filter1d
from scipy.spatial import KDTree

from cellvigil.arrays import Floats
from cellvigil.messages import Area, Tracks

_BAND_UM, _SMOOTHING_UM = 10.0, 35.0


def migration_rows(before: Tracks, now: Tracks, wound: Area) -> Iterator[tuple[float | None, ...]]:
    """For each living cell of both frames: its row of `migration.csv`, from `track` on."""
    is_alive = np.array(now.state) != "dead"
    _, old, new = np.intersect1d(before.track, np.where(is_alive, now.track, -1), return_indices=True)
    if (
        not len(new)
        or wound.angle_deg is None
        or now.time_s <= before.time_s
        or not (now.compensated and before.compensated)
    ):
        return
    scale, size, angle = wound.pixel_size_um, np.array(wound.size), np.radians(wound.angle_deg)
    normal, points = np.array([-np.sin(angle), np.cos(angle)]), np.column_stack([now.x, now.y])
    across = (points - size / 2) @ normal * scale
    steps = (np.array(now.compensated)[new] - np.array(before.compensated)[old]) * scale
    speed = np.linalg.norm(steps, axis=1) * 3600 / (now.time_s - before.time_s)
    direction = np.degrees(np.arctan2(steps @ [np.cos(angle), np.sin(angle)], steps @ normal))
    fronts = _fronts(wound)
    front = KDTree(fronts).query(points[new])[0] * scale if len(fronts) else np.full(len(new), np.nan)
    density, slope = _density(across[is_alive], across[new], size * scale, normal)
    figures = np.column_stack([across[new], front, speed, direction, density, slope]).round(1)
    for row, values in zip(new.tolist(), np.where(np.isnan(figures), None, figures).tolist(), strict=True):  # type: ignore[call-overload]
        yield now.track[row], *values


def _fronts(wound: Area) -> Floats:
    """Points along the outlines, except where they only follow the image's edge."""
    sides = [(a, b) for outline in wound.outlines for a, b in zip(outline, outline[1:] + outline[:1], strict=True)]
    points = np.vstack(
        [np.empty((0, 2)), *(np.linspace(a, b, int(np.hypot(*np.subtract(a, b)) / 4) + 2) for a, b in sides)]
    )
    margin = 4 / wound.pixel_size_um
    inside: Floats = points[((points > margin) & (points < np.array(wound.size) - 1 - margin)).all(axis=1)]
    return inside


def _density(cells: Floats, places: Floats, size_um: Floats, normal: Floats) -> tuple[Floats, Floats]:
    """Cells per mm² in bands along the wound, and its change per 100 µm across them. The bands' lengths differ."""
    grid = (np.mgrid[0.5:64, 0.5:64].reshape(2, -1).T / 64 - 0.5) * size_um @ normal
    edges = np.arange(grid.min() - 2 * _BAND_UM, grid.max() + 3 * _BAND_UM, _BAND_UM)
    count, ground = (
        gaussian_filter1d(np.histogram(v, edges)[0] * 1.0, _SMOOTHING_UM / _BAND_UM) for v in (cells, grid)
    )
    density, middles = count / (ground * size_um.prod() / len(grid) / 1e6), edges[1:] - _BAND_UM / 2
    return np.interp(places, middles, density), np.interp(places, middles, 100 * np.gradient(density, _BAND_UM))
