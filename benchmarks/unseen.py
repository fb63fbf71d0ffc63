"""How well cells are found on a real microscope that training never saw.

    python benchmarks/unseen.py DATA WORK [SET ...]

For each set, a network is trained as the recipe does it, without that set and for a tenth of the steps. It is kept in
WORK, and scored on the set's frames, each on its own, with the set's own radius and border.
"""

import argparse
import json
import sys
from functools import cache
from pathlib import Path

import cv2
import numpy as np
import torch

from cellvigil.analysis.detection.heads import CLEAR, FRAMES_IN
from cellvigil.analysis.detection.network import Detector
from cellvigil.analysis.imaging.flatfield import MODEL_PIXEL_UM, quantise
from cellvigil.learning.network import UNet, export, train
from cellvigil.learning.scoring import Score, score

sys.path.insert(0, str(Path(__file__).parents[1] / "models/adherent"))
import recipe

STEPS = recipe.STAGES * recipe.STEPS // 10
MOVIES = {"usiigaci": 45, "u373": 1, "incucyte": 2, "psc": 1}  # those of the set that are at its own scale
INCUCYTE = {"pixel_size_um": MODEL_PIXEL_UM, "match_radius_px": 10, "border_px": 5}


@cache
def simulated() -> list:
    return recipe.simulated_movies(range(600))


def trained_without(name: str, real: dict, path: Path) -> Detector:
    if not path.exists():
        torch.manual_seed(0)
        network, rates = UNet(), np.interp(range(STEPS), [0, 200, STEPS], [0, recipe.RATE, 0])
        others = [part for other, part in real.items() if other != name]
        train(network, [*others, (recipe.SIMULATED_SHARE, simulated())], rates, seed=0, in_bfloat16=True)
        export(network, path)
    return Detector(path.read_bytes())


def score_set(detector: Detector, movies: list, about: dict) -> Score:
    total, scale = Score(), about["pixel_size_um"] / MODEL_PIXEL_UM
    radius, border = scale * about["match_radius_px"], scale * about["border_px"]
    for frame in (frame for movie in movies for frame in movie.frames):
        cells = detector.find([quantise(frame.contrast.astype(np.float32))] * FRAMES_IN)[0]
        found = cells.centres[cells.scores >= CLEAR]
        inside = ((found >= border) & (found < np.array(frame.contrast.shape[::-1]) - border)).all(axis=1)
        found, true = (np.pad(points, ((0, 0), (1, 0))) for points in (found, frame.centres))
        total += score(found, true, np.ones(len(true), bool), radius, 0, inside)
    return total


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("work", type=Path)
    parser.add_argument("sets", nargs="*", default=list(MOVIES))
    options = parser.parse_args()
    torch.set_num_threads(1)
    cv2.setNumThreads(1)
    options.work.mkdir(parents=True, exist_ok=True)
    real = recipe.real_movies(options.data, recipe.PSC_ALL)
    for name in options.sets:
        about = INCUCYTE if name == "incucyte" else json.loads((options.data / name / "dataset.json").read_text())
        detector = trained_without(name, real, options.work / f"without-{name}.onnx")
        print(name, score_set(detector, real[name][1][: MOVIES[name]], about).figures(), flush=True)
