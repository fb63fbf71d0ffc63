"""Rebuilds this model from the data that README.md lists.

    python models/adherent/recipe.py DATA WORK

Needs the `train` extra. It runs on one core. Each stage of the network is kept in WORK and not trained again;
the finished model is written to WORK/model.
"""

import argparse
import logging
from pathlib import Path

import cv2
import numpy as np
import torch

from cellvigil.analysis.detection.network import Detector
from cellvigil.learning.examples import disguise, view_movie
from cellvigil.learning.fitting import fit_model
from cellvigil.learning.movies import LabelledMovie, film, read_labelled_set, read_marked_cells, with_balls_as_debris
from cellvigil.learning.network import UNet, export, train
from cellvigil.simulation.culture import HOUR
from cellvigil.simulation.scenes import random_scene

# Frames 195-255 of psc are for the test and 256-270 for choosing thresholds. So is each HeLa image's right quarter.
PSC_FRAMES = (range(195), range(271, 300))
HELA_COLUMNS, HELA_PIXEL_UM = 768, 0.68


def short_simulations(seeds: range) -> list[LabelledMovie]:
    intervals = (180, 300, 600, 600, 600, 900)
    return [film(random_scene(256, 8 * HOUR, seed), 12, intervals[seed % 6]) for seed in seeds]


def long_simulation(seed: int) -> LabelledMovie:
    interval = (180, 300, 600, 600, 900, 1800, 3600, 7200)[seed % 8]
    scene = random_scene(256, (12 if interval < 2000 else 24) * HOUR, seed)
    return film(scene, 36 if interval < 1000 else 12, interval)


def main(data: Path, work: Path) -> None:
    psc = read_labelled_set(data / "psc", "silver", PSC_FRAMES)
    u373 = read_labelled_set(data / "u373", "silver", [range(115)])
    usiigaci = read_labelled_set(data / "usiigaci", "masks", [range(i, i + 1) for i in range(45)])
    hela = read_marked_cells(Path(__file__).with_name("labels.csv"), data, HELA_PIXEL_UM, HELA_COLUMNS)

    # The first stage's network found the HeLa cells whose states are in labels.csv; the second learns those states,
    # and to pass over the debris that floats through psc.
    psc_with_debris = [with_balls_as_debris(movie, border_px=25) for movie in psc]
    stages = (
        ([(0.46, psc), (0.03, u373), (0.1, usiigaci)], 0.41, range(900), 24000, 4e-3),
        ([(0.42, psc_with_debris), (0.02, u373), (0.08, usiigaci), (0.16, hela)], 0.32, range(1000, 1900), 20000, 2e-3),
    )
    torch.manual_seed(0)
    network = UNet()
    for number, (real, simulated_share, seeds, steps, rate) in enumerate(stages):
        kept = work / f"stage{number + 1}.pt"
        if not kept.exists():
            train(network, [*real, (simulated_share, short_simulations(seeds))], steps, rate, seed=number)
            torch.save(network.state_dict(), kept)
        network.load_state_dict(torch.load(kept))
    export(network, work / "network.onnx")

    onnx, rng = (work / "network.onnx").read_bytes(), np.random.default_rng(0)
    detector = Detector(onnx)
    viewings = [view_movie(detector, disguise(movie, stride, rng)) for stride in (1, 1, 2) for movie in psc]
    viewings += [view_movie(detector, long_simulation(seed)) for seed in range(10000, 10120)]
    (work / "model").mkdir(exist_ok=True)
    fit_model(onnx, viewings, seed=0).save(work / "model")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("work", type=Path)
    options = parser.parse_args()
    logging.basicConfig(format="%(asctime)s %(message)s")
    logging.getLogger("cellvigil").setLevel(logging.INFO)
    torch.set_num_threads(1)
    cv2.setNumThreads(1)
    options.work.mkdir(parents=True, exist_ok=True)
    main(options.data, options.work)
