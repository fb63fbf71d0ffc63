"""How much 40 answers in the dashboard help: the suggested ones against random ones. All simulated.

    python benchmarks/teaching.py [CULTURE ...]

Each culture has a look that the shipped model's training never had. Three of its fields are
analysed and answered about, with the truth standing in for the user. Errors are counted on three other fields.
"""

import argparse
import shutil
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import tifffile

import cellvigil
from cellvigil.labels import Label
from cellvigil.learning.scoring import EVENT_FRAMES, Score, points, score
from cellvigil.learning.training import retrain_run
from cellvigil.runtime.models import folder_in_use
from cellvigil.simulation.culture import HOUR, CellLine, Culture
from cellvigil.simulation.optics import Optics
from cellvigil.simulation.scenes import Scene
from cellvigil.simulation.specimen import Material
from cellvigil.web import events, teaching
from cellvigil.web.opened import open_run

FRAMES, FIELDS, SIDE_UM, RADIUS_UM, ANSWERS = 60, 3, 440, 19, 40
KINDS = ["mitosis", "death"]
CULTURES = {
    "smooth-corpses": (CellLine(shrinkage=0.3), Material(blebs=0, corpse_opacity=-0.3)),
    "grainy-mitoses": (CellLine(arrest=0.6), Material(granules=0.3, round_opacity=0.3, corpse_opacity=-0.6)),
    "faint-ghosts": (CellLine(swelling=1), Material(blebs=0.15, round_phase=2.2, corpse_opacity=0)),
    "large-cells": (CellLine(round_radius=16, spread_radius=22), Material(granules=0.12, round_phase=7)),
    "small-corpses": (CellLine(shrinkage=0.45), Material(blebs=0.1, corpse_opacity=-0.5, round_phase=2.8)),
}


def record(name: str, seeds: range, folder: Path) -> tuple[dict, float]:
    """The true events (frame, x, y) by field and kind, and the pixel size."""
    (line, material), truth, pixel_um = CULTURES[name], {}, Optics().pixel_size_um
    for number, seed in enumerate(seeds):
        culture = Culture(line, (SIDE_UM, SIDE_UM), 70, seed)
        culture.death_rate = 0.04 / HOUR
        field, known, dead = Scene(culture, material, Optics(), seed), set(culture.parents), set()
        own = {kind: truth.setdefault((f"p{number}", kind), []) for kind in KINDS}
        (folder / str(number)).mkdir(parents=True)
        for frame in range(FRAMES):
            culture.advance(600)
            tifffile.imwrite(folder / str(number) / f"{frame}.tif", field.snap()[0])
            places = {cell.track: cell.position / pixel_um - 0.5 for cell in culture.cells}
            for mother in {culture.parents[track] for track in places.keys() - known} if frame else ():
                own["mitosis"].append((frame, *np.mean([places[t] for t in places if culture.parents[t] == mother], 0)))
            own["death"] += [(frame, *places[t]) for _, t in culture.deaths if t not in dead and t in places and frame]
            known, dead = set(culture.parents), {track for _, track in culture.deaths}
    return {key: points(rows) for key, rows in truth.items()}, pixel_um


def errors(movie: Path, truth: dict, pixel_um: float, model: Path | None) -> dict[str, Score]:
    messages, scores = [], dict.fromkeys(KINDS, Score())
    with TemporaryDirectory() as out:
        cellvigil.analyze(movie, out, pixel_size=pixel_um, interval="10min", model=model, on_message=messages.append)
    found = [m for m in messages if isinstance(m, cellvigil.Mitosis | cellvigil.Death)]
    for (field, kind), true in truth.items():
        own = points([(m.frame, m.x, m.y) for m in found if (m.field, m.kind) == (field, kind)])
        scores[kind] += score(own, true, np.ones(len(true), bool), RADIUS_UM / pixel_um, EVENT_FRAMES, True)
    return scores


def answer(folder: Path, truth: dict, pixel_um: float, seed: int | None) -> Path | None:
    """Two pages of answers, then retraining. With a seed, the cases are drawn at random."""
    for _ in range(2):
        with open_run(folder) as run:
            cases = events.least_certain(run, KINDS)["events"]
            if seed is not None:
                cases = np.random.default_rng(seed := seed + 100).permutation(run.rows("SELECT * FROM cases")).tolist()
            for case in cases[: ANSWERS // 2]:
                true = truth[case["field"], case["kind"]] - [case["frame"], case["x"], case["y"]]
                earliest, latest = (-3, 3) if case["kind"] == "mitosis" else (-6, 18)  # what the film strip shows
                near = (
                    (np.hypot(true[:, 1], true[:, 2]) < 10 / pixel_um)
                    & (true[:, 0] >= earliest)
                    & (true[:, 0] <= latest)
                )
                teaching.take_answer(
                    run, Label(*(case[k] for k in ("field", "frame", "x", "y", "kind")), bool(near.any()))
                )
    retrain_run(folder, None, False, lambda _: None)
    with open_run(folder) as run:
        return folder_in_use(folder, run.journal)


def show(title: str, scores: dict[str, Score]) -> None:
    parts = "; ".join(f"{kind} {s.hits} found, {s.false} false, {s.missed} missed" for kind, s in scores.items())
    print(f"  {title}: {sum(s.errors for s in scores.values())} errors ({parts})", flush=True)


def trial(scene: str, scratch: Path) -> None:
    print(scene)
    test = scratch / "test", *record(scene, range(500, 500 + FIELDS), scratch / "test")
    show("shipped", errors(*test, None))
    truth, pixel_um = record(scene, range(400, 400 + FIELDS), scratch / "movie")
    cellvigil.analyze(scratch / "movie", scratch / "run", pixel_size=pixel_um, interval="10min")
    for title, seed in (("suggested", None), ("random", 1)):
        folder = shutil.copytree(scratch / "run", scratch / f"run-{seed}")
        show(title, errors(*test, answer(folder, truth, pixel_um, seed)))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("cultures", nargs="*", metavar="CULTURE", default=CULTURES)
    options = parser.parse_args()
    for scene in options.cultures:
        with TemporaryDirectory() as name:
            trial(scene, Path(name))
