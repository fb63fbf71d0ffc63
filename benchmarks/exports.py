"""The time and the peak memory of `export` and `report` for a very large run.

    python benchmarks/exports.py [FIELDS FRAMES CELLS] [--only csv,report] [--keep DIR]

The journal is made up: in one field cells wander, divide, die and are lost, and each is reported twice, as a daemon
does. All fields get that field's messages, and the plate map puts them in triplicates. The formats that go field by
field are given one. For 96 x 800 x 500 this takes about five minutes and 4 GB of temporary files.
"""

import argparse
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import closing, suppress
from pathlib import Path
from tempfile import TemporaryDirectory

import cv2
import msgspec
import numpy as np
import psutil

from cellvigil.codec import pack
from cellvigil.frames import Picture, Stamp
from cellvigil.messages import STATES, Death, FrameReport, Message, Mitosis, Tracks
from cellvigil.protocol import RunSummary
from cellvigil.runtime.daemon import method_of
from cellvigil.runtime.journal import Journal
from cellvigil.runtime.pictures import Pictures
from cellvigil.settings import Settings

SIZE, ZOOM, INTERVAL_S = np.array([1392, 1040]), 1.25, 600.0
COMMANDS = {kind: ["export", "--format", kind] for kind in ("csv", "parquet")} | {"report": ["report"]}
COMMANDS |= {kind: ["export", "--format", kind, "--field", "p0"] for kind in ("ctc", "geff", "trackmate", "mp4", "gif")}


def one_field(frames: int, cells: int) -> Iterator[list[Message]]:
    """The messages of each frame. A daughter takes a corpse's place, or a lost cell's, so that the number stays."""
    random, issued = np.random.default_rng(0), cells
    tracks, places, states = np.arange(cells) + 1, random.random((cells, 2)) * SIZE, np.zeros(cells, int)
    for frame in range(frames):
        about = Stamp("FIELD", "LABEL", frame, frame * INTERVAL_S).header()
        places, events, lost = (places + random.normal(0, 2, places.shape)).clip(0, SIZE - 1), [], []
        spare = [*random.permutation(np.flatnonzero(states == 0)), *np.flatnonzero(states == 2)]
        for row in np.flatnonzero((states == 1) & (random.random(cells) < 0.3)):
            x, y = places[row].round(2).tolist()
            where = dict(about, x=x, y=y, stage_um=None, probability=0.9, decided_frame=frame, track=int(tracks[row]))
            if random.random() < 0.2:
                states[row] = 2
                events.append(Death(**where))
                continue
            lost.append(int(tracks[other := spare.pop()]))
            tracks[[row, other]], states[[row, other]], places[other] = (issued + 1, issued + 2), 0, places[row]
            events.append(Mitosis(**where, daughters=(issued + 1, issued := issued + 2), candidate=""))
        states[(states == 0) & (tracks <= issued - 2 * len(lost)) & (random.random(cells) < 0.01)] = 1
        (x, y), area = places.round(2).T.tolist(), random.uniform(200, 600, cells).round(1).tolist()
        seen = dict(about, track=tracks.tolist(), x=x, y=y, area=area, state=[STATES[state] for state in states])
        report = FrameReport(**about, status="analysed", live=cells, dead=0, rounded=0, confluence=0.3)
        yield [report, Tracks(**seen, final=False), *events, Tracks(**seen, final=True, lost=lost)]


def make_run(folder: Path, fields: int, frames: int, cells: int) -> None:
    wells, seq = [f"{chr(65 + number // 12 % 16)}{number % 12 + 1}" for number in range(fields)], 0
    noise = np.random.default_rng(0).normal(128, 4, (SIZE[::-1] / ZOOM).astype(int)).astype(np.uint8)
    jpeg, rays = cv2.imencode(".jpg", noise)[1].tobytes(), np.full((cells, 32), 18, np.uint8)
    folder.mkdir(exist_ok=True)
    with closing(Journal(folder, create=True)) as journal, closing(Pictures(folder)) as pictures:
        journal.put_record("method", pack(method_of(Settings())))
        journal.put_record("settings", pack({"pixel_size": 1.3}))
        journal.put_record("summary", pack(RunSummary("run", "finished", frames - 1, (frames - 1) * INTERVAL_S)))
        for frame, messages in enumerate(one_field(frames, cells)):
            centres = (np.column_stack([messages[-1].x, messages[-1].y]) + 0.5) / ZOOM - 0.5
            pictures.put("p0", frame, Picture(jpeg, (ZOOM, ZOOM), centres, rays), 4e9)
            bodies = [(message.topic, msgspec.json.encode(message)) for message in messages]
            with journal.transaction(writes=True):
                for number, well in enumerate(wells):
                    journal.put_frame(field := f"p{number}", frame, None)
                    for topic, body in bodies:
                        own = body.replace(b"FIELD", field.encode(), 1).replace(b"LABEL", well.encode(), 1)
                        journal.append(seq := seq + 1, topic.replace("FIELD", field), own)
    lines = [f"{well},compound {n // 3},{'no' if n > 2 else 'yes'}" for n, well in enumerate(dict.fromkeys(wells))]
    (folder / "plate-map.csv").write_text("\n".join(["well,condition,control", *lines]))


def measure(arguments: list[str]) -> tuple[float, float, float]:
    """Seconds, CPU seconds and the most resident MB, which is sampled every 10 ms."""
    began, most_bytes, cpu_s = time.perf_counter(), 0, 0.0
    process = psutil.Popen([sys.executable, "-m", "cellvigil", *arguments], stderr=subprocess.PIPE, text=True)
    while process.poll() is None:
        with suppress(psutil.Error):
            most_bytes, cpu_s = max(most_bytes, process.memory_info().rss), sum(process.cpu_times()[:2])
        time.sleep(0.01)
    if process.returncode:
        sys.exit(process.stderr.read())
    return time.perf_counter() - began, cpu_s, most_bytes / 1e6


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("size", type=int, nargs="*", default=[96, 800, 500])
    parser.add_argument("--only", default=",".join(COMMANDS))
    parser.add_argument("--keep", type=Path, help="make the run here, or use the one that is there")
    options = parser.parse_args()
    with TemporaryDirectory() as scratch:
        run = options.keep or Path(scratch)
        if not (run / "plate-map.csv").exists():
            make_run(run, *options.size)
        print(f"{'':10}{'seconds':>8}{'CPU s':>8}{'peak MB':>8}")
        for name in options.only.split(","):
            print(f"{name:10}" + "".join(f"{value:8.0f}" for value in measure([*COMMANDS[name], str(run)])), flush=True)
