"""How the cells of a scratch assay move: the figures of Huh 2013, section 6.2."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from cellvigil.arrays import Floats

ACROSS_UM, FRONT_UM = np.arange(-1500, 1501, 25), np.arange(0, 501, 25)
DIRECTIONS_DEG, SLOPES = np.arange(-180, 181, 15), np.arange(-1100, 1101, 200)


@dataclass(frozen=True)
class Migration:
    """Sums over the steps of cells, each with their number, so that fields can be pooled."""

    hours: Floats
    density: Floats  # (hours, bands of ACROSS_UM) cells per mm²
    speed: Floats  # (2, bands of FRONT_UM)
    rose: Floats  # (DIRECTIONS_DEG) where 0 is towards the wound's middle
    downhill: Floats  # (2, SLOPES) the cosine of the direction

    @classmethod
    def of(cls, frames: Sequence[Floats]) -> "Migration | None":
        """Each frame has its rows of `migration.csv`, from `time_s` on."""
        if not (frames := [rows for rows in frames if len(rows)]):
            return None
        _, _, across, front, speed, direction, _, slope = np.vstack(frames).T
        bands = np.array([_sums(rows[:, 2], rows[:, 6], ACROSS_UM) for rows in frames])
        density = bands[:, 0] / np.maximum(bands[:, 1], 1)
        # The wound lies where the first frame has no cells.
        places = np.sort(frames[0][:, 2])
        middle = places[np.diff(places).argmax() :][:2].mean() if len(places) > 1 else 0
        inward = (direction + 180 * (across > middle) + 180) % 360 - 180
        rose, downhill = np.histogram(inward, DIRECTIONS_DEG)[0], _sums(slope, np.cos(np.radians(direction)), SLOPES)
        return cls(
            np.array([rows[0, 0] for rows in frames]) / 3600, density, _sums(front, speed, FRONT_UM), rose, downhill
        )


def _sums(places: Floats, values: Floats, edges: Floats) -> Floats:
    return np.array([np.histogram(np.nan_to_num(places, nan=np.inf), edges, weights=w)[0] for w in (values, None)])
