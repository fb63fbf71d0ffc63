import json
import os
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

import numpy as np
import pytest
import tifffile
from hypothesis import settings
from pymmcore_plus import CMMCorePlus

import cellvigil
from cellvigil.analysis.profiles import prepare
from cellvigil.learning.movies import film
from cellvigil.runtime.daemon import method_of
from cellvigil.settings import Settings
from cellvigil.simulation.culture import HOUR
from cellvigil.simulation.scenes import plain_scene
from helpers import INTERVAL, PIXEL_UM, SECRET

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


@pytest.fixture(autouse=True)
def _no_proxy(monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")


@pytest.fixture
def core():
    """With the C++ demo devices."""
    core = CMMCorePlus()
    core.loadSystemConfiguration()
    core.setProperty("Camera", "OnCameraCCDXSize", 64)
    core.setProperty("Camera", "OnCameraCCDYSize", 48)
    return core


@pytest.fixture
def webhook():
    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            (server.received if server.is_up else server.refused).append(body)
            self.send_response(200 if server.is_up else 503)
            self.end_headers()

        def do_GET(self):
            server.fetched += 1
            self.send_response(200)
            self.end_headers()

        def log_message(self, *_):
            pass

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        server.received, server.refused, server.is_up, server.fetched = [], [], True, 0
        server.url = f"json://lab:{SECRET}@127.0.0.1:{server.server_port}/{SECRET}"
        threading.Thread(target=server.serve_forever, args=(0.02,)).start()
        yield server
        server.shutdown()
