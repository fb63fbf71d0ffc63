"""The shipped model on real images. Where it was trained on them, these guard against breakage and prove no more."""

import numpy as np
import pytest
from scipy.optimize import linear_sum_assignment
from scipy.spatial.distance import cdist

import cellvigil
from helpers import run_cli, table


def points(rows):
    return np.array([[float(row[key]) for key in ("frame", "x", "y")] for row in rows])


def matched(found, true, frames, pixels):
    near = (cdist(found[:, :1], true[:, :1]) <= frames) & (cdist(found[:, 1:], true[:, 1:]) <= pixels)
    return near[linear_sum_assignment(near, maximize=True)].sum()


def surges(out):
    return [
        int(row["frame"]) for row in table(out, "alerts") if (row["rule"], row["state"]) == ("death_surge", "firing")
    ]


def test_cells_of_an_unseen_microscope_are_found(real_data, analysis, tmp_path):
    assert (
        run_cli("preview", real_data / "hela-colonies/frames", "--cell-diameter", 18, "--out", tmp_path).returncode == 0
    )
    found, true = points(table(tmp_path, "cells")), points(table(real_data / "hela-colonies", "cells"))
    assert 2 * matched(found, true, 0, 8) / (len(found) + len(true)) > 0.9


def test_a_growing_culture_divides_and_raises_no_alert(real_data, tmp_path):
    summary = cellvigil.analyze(real_data / "psc/frames", tmp_path, pixel_size=1.6, interval="10min")
    assert summary.frames == {"analysed": 300}
    assert 550 < summary.events["mitosis"] < 720  # 587 are labelled, and more are there
    assert not table(tmp_path, "alerts")


@pytest.mark.parametrize(
    ("movie", "pixel_size", "interval", "dies"),
    [
        ("hela-die-off/frames", 0.68, "2h", True),
        ("hela-confluent/frames", 0.68, "2h", False),
        ("t98g/frames", 0.87, "10min", False),
        ("wound-phase/AA", 1.3, "20min", False),
    ],
)
def test_only_a_dying_culture_surges(real_data, tmp_path, movie, pixel_size, interval, dies):
    cellvigil.analyze(real_data / movie, tmp_path, pixel_size=pixel_size, interval=interval)
    assert [frame >= 6 for frame in surges(tmp_path)] == [True] * dies


def test_a_real_stain_gives_the_listed_deaths(real_data, tmp_path):
    cellvigil.analyze(real_data / "death-stain/frames", tmp_path, pixel_size=1.3, interval="5min", death_stain="Sytox")
    found, true = points(table(tmp_path, "events")), points(table(real_data / "death-stain", "deaths"))
    assert matched(found, true, 5, 12) >= 0.85 * len(true)
    assert (found[:, 0] <= 32).sum() <= 120
    assert surges(tmp_path)[0] >= 15
