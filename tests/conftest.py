import os
from pathlib import Path

import numpy as np
import pytest
import tifffile
from hypothesis import settings

import cellvigil
from cellvigil.analysis.profiles import prepare
from cellvigil.learning.movies import film
from cellvigil.runtime.daemon import method_of
from cellvigil.settings import Settings
from cellvigil.simulation.culture import HOUR
from cellvigil.simulation.scenes import plain_scene
from helpers import INTERVAL, PIXEL_UM

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session", autouse=True)
def _keep_engine_logs_out_of_home(tmp_path_factory):
    os.environ["PYMM_LOG_FILE"] = str(tmp_path_factory.mktemp("logs") / "pymmcore.log")


@pytest.fixture(scope="session")
def analysis():
    return prepare(method_of(Settings()))


@pytest.fixture(scope="session")
def culture():
    """Six hours of a simulated culture with divisions and deaths: its images, and the truth."""
    scene, images = plain_scene((288, 320), cells=45, seed=101), []
    scene.culture.death_rate = 0.03 / HOUR
    snap = scene.snap
    scene.snap = lambda: (images.append(taken := snap()), taken)[1]
    truth = film(scene, 36, 600)
    return np.array([image for image, _ in images]), truth


@pytest.fixture(scope="session")
def movie(culture):
    return culture[0]


@pytest.fixture(scope="session")
def movie_folder(movie, tmp_path_factory):
    folder = tmp_path_factory.mktemp("movie")
    for frame, image in enumerate(movie):
        tifffile.imwrite(folder / f"t{frame}.tif", image)
    return folder


@pytest.fixture(scope="session")
def reference(movie_folder, analysis, tmp_path_factory):
    """The results of `analyze` on that movie, for every other route to match."""
    out = tmp_path_factory.mktemp("reference")
    cellvigil.analyze(movie_folder, out, pixel_size=PIXEL_UM, interval=INTERVAL)
    return out


@pytest.fixture(scope="session")
def real_data():
    if "CELLVIGIL_DATA" not in os.environ:
        pytest.skip("CELLVIGIL_DATA does not name the folder of real movies")
    return Path(os.environ["CELLVIGIL_DATA"])
