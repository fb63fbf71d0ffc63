import csv
import socket
import subprocess
import sys
import time
import urllib.request
from contextlib import ExitStack, closing, contextmanager

import numpy as np
import useq

from cellvigil.analysis.detection.cells import Cells
from cellvigil.frames import Exposure, Frame, Stamp
from cellvigil.messages import decode
from cellvigil.runtime.journal import Journal
from cellvigil.simulation.microscope import virtual_microscope
from cellvigil.sources.parcels import Parcel

PIXEL_UM, INTERVAL = 1.3, "10min"
CALIBRATION = ("--pixel-size", PIXEL_UM, "--interval", INTERVAL)
TABLES = ("frames", "cells", "tracks", "events", "alerts")
SECRET = "hunter2-token"
PATIENCE_S = 180  # only so that a broken test ends; a first start has to compile


def table(folder, name):
    with (folder / f"{name}.csv").open(newline="", encoding="utf-8") as file:
        return list(csv.DictReader(file))


def tables(folder):
    """All five, without the labels, which name the source."""
    return {name: [{k: v for k, v in row.items() if k != "label"} for row in table(folder, name)] for name in TABLES}


def journalled(folder):
    with closing(Journal(folder)) as journal:
        return [decode(body) for body in journal.page(0, (), 10**6, 10**9)[0]]


def fetch(url, **request):
    with urllib.request.urlopen(urllib.request.Request(url, **request)) as page:
        return page.read()


def parcel(image, frame, field="p0"):
    return Parcel("run", Frame(Stamp(field, field, frame), {"0": image}, ("0",), PIXEL_UM, 600.0))


def free_addresses(*names):
    with ExitStack() as stack:
        sockets = [stack.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in names]
        ports = [s.getsockname()[1] for s in sockets]
    return {n: f"{'' if n == 'http' else 'tcp://'}127.0.0.1:{port}" for n, port in zip(names, ports, strict=True)}


def options(addresses):
    return [word for name, address in addresses.items() for word in (f"--{name}", address)]


def command(*arguments):
    return [sys.executable, "-m", "cellvigil", *map(str, arguments)]


def run_cli(*arguments, **more):
    return subprocess.run(command(*arguments), capture_output=True, encoding="utf-8", timeout=PATIENCE_S, **more)


@contextmanager
def running(arguments):
    with subprocess.Popen(arguments, stdout=subprocess.PIPE, stderr=subprocess.PIPE, encoding="utf-8") as process:
        try:
            yield process
        finally:
            process.kill()


@contextmanager
def serving(out, addresses, *more):
    with running(command("serve", "--out", out, *options(addresses), *more)) as process:
        assert any("Ready" in line for line in process.stderr)
        yield process


def eventually(condition):
    deadline = time.monotonic() + PATIENCE_S
    while not (result := condition()):
        assert time.monotonic() < deadline
        time.sleep(0.02)
    return result


def replay_core(movie, pixel_size_um=PIXEL_UM):
    """A real engine whose camera shows the movie, and the sequence that takes all of it."""
    core = virtual_microscope(lambda event: movie[event.index["t"]], movie.shape[1:], movie.dtype, pixel_size_um)
    return core, useq.MDASequence(time_plan={"interval": 0, "loops": len(movie)})


def exposure(image, frame, field="p0", pixel_size_um=PIXEL_UM, interval_s=600.0):
    return Exposure(Stamp(field, field, frame, frame * interval_s), image, pixel_size_um, interval_s)


def analyse(analysis, images, flush=True, **calibration):
    """All the messages for a movie, without the runtime."""
    frames = [exposure(image, frame, **calibration) for frame, image in enumerate(images)]
    state = analysis.start(frames[0].interval_s)
    messages = [message for frame in frames for message in analysis.step(state, frame)]
    return messages + (analysis.flush(state) if flush else [])


def cells_at(points, area=120.0):
    """Plain cells at (x, y), or at (x, y, area)."""
    rows = np.array([(*point, area)[:3] for point in points], np.float32).reshape(-1, 3)
    ones = np.ones(len(rows), np.float32)
    return Cells(
        rows[:, :2].copy(),
        ones,
        rows[:, 2].copy(),
        ones,
        np.zeros((len(rows), 2), np.float32),
        -4 * np.outer(ones, np.ones(5)),
    )


def stain_image(shape, nuclei, frame):
    """Nuclei (onset, x, y) that light up and then bleach, on an uneven background that rises."""
    y, x = np.indices(shape)
    light = (200 + 10 * frame) * (1 + x / 600)
    for onset, at_x, at_y in nuclei:
        if frame >= onset:
            light = light + 300 * 0.85 ** (frame - onset) * np.exp(-((x - at_x) ** 2 + (y - at_y) ** 2) / 30)
    return np.random.default_rng(frame).poisson(light).astype(np.uint16)
