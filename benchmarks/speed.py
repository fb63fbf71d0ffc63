"""Time per frame by stage, latency from frame to subscriber, and peak memory, beside a baseline.

    python benchmarks/speed.py [FRAMES --pixel-size UM --interval TIME] [--profile NAME] [--baseline SCRIPT]

Without FRAMES, a simulated movie is used. The baseline is run as `python SCRIPT FRAMES OUT`.
Needs the `benchmark` extra, Linux or macOS, and an otherwise idle machine.
"""

import argparse
import os
import socket
import subprocess
import sys
import threading
import time
import urllib.request
from contextlib import ExitStack, suppress
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import psutil
import tifffile
import useq
import zmq
from prometheus_client.parser import text_string_to_metric_families

import cellvigil
from cellvigil.messages import decode
from cellvigil.simulation.microscope import virtual_microscope
from cellvigil.simulation.plate import scene_of
from cellvigil.sources.recording import read_frames

CELLVIGIL = [sys.executable, "-m", "cellvigil"]


def run_measured(command: list[object]) -> tuple[float, float, float]:
    """CPU seconds and wall seconds of a command with all its children, and their peak resident MB in sum."""
    before, peak = os.times(), 0
    process = psutil.Popen(list(map(str, command)), stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    while process.poll() is None:
        with suppress(psutil.Error):
            peak = max(peak, sum(p.memory_info().rss for p in [process, *process.children(recursive=True)]))
        time.sleep(0.05)
    if process.returncode:
        raise SystemExit(f"Failed: {' '.join(map(str, command))}")
    after = os.times()
    cpu = after.children_user + after.children_system - before.children_user - before.children_system
    return cpu, after.elapsed - before.elapsed, peak / 1e6


def run_live(movie: np.ndarray, calibration: list[object], period_s: float, out: Path) -> None:
    """The movie goes through the real engine, `attach` and `serve` to a SUB socket."""
    with ExitStack() as stack:
        ports = [stack.enter_context(socket.create_server(("127.0.0.1", 0))).getsockname()[1] for _ in range(4)]
    publish, replay, intake, http = (f"127.0.0.1:{port}" for port in ports)
    addresses = [f"--publish=tcp://{publish}", f"--replay=tcp://{replay}", f"--intake=tcp://{intake}", f"--http={http}"]
    command = [*CELLVIGIL, "serve", "--out", out, "--workers", 1, *calibration, *addresses]
    latencies: list[float] = []

    def listen() -> None:
        with zmq.Context() as context, context.socket(zmq.SUB) as subscriber:
            subscriber.subscribe("frame/")
            subscriber.connect(f"tcp://{publish}")
            while len(latencies) < len(movie):
                report = decode(subscriber.recv_multipart()[1])
                latencies.append(1000 * (time.time() - report.acquired_at))

    began = time.monotonic()
    with subprocess.Popen(list(map(str, command)), stderr=subprocess.PIPE, text=True) as daemon:
        try:
            if not any("Ready" in line for line in daemon.stderr):
                raise SystemExit("The daemon did not start.")
            print(f"\nserve is ready after {time.monotonic() - began:.1f} s")
            listener = threading.Thread(target=listen, daemon=True)
            listener.start()
            core = virtual_microscope(lambda event: movie[event.index["t"]], movie.shape[1:], movie.dtype, 0)
            with cellvigil.attach(core, f"tcp://{intake}"):
                core.mda.run(useq.MDASequence(time_plan={"interval": period_s, "loops": len(movie)}))
            listener.join(10)
            page = urllib.request.build_opener(urllib.request.ProxyHandler({})).open(f"http://{http}/metrics").read()
        finally:
            daemon.terminate()
    print(f"Latency from frameReady to a subscriber, {len(latencies)} frames, one every {period_s:.2f} s:")
    print("  median {:.0f} ms, p99 {:.0f} ms, longest {:.0f} ms".format(*np.percentile(latencies, [50, 99, 100])))
    print("Mean ms per frame, by stage:")
    for family in text_string_to_metric_families(page.decode()):
        for sample in family.samples:
            if sample.name == "cellvigil_stage_seconds_sum":
                print(f"  {sample.labels['stage']:<12}{1000 * sample.value / len(movie):7.1f}")


def simulate(folder: Path, shape: tuple[int, int], cells: int, frames: int, profile: str = "adherent") -> float:
    scene = scene_of(profile, shape, cells, seed=0)
    folder.mkdir(parents=True)
    for frame in range(frames):
        scene.advance(600)
        tifffile.imwrite(folder / f"{frame:04d}.tif", scene.snap()[0])
    return scene.optics.pixel_size_um


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("frames", type=Path, nargs="?")
    parser.add_argument("--pixel-size", type=float)
    parser.add_argument("--interval", default="10min")
    parser.add_argument("--profile", default="adherent")
    parser.add_argument("--baseline", type=Path)
    parser.add_argument(
        "--simulate", type=int, nargs=4, default=(1392, 1040, 500, 40), metavar=("WIDTH", "HEIGHT", "CELLS", "FRAMES")
    )
    options = parser.parse_args()
    with TemporaryDirectory() as name:
        scratch, frames, pixel_size = Path(name), options.frames, options.pixel_size
        if frames is None:
            width, height, cells, count = options.simulate
            frames = scratch / "simulated"
            pixel_size = simulate(frames, (height, width), cells, count, options.profile)
        movie = np.array([frame.channels["0"] for frame in read_frames(frames)])
        print(f"{frames.name}: {len(movie)} frames of {movie.shape[2]} x {movie.shape[1]} px\n")
        calibration = ["--pixel-size", pixel_size, "--interval", options.interval, "--profile", options.profile]
        analyze = [*CELLVIGIL, "analyze", "--workers", 1, *calibration, "--out"]
        tifffile.imwrite(scratch / "one.tif", movie[0, :64, :64])
        run_measured([*analyze, scratch / "warm", scratch / "one.tif"])  # compiles, if no run has yet
        commands = {"cellvigil analyze": [*analyze, scratch / "results", frames]}
        if options.baseline:
            commands["baseline"] = [sys.executable, options.baseline, frames, scratch / "baseline"]
        print(f"{'Start-up included':<20}{'CPU s':>8}{'ms/frame':>10}{'wall s':>8}{'peak MB':>9}")
        walls = []
        for label, command in commands.items():
            cpu, wall, peak = run_measured(command)
            print(f"{label:<20}{cpu:8.1f}{1000 * cpu / len(movie):10.0f}{wall:8.1f}{peak:9.0f}")
            walls.append(wall)
        run_live(movie, calibration, 2 * walls[0] / len(movie), scratch / "live")


if __name__ == "__main__":
    main()
