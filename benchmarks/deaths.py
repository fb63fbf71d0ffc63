"""The accuracy of deaths and of their alerts, through pixels.

    python benchmarks/deaths.py DATA [--model DIR] [PART ...]

The parts are movies, cells, stain, mishaps (on real images), and events, delay (simulated). All run by default.
"""

import argparse
import csv
from collections.abc import Iterable
from pathlib import Path

import cv2
import numpy as np
from scipy.optimize import linear_sum_assignment
from scipy.spatial.distance import cdist

from cellvigil import Alert, Death, FrameReport, Message, Tracks
from cellvigil.alerts.tally import Tally
from cellvigil.alerts.watch import SURGE, Policy, Watch
from cellvigil.analysis.profiles import prepare
from cellvigil.frames import Exposure, Stamp
from cellvigil.runtime.daemon import method_of
from cellvigil.settings import Settings
from cellvigil.simulation.culture import HOUR, Phase
from cellvigil.simulation.scenes import plain_scene, random_scene, with_every_fate
from cellvigil.sources.recording import read_frames

MOVIES = {  # µm per pixel, minutes between frames
    "hela-die-off/frames": (0.68, 120),
    "hela-stressed/frames": (0.68, 120),
    "hela-confluent/frames": (0.68, 120),
    "psc/frames": (1.6, 10),
    "u373/frames": (0.65, 15),
    "t98g/frames": (0.87, 10),
    "wound-phase/AA": (1.3, 20),
    "wound-phase/CA": (1.3, 20),
}
LABELS, HELD_OUT_FROM_X = Path(__file__).parents[1] / "models/adherent/labels.csv", 768


class Bench:
    def __init__(self, data: Path, model: Path | None) -> None:
        self.data, self.analysis = data, prepare(method_of(Settings(model=model)))

    def read(self, movie: str) -> list[np.ndarray]:
        return [frame.channels["0"] for frame in read_frames(self.data / movie)]

    def run(
        self, images: Iterable[np.ndarray], pixel_um: float, minutes: float, is_stain: bool = False
    ) -> list[Message]:
        interval_s, watch = 60.0 * minutes, Watch(Policy())
        state, steps = self.analysis.start(interval_s), []
        for frame, image in enumerate(images):
            stamp, (cells, stain) = (
                Stamp("p0", "p0", frame, frame * interval_s),
                (None, image) if is_stain else (image, None),
            )
            steps.append(self.analysis.step(state, Exposure(stamp, cells, pixel_um, interval_s, stain)))
        steps.append(self.analysis.flush(state))
        tallies = filter(None, (Tally.of("p0", messages, interval_s) for messages in steps))
        return [message for messages in steps for message in messages] + [a for t in tallies for a in watch.add(t)]

    def movies(self) -> None:
        for movie, calibration in MOVIES.items():
            messages = self.run(self.read(movie), *calibration)
            live = [m.live for m in of(FrameReport, messages) if m.live is not None]
            print(f"{movie}: {live[0]} to {live[-1]} live cells, {describe(messages)}")

    def cells(self) -> None:
        """The final state of the nearest cell to each label. A cell that was not found counts as not dead."""
        with LABELS.open(newline="") as file:
            labels = [
                row for row in csv.DictReader(file) if int(row["x"]) >= HELD_OUT_FROM_X and "hela" in row["movie"]
            ]
        pairs = []
        for movie in sorted({row["movie"] for row in labels}):
            frames = final_tracks(self.run(self.read(f"{movie}/frames"), *MOVIES[f"{movie}/frames"]))
            for row in (row for row in labels if row["movie"] == movie and row["state"] != "unsure"):
                cells = frames[int(row["frame"])]
                distance = np.hypot(np.array(cells.x) - int(row["x"]), np.array(cells.y) - int(row["y"]))
                pairs.append((row["state"] == "dead", distance.min() < 10 and cells.state[distance.argmin()] == "dead"))
        true, found = np.array(pairs).T
        unsure = len(labels) - len(pairs)
        score = f1((true & found).sum(), found.sum(), true.sum())
        print(f"dead or not, {len(pairs)} labels ({unsure} unsure left out): {score}")

    def stain(self) -> None:
        messages = self.run(self.read("death-stain/frames"), 1.3, 5, is_stain=True)
        true = np.loadtxt(self.data / "death-stain/deaths.csv", delimiter=",", skiprows=1)
        hits, early = match(of(Death, messages), true, 5, 12), sum(d.frame <= 32 for d in of(Death, messages))
        print(f"death-stain: {hits} of {len(true)} listed deaths matched, {early} events up to frame 32")
        print(f"death-stain: {describe(messages)}")

    def mishaps(self) -> None:
        for movie, part in (("psc/frames", slice(200, 240)), ("t98g/frames", slice(None))):
            whole = self.read(movie)[part]
            clean = [image[:, :-60] for image in whole]
            variants = {
                "none": clean,
                "dark frame": [*clean[:18], clean[18] // 20, *clean[19:]],
                "blurred frame": [*clean[:18], cv2.GaussianBlur(clean[18], (0, 0), 6 / MOVIES[movie][0]), *clean[19:]],
                "30% brighter": clean[:18] + [cv2.convertScaleAbs(image, alpha=1.3) for image in clean[18:]],
                "60 px jump": clean[:18] + [image[:, 60:] for image in whole[18:]],
            }
            for name, images in variants.items():
                messages = self.run(images, *MOVIES[movie])
                before, after = (final_tracks(messages)[frame] for frame in (17, 20))
                staying = {track for track, x in zip(before.track, before.x, strict=True) if x > 75}
                kept = len(staying & set(after.track))
                print(f"{movie}, {name}: {kept} of {len(staying)} tracks go on; {describe(messages)}")

    def events(self) -> None:
        """Optics and cell lines from seeds that training never drew."""
        for minutes in (2, 10, 30, 120):
            counts = np.zeros(3, int)
            for seed in range(50_000, 50_016):
                scene = with_every_fate(random_scene(400, 20 * HOUR, seed), seed)
                culture, images, onsets = scene.culture, [], {}
                culture.death_rate, pixel_um = 0.03 / HOUR, scene.optics.pixel_size_um
                for frame in range(max(10, min(90, 600 // minutes))):
                    culture.advance(60.0 * minutes)
                    images.append(scene.snap()[0])
                    for cell in (cell for cell in culture.cells if cell.phase is Phase.DEAD):
                        onsets.setdefault(cell.track, (frame, *cell.position / pixel_um))
                true = np.array([onset for onset in onsets.values() if onset[0] > 0]).reshape(-1, 3)
                found = of(Death, self.run(images, pixel_um, minutes))
                counts += match(found, true, 3, 16 / pixel_um), len(found), len(true)
            print(f"simulated deaths within 3 frames, {minutes} min apart: {f1(*counts)}")

    def delay(self) -> None:
        """300 cells, whose deaths go from 0.5% to 5% an hour at frame 48."""
        delays = []
        for seed in range(50_000, 50_009):
            scene, images = plain_scene((700, 700), 240, seed), []
            for frame in range(80):
                scene.culture.death_rate = (0.005 if frame <= 48 else 0.05) / HOUR
                scene.culture.advance(600)
                images.append(scene.snap()[0])
            surges = [alert.frame for alert in of(Alert, self.run(images, 1.3, 10)) if alert.rule == SURGE]
            delays.append(10 * (surges[0] - 48) if surges else np.inf)
        print(f"simulated surge, minutes to the alert: median {np.median(delays):.0f} of {sorted(delays)}")


def of(kind: type, messages: list[Message]) -> list:
    return [message for message in messages if isinstance(message, kind)]


def final_tracks(messages: list[Message]) -> dict[int, Tracks]:
    return {cells.frame: cells for cells in of(Tracks, messages) if cells.final}


def describe(messages: list[Message]) -> str:
    alerts = [f"{alert.rule} {alert.state} at {alert.frame}" for alert in of(Alert, messages)]
    rejected = sum(report.status == "rejected" for report in of(FrameReport, messages))
    return f"{len(of(Death, messages))} deaths, {rejected} frames rejected, alerts: {', '.join(alerts) or 'none'}"


def match(deaths: list[Death], true: np.ndarray, frames: int, pixels: float) -> int:
    found = np.array([(death.frame, death.x, death.y) for death in deaths]).reshape(-1, 3)
    near = (cdist(found[:, :1], true[:, :1]) <= frames) & (cdist(found[:, 1:], true[:, 1:]) <= pixels)
    return int(near[linear_sum_assignment(near, maximize=True)].sum())


def f1(hits: int, found: int, true: int) -> str:
    return (
        f"F1 {2 * hits / (found + true):.3f} (precision {hits / max(found, 1):.3f}, recall {hits / true:.3f} of {true})"
    )


def main(kind: type[Bench], parts: list[str], description: str) -> None:
    parser = argparse.ArgumentParser(description=description, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("parts", nargs="*", default=parts)
    parser.add_argument("--model", type=Path)
    options = parser.parse_intermixed_args()
    bench = kind(options.data, options.model)
    for part in options.parts:
        getattr(bench, part)()


if __name__ == "__main__":
    main(Bench, ["movies", "cells", "stain", "mishaps", "events", "delay"], __doc__)
