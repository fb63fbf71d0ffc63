"""The accuracy of the profiles other than `adherent`. Simulations use seeds that no recipe has drawn.

    python benchmarks/profiles.py DATA [PART ...]

The parts are suspension, wound, myotube, nuclei, tracking, motion and filters. All run by default.
"""

import argparse
import time
from collections import Counter
from pathlib import Path

import cv2
import numpy as np

from cellvigil import Death, Mitosis, Tracks
from cellvigil.analysis.imaging.flatfield import flatten, resample
from cellvigil.analysis.imaging.motion import Tissue, warp
from cellvigil.analysis.imaging.phase import diffraction_filtered, restore
from cellvigil.analysis.profiles import prepare
from cellvigil.frames import Exposure, Stamp
from cellvigil.learning.areas import AreaLearner
from cellvigil.learning.examples import views
from cellvigil.learning.scoring import Score, match, points, score
from cellvigil.learning.simulated import shoot, shoot_area
from cellvigil.messages import Area
from cellvigil.runtime.daemon import method_of
from cellvigil.settings import Settings
from cellvigil.simulation.culture import HOUR
from cellvigil.simulation.fluorescence import FluorescentScene, breathing
from cellvigil.simulation.monolayers import MyotubeScene, WoundScene
from cellvigil.simulation.scenes import plain_scene
from cellvigil.simulation.suspension import suspension_scene
from cellvigil.sources.labelfiles import read_labels
from cellvigil.sources.recording import read_frames

SEED = 70_000
DOTS = Path(__file__).parents[1] / "models/suspension/labels.csv"


def read(path: Path) -> list[np.ndarray]:
    return [frame.channels["0"] for frame in read_frames(path)]


def run(profile: str, images: list[np.ndarray], pixel_um: float, interval_s: float) -> list:
    analysis = prepare(method_of(Settings(profile=profile)))
    state, stamps = analysis.start(interval_s), (Stamp("p0", "", n, n * interval_s) for n in range(len(images)))
    exposures = (Exposure(stamp, image, pixel_um, interval_s) for stamp, image in zip(stamps, images, strict=True))
    return [message for exposure in exposures for message in analysis.step(state, exposure)] + analysis.flush(state)


def said(total: Score) -> str:
    return f"F1 {total.figures()['f1']:.3f} ({total.hits} found, {total.false} false, {total.missed} missed)"


def follow(profile: str, scenes: list, frames: int, interval_s: float) -> str:
    """Events count within 3 frames or 10 minutes; deaths of suspended cells within 30."""
    analysis, totals, shared = prepare(method_of(Settings(profile=profile))), Counter(), Counter()
    scores = dict.fromkeys(("cells", "mitosis", "death", "lineage"), Score())
    for scene in scenes:
        movie, state = shoot(profile, scene, frames, interval_s), analysis.start(interval_s)
        messages = [m for seen in views(movie.clips[0].footage) for m in analysis.advance(state, *seen)]
        messages += analysis.flush(state)
        final = [m for m in messages if isinstance(m, Tracks) and m.final]
        found = [(m.frame, x, y, track) for m in final for x, y, track in zip(m.x, m.y, m.track, strict=True)]
        true = [(s.place[1], *at, int(t)) for s in movie.stills for at, t in zip(s.dots, s.tracks, strict=True)]
        found, true = np.array(found), np.array(true)
        ours, theirs = nearest_pairs(found[:, :3], true[:, :3])
        scores["cells"] += Score(len(ours), len(found) - len(ours), len(true) - len(ours))
        overlaps = Counter(zip(found[ours, 3], true[theirs, 3], strict=True))
        for side, (name, rows) in enumerate((("purity", found), ("effectiveness", true))):
            shared[name] += sum({pair[side]: n for pair, n in sorted(overlaps.items(), key=lambda p: p[1])}.values())
            totals[name] += len(rows)
        for clip, span_s in zip(movie.clips, (600, 1800), strict=True):
            events = points(
                [(m.frame, m.x, m.y) for m in messages if isinstance(m, Mitosis | Death) and m.kind == clip.kind]
            )
            scores[clip.kind] += score(events, clip.events, clip.answers, 12, max(3, span_s / interval_s), True)
        identity, parents, right = (
            dict(zip(map(tuple, found[ours][:, [0, 3]]), true[theirs, 3], strict=True)),
            scene.culture.parents,
            0,
        )
        births = [m for m in messages if isinstance(m, Mitosis)]
        for birth in births:
            near = [identity.get((birth.frame + n, d)) for n in (0, 1) for d in birth.daughters]
            mothers = {identity.get((birth.frame - n, birth.track)) for n in (1, 2, 3)} - {None}
            right += len({track for track in near if parents.get(track) in mothers}) >= 2
        scores["lineage"] += Score(right, len(births) - right, len(movie.clips[0].events) - right)
    figures = [f"{name} {said(total)}" for name, total in scores.items() if total != Score()]
    return "\n    ".join([*figures, ", ".join(f"{name} {shared[name] / totals[name]:.3f}" for name in totals)])


def nearest_pairs(found: np.ndarray, true: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The close ones first, so that neighbours are not paired crosswise."""
    ours, theirs = match(found, true, 3)
    left, over = np.setdiff1d(np.arange(len(found)), ours), np.setdiff1d(np.arange(len(true)), theirs)
    more = match(found[left], true[over], 8)
    return np.r_[ours, left[more[0]]], np.r_[theirs, over[more[1]]]


def suspension(data: Path) -> None:
    images, dots, total = read(data / "suspension/frames"), list(read_labels(DOTS, "cell")), Score()
    for frame in sorted({dot.frame for dot in dots}):
        cells = next(m for m in run("suspension", images[frame : frame + 1], 0.8, 120) if isinstance(m, Tracks))
        found = points([(0, *at) for at in zip(cells.x, cells.y, strict=True)])
        true = points([(0, dot.x, dot.y) for dot in dots if dot.frame == frame])
        inside = (
            ((p[:, 1:] > 4) & (p[:, 1:] < np.array(images[0].shape[::-1]) - 5)).all(axis=1) for p in (found, true)
        )
        total += score(found, true, np.ones(len(true), bool), 8, 0, *inside)
    print("Real suspension cells, model-labelled, without the outer 4 px:", said(total))
    for interval_s, frames, count in ((30, 400, 3), (120, 150, 8), (300, 72, 8)):
        scenes = [suspension_scene((200, 200), SEED + seed) for seed in range(count)]
        for scene in scenes:
            scene.culture.death_rate = 0.03 / HOUR
        print(f"Simulated suspension, {interval_s} s apart:\n   ", follow("suspension", scenes, frames, interval_s))


def area_score(profile: str, scenes: list) -> Score:
    model = method_of(Settings(profile=profile)).model
    return AreaLearner(model, [shoot_area(profile, scene) for scene in scenes]).score(model, None)


def wound(data: Path) -> None:
    for name in ("AA", "CA"):
        areas = [m for m in run("wound", read(data / "wound-phase" / name), 1.3, 1200) if isinstance(m, Area)]
        shares = [area.fraction for area in areas]
        print(f"Real wound {name}: open from {shares[0]} to {shares[-1]}, largest rise {np.diff(shares).max():.3f}")
    total = area_score("wound", [WoundScene((900, 680), SEED + seed) for seed in range(12)])
    print(f"Simulated wounds: IoU {total.hits / (total.hits + total.errors):.3f}")


def myotube(_: Path) -> None:
    print(
        "Simulated myotubes: pixel",
        said(area_score("myotube", [MyotubeScene((832, 832), SEED + n) for n in range(12)])),
    )


def nuclei(_: Path) -> None:
    for minutes in (10, 30):
        scenes = [FluorescentScene((400, 400), SEED + seed) for seed in range(10)]
        print(f"Simulated nuclei, {minutes} min apart:\n   ", follow("fluorescence", scenes, 30, 60 * minutes))


def tracking(_: Path) -> None:
    for name, is_intravital, interval_s in (("nuclei", False, 600), ("leukocytes", True, 30)):
        scenes = [FluorescentScene((400, 400), SEED + 100 + seed, is_intravital) for seed in range(10)]
        for scene in scenes:
            scene.missing = 0.1
        print(f"Simulated {name}, 10% of them invisible:\n   ", follow("fluorescence", scenes, 40, interval_s))


def motion(data: Path) -> None:
    """Each frame is deformed and given more noise, and then registered to itself as it was."""
    for name in ("liver-red", "liver-green"):
        rng, residuals, times_s = np.random.default_rng(0), [], []
        for image in read(data / name / "frames")[:10]:
            image, tissue, true = image.astype(np.float32), Tissue(), breathing(image.shape, 10, rng)
            noise = float((image - cv2.medianBlur(image, 3)).std()) * rng.standard_normal((2, *image.shape), np.float32)
            tissue.register(image + noise[0])
            moved, began = warp(image, true) + noise[1], time.perf_counter()
            shift, flow = tissue.register(moved)
            times_s.append(time.perf_counter() - began)
            residuals.append(np.linalg.norm(flow + warp(true, flow) + shift, axis=2)[12:-12, 12:-12].mean())
        print(
            f"Motion of up to 10 px in {name}: residual {np.mean(residuals):.2f} px, {1000 * np.median(times_s):.0f} ms"
        )


def filters(_: Path) -> None:
    for work, shape in ((restore, (1040, 1392)), (diffraction_filtered, (640, 640))):
        image, began = flatten(resample(plain_scene(shape, 300, 0).snap()[0], 1.6)), time.perf_counter()
        work(image)
        print(f"{work.__name__} of {shape[1]} x {shape[0]} px: {1000 * (time.perf_counter() - began):.0f} ms")


if __name__ == "__main__":
    parts = {part.__name__: part for part in (suspension, wound, myotube, nuclei, tracking, motion, filters)}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("parts", nargs="*", metavar="PART", default=parts)
    parser.add_argument("--seed", type=int, default=SEED, help="the first")
    options = parser.parse_args()
    SEED = options.seed
    cv2.setNumThreads(1)
    for part in options.parts:
        parts[part](options.data)
