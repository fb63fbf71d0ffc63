"""Seconds for every command, the Python API, the replay socket and the HTTP API, on small inputs and on large ones.

    python benchmarks/interfaces.py [PART ...] [--sizes small,fields] [--keep DIR]

A usual run has 96 fields, 432 frames and 500 cells in 1392 x 1040 px. Each large input has ten times one of these, and
little of the rest, so that a cost which grows faster than its input stands out. The commands that analyse get simulated
images in Studio's stacks. The others get a run whose messages are made up, and committed as a daemon commits them.
A command's time includes its start. All parts take about six minutes on an idle machine.
"""

import argparse
import csv
import socket
import subprocess
import sys
import threading
import time
import urllib.request
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass
from functools import cache
from itertools import product
from pathlib import Path
from shutil import copytree, rmtree
from statistics import median
from tempfile import TemporaryDirectory
from unittest.mock import patch

import cv2
import exports
import mm_test_adapters
import msgspec
import numpy as np
import useq
from endurance import CELLVIGIL, there_and_back
from msgspec import structs

import cellvigil
from cellvigil.client.sender import Sender
from cellvigil.codec import pack
from cellvigil.frames import Picture
from cellvigil.protocol import Channel, ReplayRequest
from cellvigil.runtime.daemon import method_of
from cellvigil.runtime.run import Run
from cellvigil.settings import Settings
from cellvigil.simulation.microscope import virtual_microscope
from cellvigil.simulation.studio import StackStudio
from cellvigil.sources.parcels import Parcel

PIXEL_UM, SCENE_SHAPE, SCENE_CELLS = 1.3, (288, 320), 35
NO_SKIPS = ("--max-latency", "1h")
Rows = Iterator[tuple[str, float]]


@dataclass(frozen=True)
class Size:
    name: str
    fields: int
    images: int  # frames of each field, for the commands that analyse
    shape: tuple[int, int]
    frames: int  # of the made-up run
    cells: int  # likewise

    @property
    def labels(self) -> list[str]:
        return [f"Pos{number}" for number in range(self.fields)]


SIZES = (
    Size("small", 1, 24, SCENE_SHAPE, 24, 50),
    Size("fields", 960, 2, (96, 96), 8, 50),
    Size("frames", 1, 4320, (96, 96), 4320, 50),
    Size("cells", 1, 2, (3290, 4400), 24, 5000),
)


def timed(action: Callable[..., object], *arguments: object, **more: object) -> float:
    began = time.perf_counter()
    action(*arguments, **more)
    return time.perf_counter() - began


def command(*arguments: object) -> float:
    def run() -> None:
        done = subprocess.run([*CELLVIGIL, *map(str, arguments)], stdout=subprocess.DEVNULL, stderr=subprocess.PIPE)
        if done.returncode:
            sys.exit(done.stderr.decode())

    return timed(run)


def request(action: Callable[..., object], *arguments: object) -> float:
    return median(timed(action, *arguments) for _ in range(3))


def fetch(url: str) -> None:
    with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(url) as reply:
        reply.read()


def free_ports(*names: str) -> dict[str, str]:
    with ExitStack() as stack:
        ports = [stack.enter_context(socket.create_server(("127.0.0.1", 0))).getsockname()[1] for _ in names]
    return {name: f"{'tcp://' * (name != 'http')}127.0.0.1:{port}" for name, port in zip(names, ports, strict=True)}


def options(ports: dict[str, str]) -> list[str]:
    return [f"--{name}={address}" for name, address in ports.items()]


def outputs() -> list[str]:
    return options(free_ports("publish", "replay", "http"))


@contextmanager
def running(ready: str, *arguments: object) -> Iterator[None]:
    """From the line that holds `ready`."""
    with subprocess.Popen([*CELLVIGIL, *map(str, arguments)], stderr=subprocess.PIPE, encoding="utf-8") as process:
        try:
            if not any(ready in line for line in process.stderr):
                sys.exit(f"cellvigil {arguments[0]} did not start.")
            threading.Thread(target=process.stderr.read).start()  # a full pipe would stop it
            yield
        finally:
            process.terminate()
            process.wait()


def emptied(folder: Path) -> Path:
    rmtree(folder, ignore_errors=True)
    return folder


def rows_of(path: Path) -> Iterator[dict[str, str]]:
    with path.open(newline="", encoding="utf-8") as file:
        yield from csv.DictReader(file)


def check_analysed(out: Path, size: Size) -> None:
    """A frame that is rejected costs next to nothing, and would flatter the figure."""
    count = sum(row["status"] == "analysed" for path in out.rglob("frames.csv") for row in rows_of(path))
    if count < 0.9 * size.fields * size.images:
        sys.exit(f"Only {count} frames were analysed in {out}.")


@cache
def movie(shape: tuple[int, int]) -> list[np.ndarray]:
    """One that can be looped. It is cut from the scene, or made of mirror images of it."""
    margins = [(0, max(0, side - own)) for side, own in zip(shape, SCENE_SHAPE, strict=True)]
    scene = there_and_back(SCENE_SHAPE, SCENE_CELLS, 24 if shape <= SCENE_SHAPE else 4)
    return [np.pad(image, margins, "symmetric")[: shape[0], : shape[1]] for image in scene]


def image(size: Size, frame: int) -> np.ndarray:
    return (loop := movie(size.shape))[frame % len(loop)]


def acquisition(size: Size, home: Path) -> Path:
    if not (folder := home / "acquisition_1").exists():
        studio = StackStudio(folder, size.images, size.labels, pixel_size_um=PIXEL_UM)
        for frame, position in product(range(size.images), range(size.fields)):
            studio.save(image(size, frame), frame, position)
        studio.close()
    return folder


def sequence(size: Size) -> useq.MDASequence:
    positions = [{"x": 0, "y": 0, "name": label} for label in size.labels]
    return useq.MDASequence(time_plan={"interval": 0, "loops": size.images}, stage_positions=positions)


def opened(folder: Path) -> Run:
    settings = Settings(profile="adherent", pixel_size=PIXEL_UM)
    return Run(folder, "run", settings, method_of(settings), lambda *_: None)


def open_run(size: Size, home: Path) -> Path:
    if (folder := home / "open").exists():
        return folder
    shape = max(size.shape, SCENE_SHAPE)
    jpeg = cv2.imencode(".jpg", cv2.normalize(movie(shape)[0], None, 0, 255, cv2.NORM_MINMAX, cv2.CV_8U))[1].tobytes()
    with closing(opened(folder)) as run, patch.object(exports, "SIZE", np.array(shape[::-1])):
        run.journal.execute("PRAGMA synchronous = OFF")
        for frame, (report, *rest) in enumerate(exports.one_field(size.frames, size.cells)):
            messages, centres = [structs.replace(report, decided_through=frame), *rest], [rest[0].x, rest[0].y]
            picture = Picture(jpeg, (1, 1), np.transpose(centres), np.full((size.cells, 32), 18, np.uint8))
            for number, label in enumerate(size.labels):
                run.keep(field := f"p{number}", frame, picture)
                own = [structs.replace(message, field=field, label=label) for message in messages]
                run.commit(own, field, pack({}), interval_s=exports.INTERVAL_S)
        for field in run.journal.open_fields():  # their states are no real ones
            run.abandon(field)
    return folder


def finished_run(size: Size, home: Path) -> Path:
    if not (folder := home / "finished").exists():
        with closing(opened(copytree(open_run(size, home), folder))) as run:
            run.finish()
    return folder


def demo(size: Size, home: Path) -> Rows:
    if size.name == "small":
        yield "--help", command("--help")
        yield "demo --fast", command("demo", "--fast", "--out", emptied(home / "out"), *outputs())


def analyze(size: Size, home: Path) -> Rows:
    yield "analyze", command("analyze", acquisition(size, home), "--out", emptied(home / "out"))
    check_analysed(home / "out", size)
    yield "analyze, once finished", command("analyze", acquisition(size, home), "--out", home / "out")
    if size.name == "small":  # the command is no more than this call
        yield "cellvigil.analyze()", timed(cellvigil.analyze, acquisition(size, home), emptied(home / "out"))


def preview(size: Size, home: Path) -> Rows:
    if size.name != "frames":  # to it, they are just more images
        yield "preview", command("preview", acquisition(size, home), "--out", emptied(home / "out"))


def watch(size: Size, home: Path) -> Rows:
    yield "watch", command("watch", acquisition(size, home), "--out", emptied(home / "out"), *outputs())
    check_analysed(home / "out", size)


def serve(size: Size, home: Path) -> Rows:
    core = virtual_microscope(lambda event: image(size, event.index["t"]), size.shape, "uint16", PIXEL_UM)
    ports, _ = free_ports("publish", "replay", "http", "intake"), movie(size.shape)
    with (
        running("Ready", "serve", "--out", emptied(home / "out"), "--interval=10min", *NO_SKIPS, *options(ports)),
        cellvigil.attach(core, ports["intake"]) as handle,
    ):
        yield "serve, with attach()", timed(lambda: (core.mda.run(sequence(size)), handle.flush()))
    check_analysed(home / "out", size)


def acquire(size: Size, home: Path) -> Rows:
    """The images are those of Micro-Manager's demo camera, which shows no cells."""
    if size.name not in ("small", "fields"):  # its frames go the way of those of `serve`
        return
    hardware = (Path(mm_test_adapters.device_adapter_path()) / "MMConfig_demo.cfg").read_text()
    sides = [f"Property,Camera,OnCameraCCD{axis}Size,{side}" for axis, side in zip("YX", size.shape, strict=True)]
    (home / "scope.cfg").write_text(
        "\n".join([hardware, *sides, "Property,Camera,Mode,Noise", "Property,Camera,Exposure,1", ""])
    )
    (home / "plan.json").write_text(sequence(size).model_dump_json())
    files = home / "plan.json", "--mm-config", home / "scope.cfg", "--out", emptied(home / "out")
    yield "acquire", command("acquire", *files, "--interval=10min", *NO_SKIPS, *outputs())
    check_analysed(home / "out", size)


def daemon(size: Size, home: Path) -> Rows:
    """What a daemon is asked while it has the made-up run."""
    ports, middle = free_ports("publish", "replay", "http", "intake"), f"fields/p0/frames/{size.frames // 2}"
    replay, site = ports["replay"], f"http://{ports['http']}"
    copytree(open_run(size, home), emptied(home / "out") / "run")

    def tell(parcel: Parcel) -> None:
        sender.send(parcel)
        sender.wait(None)

    def read(prefix: str) -> None:
        with cellvigil.Subscriber(replay, prefix) as subscriber:
            list(subscriber.poll(0))

    with (
        running("Ready", "serve", "--out", home / "out", "--pixel-size", PIXEL_UM, *options(ports)),
        closing(Sender(ports["intake"], None, 1e9)) as sender,
        closing(Channel(replay, None)) as channel,
    ):
        yield "serve: take up the run", timed(tell, Parcel("run", None, mark="taken up"))
        yield "status", command("status", "--replay", replay)
        yield "mark", command("mark", "drug added", "--replay", replay)
        yield "cellvigil.mark()", request(cellvigil.mark, "washed", replay)
        yield "replay: first reply", request(channel.ask, b"{}", 60)
        marks = msgspec.json.encode(ReplayRequest(prefixes=["status/mark/"], wait_s=30))
        yield "replay: wait for the mark", request(channel.ask, marks, 60)
        yield "Subscriber: all", timed(read, "")
        yield "Subscriber: event/", timed(read, "event/")
        for path in ("healthz", "metrics", "api/runs"):
            yield f"GET {path}", request(fetch, f"{site}/{path}")
        pages = "plate", "alerts", "health", "fields/p0", "fields/p0/cells.svg", middle, f"{middle}.jpg?thumbnail"
        for page in (*pages, "fields/p0/lineage/7", "events", "questions", "training"):
            yield f"GET {page.replace(middle, 'a frame')}", timed(fetch, f"{site}/api/runs/run/{page}")
        yield "serve: finish the run", timed(tell, Parcel("run", None))
        yield "listen", command("listen", "--run", "run", "--replay", replay)


def export(size: Size, home: Path) -> Rows:
    for name, arguments in exports.COMMANDS.items():
        if name != "report":
            row = f"export {name}" + " of a field" * ("--field" in arguments)
            yield row, command(*arguments, finished_run(size, home))


def report(size: Size, home: Path) -> Rows:
    yield "report", command("report", finished_run(size, home))


def view(size: Size, home: Path) -> Rows:
    run, ports, began = finished_run(size, home), free_ports("http"), time.perf_counter()
    with running("The dashboard is", "view", run, *options(ports)):
        fetch(f"http://{ports['http']}/api/runs/run/plate")
        yield "view, until its first page", time.perf_counter() - began


def write_dots(cells: Path, dots: Path) -> Path:
    """Those of the first two frames."""
    rows = (f"{r['field']},{r['frame']},{r['x']},{r['y']}\n" for r in rows_of(cells) if int(r["frame"]) < 2)
    dots.write_text("field,frame,x,y\n" + "".join(rows))
    return dots


def evaluate(size: Size, home: Path) -> Rows:
    command("export", run := finished_run(size, home))
    yield "evaluate", command("evaluate", run, write_dots(run / "cells.csv", home / "dots.csv"))


def train(size: Size, home: Path) -> Rows:
    if size.name == "small":
        command("preview", images := acquisition(size, home), "--out", emptied(home / "out"))
        dots = write_dots(home / "out/cells.csv", home / "dots.csv")
        yield "train --cells", command("train", images, "--cells", dots, "--out", emptied(home / "model"))


PARTS = {
    part.__name__: part
    for part in (demo, analyze, preview, watch, serve, acquire, daemon, export, report, view, evaluate, train)
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("parts", nargs="*", metavar="PART", help=f"of {', '.join(PARTS)} (default: all)")
    parser.add_argument("--sizes", default=",".join(size.name for size in SIZES))
    parser.add_argument("--keep", type=Path, help="make the inputs here, or use those that are there")
    given = parser.parse_args()
    if unknown := {*given.parts} - PARTS.keys() or {*given.sizes.split(",")} - {size.name for size in SIZES}:
        parser.error(f"there is no {min(unknown)}")
    sizes, table = [size for size in SIZES if size.name in given.sizes.split(",")], defaultdict(dict)
    with TemporaryDirectory() as scratch:
        for name, size in product(given.parts or PARTS, sizes):
            (home := (given.keep or Path(scratch)) / size.name).mkdir(parents=True, exist_ok=True)
            print(name, size.name, file=sys.stderr)
            for row, seconds in PARTS[name](size, home):
                table[row][size] = f"{seconds:.{1 if seconds > 1 else 3}f}"
    inputs = {
        "Fields x frames of images": {size: f"{size.fields} x {size.images}" for size in sizes},
        "Their pixels": {size: f"{size.shape[1]} x {size.shape[0]}" for size in sizes},
        "Fields x frames x cells, made up": {size: f"{size.fields} x {size.frames} x {size.cells}" for size in sizes},
    }
    titles = ["Small" if size.name == "small" else f"10 x {size.name}" for size in sizes]
    print(f"| Seconds | {' | '.join(titles)} |\n{'|---' * (1 + len(sizes))}|")
    for row, cells in (inputs | table).items():
        print(f"| {row} | {' | '.join(cells.get(size, '') for size in sizes)} |")


if __name__ == "__main__":
    main()
