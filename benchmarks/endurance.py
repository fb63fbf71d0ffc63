"""`watch` on Studio's image stacks, as they are written: a plate, overload, a long run, and kills.

    python benchmarks/endurance.py plate | steady | attached | kills FRAMES --pixel-size UM

`plate` needs 10 GB of temporary files and eight minutes. All but `kills` use simulated cells, and want an idle machine.
"""

import argparse
import csv
import socket
import subprocess
import sys
import threading
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import psutil
import useq

import cellvigil
from cellvigil.simulation.microscope import virtual_microscope
from cellvigil.simulation.scenes import plain_scene
from cellvigil.simulation.studio import StackStudio
from cellvigil.sources.recording import read_frames

CELLVIGIL = [sys.executable, "-m", "cellvigil"]
FIELDS, MAX_LATENCY_S = 96, 10
FULL_STATE_FRAMES = 20  # a field's state grows until the death lag is full


class Watch:
    """The command, what it has published, and its memory."""

    def __init__(self, process: psutil.Popen, replay: str) -> None:
        self.process, self.reports, self.peak_mb = process, [], 0.0
        threading.Thread(target=self._listen, args=(replay,), daemon=True).start()

    def memory_mb(self) -> float:
        return sum(p.memory_info().rss for p in [self.process, *self.process.children(recursive=True)]) / 1e6

    def cpu_s(self) -> float:
        return sum(sum(p.cpu_times()[:2]) for p in [self.process, *self.process.children(recursive=True)])

    def wait_for(self, frames: int) -> None:
        while len(self.reports) < frames:
            if self.process.poll() is not None:
                raise SystemExit("The daemon has ended.")
            time.sleep(0.01)

    def _listen(self, replay: str) -> None:
        with cellvigil.Subscriber(replay, "frame/") as subscriber:
            while self.process.poll() is None:
                self.reports += subscriber.poll(0.2)
                with suppress(psutil.Error):
                    self.peak_mb = max(self.peak_mb, self.memory_mb())


@contextmanager
def watching(folder: Path, out: Path, *more: object) -> Iterator[Watch]:
    with ExitStack() as stack:
        ports = [stack.enter_context(socket.create_server(("127.0.0.1", 0))).getsockname()[1] for _ in range(3)]
    publish, replay, http = (f"127.0.0.1:{port}" for port in ports)
    addresses = [f"--publish=tcp://{publish}", f"--replay=tcp://{replay}", f"--http={http}"]
    command = [*CELLVIGIL, "watch", folder, "--out", out, *addresses, *more]
    with psutil.Popen(list(map(str, command)), stderr=subprocess.DEVNULL) as process:
        try:
            yield Watch(process, f"tcp://{replay}")
        finally:
            with suppress(psutil.NoSuchProcess):
                process.kill()


def there_and_back(shape: tuple[int, int], cells: int, frames: int) -> list[np.ndarray]:
    """A movie that can be looped for ever: its culture neither grows nor thins out."""
    scene = plain_scene(shape, cells, seed=0)
    movie = [scene.culture.advance(600) or scene.snap()[0] for _ in range(frames)]
    return movie + movie[-2:0:-1]


def plate(scratch: Path) -> None:
    movie = there_and_back((1040, 1392), 500, 12)
    studio = StackStudio(scratch / "plate_1", 432, [f"Pos{n}" for n in range(FIELDS)])
    arrivals: list[float] = []

    def save(count: int, per_second: float) -> None:
        began = time.monotonic()
        for number in range(count):
            time.sleep(max(0, began + number / per_second - time.monotonic()))
            frame, position = divmod(len(arrivals), FIELDS)
            studio.save(movie[(frame + position) % len(movie)], frame, position)
            arrivals.append(time.time())

    def measure(title: str, count: int, per_second: float) -> None:
        first, began = len(arrivals), time.monotonic()
        save(count, per_second)
        rate = count / (time.monotonic() - began)
        watch.wait_for(len(arrivals))
        reports = watch.reports[first:]
        latencies = [r.published_at - arrivals[r.frame * FIELDS + r.index["p"]] for r in reports]
        turns = Counter(r.field for r in reports if r.status == "analysed")
        fates = Counter(r.reason.partition(":")[0] or r.status for r in reports)
        print(f"{title}: {count} frames at {rate:.1f} a second, {dict(fates)}")
        print(
            "  latency: median {:.2f} s, p99 {:.2f} s, longest {:.2f} s".format(
                *np.percentile(latencies, [50, 99, 100])
            )
        )
        print(f"  frames analysed per field: {min(turns[f'p{n}'] for n in range(FIELDS))} to {max(turns.values())}")
        print(f"  peak memory so far: {watch.peak_mb:.0f} MB", flush=True)

    save(FULL_STATE_FRAMES * FIELDS, np.inf)
    with watching(studio.folder, scratch / "out", "--workers", 2, "--max-latency", f"{MAX_LATENCY_S}s") as watch:
        watch.wait_for(len(arrivals))
        capacity = 2 * FIELDS / (watch.reports[-1].published_at - watch.reports[-1 - 2 * FIELDS].published_at)
        print(f"Backlog: {capacity:.1f} frames a second, with {watch.reports[-1].live} cells in the last", flush=True)
        measure("One a second", 2 * FIELDS, 1)
        measure(f"Three times the capacity, --max-latency {MAX_LATENCY_S}s", 10 * FIELDS, 3 * capacity)


def steady(scratch: Path) -> None:
    movie, studio, stretch = there_and_back((288, 320), 45, 26), StackStudio(scratch / "steady_1", 10_000), 250
    print("frame  CPU ms per frame  memory MB")
    with watching(studio.folder, scratch / "out", "--workers", 1) as watch:
        for end in range(stretch, 5001, stretch):
            before_s = watch.cpu_s()
            for frame in range(end - stretch, end):
                studio.save(movie[frame % len(movie)], frame)
            watch.wait_for(end)
            print(f"{end:5}{1000 * (watch.cpu_s() - before_s) / stretch:18.1f}{watch.memory_mb():11.0f}", flush=True)


def attached(scratch: Path) -> None:
    """How late an acquisition's frames are, five a second, whatever befalls the daemon."""
    movie, intake = there_and_back((1040, 1392), 500, 4), "tcp://127.0.0.1:15558"
    ports = ["--publish=tcp://127.0.0.1:15556", "--replay=tcp://127.0.0.1:15557", "--http=127.0.0.1:18750"]
    for fate in ("is_running", "terminate", "suspend", "kill"):
        core, times = virtual_microscope(lambda e: movie[e.index["t"] % len(movie)], (1040, 1392), "uint16", 1.3), []
        command = [*CELLVIGIL, "serve", "--out", str(scratch / fate), "--interval=10min", f"--intake={intake}", *ports]
        daemon = psutil.Popen(command, stderr=subprocess.PIPE, text=True)
        any("Ready" in line for line in daemon.stderr)
        core.mda.events.frameReady.connect(lambda *_, times=times: times.append(time.monotonic()))
        with cellvigil.attach(core, intake):
            threading.Timer(1, getattr(daemon, fate)).start()
            core.mda.run(useq.MDASequence(time_plan={"interval": 0.2, "loops": 40}))
            with suppress(psutil.NoSuchProcess):
                daemon.kill()
        late_ms = 1000 * (np.array(times) - times[0] - 0.2 * np.arange(len(times)))
        print(f"{fate}: {len(times)} of 40 frames, at most {np.abs(late_ms).max():.0f} ms off", flush=True)


def kills(scratch: Path, frames: Path, pixel_size_um: float) -> None:
    movie, rng = [frame.channels["0"] for frame in read_frames(frames)], np.random.default_rng(0)
    studio = StackStudio(scratch / "movie_1", len(movie), pixel_size_um=pixel_size_um)

    def acquire() -> None:
        for frame, image in enumerate(movie):
            for _ in studio.saving(image, frame):
                time.sleep(12 / len(movie))
        studio.close()

    threading.Thread(target=acquire, daemon=True).start()
    reached = []
    for _ in range(20):
        with watching(studio.folder, scratch / "watched") as watch:
            time.sleep(rng.uniform(0.5, 5))
        reached.append(len(watch.reports))
    with watching(studio.folder, scratch / "watched") as watch:
        watch.process.wait()
    cellvigil.analyze(frames, scratch / "analysed", pixel_size=pixel_size_um, interval="10min")
    print(f"Frames published before each kill: {reached}")
    for path in sorted((scratch / "analysed").glob("*.csv")):
        rows = [list(csv.DictReader(p.read_text().splitlines())) for p in (path, scratch / "watched" / path.name)]
        for row in rows[0] + rows[1]:
            row.pop("label", None)  # the folder's name in one, and the position's in the other
        print(f"{path.name}: {len(rows[0])} rows, {'identical' if rows[0] == rows[1] else 'DIFFERENT'}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("trial", choices=["plate", "steady", "attached", "kills"])
    parser.add_argument("frames", type=Path, nargs="?")
    parser.add_argument("--pixel-size", type=float, default=1.6)
    options = parser.parse_args()
    with TemporaryDirectory() as name:
        if options.trial == "kills":
            kills(Path(name), options.frames, options.pixel_size)
        else:
            {"plate": plate, "steady": steady, "attached": attached}[options.trial](Path(name))
