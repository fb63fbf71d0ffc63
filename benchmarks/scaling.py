"""How the time grows with the cells, the image and the workers; and how quickly the command starts. All simulated.

    python benchmarks/scaling.py

Needs an otherwise idle machine.
"""

import os
import shutil
import subprocess
import time
from pathlib import Path
from tempfile import TemporaryDirectory

import cv2
import numpy as np
from speed import CELLVIGIL, simulate
from threadpoolctl import threadpool_limits

import cellvigil
from cellvigil.analysis.profiles import prepare
from cellvigil.frames import Exposure, Stamp
from cellvigil.runtime.daemon import method_of
from cellvigil.runtime.workers import step
from cellvigil.settings import Settings
from cellvigil.simulation.scenes import plain_scene

FRAMES = 12


def growth() -> None:
    """A field is tiled to each size, and the last third of its frames is timed."""
    analysis = prepare(method_of(Settings()))
    print("  side px   cells  ms/frame  ms/megapixel")
    for cells, tiles in ((150, 1), (150, 2), (150, 4), (150, 8), (20, 4)):
        scene, saved, times_s = plain_scene((512, 512), cells, seed=0), None, []
        for frame in range(FRAMES):
            image = np.tile(scene.advance(600) or scene.snap()[0], (tiles, tiles))
            began = time.process_time()
            outcome = step(analysis, saved, Exposure(Stamp("p0", "", frame, 600.0 * frame), image, 1.3, 600.0))
            saved, times_s = outcome.state, [*times_s, time.process_time() - began]
        each_ms = 1000 * np.median(times_s[-FRAMES // 3 :])
        print(f"{len(image):9}{outcome.messages[0].live:8}{each_ms:10.0f}{each_ms * 1e6 / image.size:14.0f}")


def throughput(scratch: Path) -> None:
    simulate(scratch / "plate/0", (1040, 1392), 500, 20)
    for field in range(1, 8):
        shutil.copytree(scratch / "plate/0", scratch / f"plate/{field}")
    for workers in (1, 2):
        messages, settings = [], {"pixel_size": 1.3, "interval": "10min", "workers": workers}
        cellvigil.analyze(scratch / "plate", scratch / f"out{workers}", on_message=messages.append, **settings)
        times = [message.published_at for message in messages if isinstance(message, cellvigil.FrameReport)][8:]
        print(f"{workers} workers: {(len(times) - 1) / (times[-1] - times[0]):.1f} frames of 1392 x 1040 a second")


if __name__ == "__main__":
    threadpool_limits(1)  # as in a worker; idle threads would spin, and count as CPU time
    cv2.setNumThreads(1)
    os.environ["OPENBLAS_NUM_THREADS"] = "1"
    began = time.perf_counter()
    subprocess.run([*CELLVIGIL, "--help"], stdout=subprocess.DEVNULL, check=True)
    print(f"--help: {time.perf_counter() - began:.2f} s")
    growth()
    with TemporaryDirectory() as name:
        throughput(Path(name))
