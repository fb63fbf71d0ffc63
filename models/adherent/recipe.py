"""Rebuilds this model from the data that README.md lists.

    python models/adherent/recipe.py DATA WORK

Needs the `train` extra. It runs on one core. Each stage of the network is kept in WORK and not trained again;
WORK/held-out gets the model that is scored, and WORK/model the one that is shipped.
"""

import argparse
import logging
from collections.abc import Callable
from pathlib import Path

import cv2
import numpy as np
import torch

from cellvigil.analysis.detection.network import Detector
from cellvigil.learning.examples import disguise, view_movie
from cellvigil.learning.fitting import fit_model
from cellvigil.learning.movies import (
    LabelledMovie,
    film,
    read_labelled_set,
    read_marked_cells,
    read_rows,
    with_balls_as_debris,
)
from cellvigil.learning.network import Mixture, UNet, export, train
from cellvigil.simulation.culture import HOUR
from cellvigil.simulation.scenes import random_scene, with_every_fate

# Until the last stage, frames 195-255 of psc are kept back for the test and 256-270 for choosing thresholds.
# The right quarter of each HeLa image is kept back throughout.
PSC_TRAINING, PSC_ALL = (range(195), range(271, 300)), (range(256), range(256, 300))
MARKED = {
    "hela-confluent": (0.68, 768),
    "hela-die-off": (0.68, 768),
    "hela-stressed": (0.68, 768),
    "t98g": (0.87, 1024),
}  # µm per pixel, columns


def short_simulations(seeds: range, rare: bool = False) -> list[LabelledMovie]:
    intervals, movies = (180, 300, 600, 600, 600, 900), []
    for seed in seeds:
        scene = random_scene(256, 8 * HOUR, seed)
        if rare and seed % 5 == 0:  # with no cell to compare them with, specks of dirt pass for cells
            del scene.culture.cells[seed % 3 :]
        movies.append(film(with_every_fate(scene, seed) if rare else scene, 12, intervals[seed % 6]))
    return movies


def long_simulation(seed: int) -> LabelledMovie:
    interval = (180, 300, 600, 600, 900, 1800, 3600, 7200)[seed % 8]
    scene = with_every_fate(random_scene(256, (12 if interval < 2000 else 24) * HOUR, seed), seed)
    return film(scene, 36 if interval < 1000 else 12, interval)


def finish(network: UNet, psc: list[LabelledMovie], folder: Path) -> None:
    """Fit the cascade and the CRFs to what the network sees, and save the whole model."""
    if (folder / "model.json").exists():
        return
    folder.mkdir(exist_ok=True)
    export(network, folder / "network.onnx")
    onnx, rng = (folder / "network.onnx").read_bytes(), np.random.default_rng(0)
    detector = Detector(onnx)
    real = [view_movie(detector, disguise(movie, stride, rng)) for stride in (1, 1, 2) for movie in psc]
    simulated = [view_movie(detector, long_simulation(seed)) for seed in range(10000, 10120)]
    # Births cannot be seen in slow time-lapses, and more simulated ones would outweigh the real.
    births = [viewing for viewing in simulated if viewing.movie.interval_s <= 1800][:40]
    fit_model(onnx, real + births, real + simulated, seed=0).save(folder)


def main(data: Path, work: Path) -> None:
    psc = read_labelled_set(data / "psc", "silver", PSC_TRAINING)
    u373 = read_labelled_set(data / "u373", "silver", [range(115)])
    usiigaci = read_labelled_set(data / "usiigaci", "masks", [range(i, i + 1) for i in range(45)])
    labels = list(read_rows(Path(__file__).with_name("labels.csv")))
    torch.manual_seed(0)
    network = UNet()

    def stage(number: int, steps: int, rate: float, mixture: Callable[[], Mixture]) -> None:
        kept = work / f"stage{number}.pt"
        if not kept.exists():
            train(network, mixture(), steps, rate, seed=number - 1)
            torch.save(network.state_dict(), kept)
        network.load_state_dict(torch.load(kept))

    def with_states(number: int, psc: list[LabelledMovie], simulated: list[LabelledMovie]) -> Mixture:
        marked = []
        for name, calibration in MARKED.items():
            marks = [row for row in labels if row["movie"] == name and int(row["stage"]) <= number]
            marked += read_marked_cells(marks, data / name, *calibration)
        with_debris = [with_balls_as_debris(movie, border_px=25) for movie in psc]
        return [(0.42, with_debris), (0.02, u373), (0.08, usiigaci), (0.16, marked), (0.32, simulated)]

    # The first stage's network found the HeLa cells whose states are in labels.csv.
    stage(1, 24000, 4e-3, lambda: [(0.46, psc), (0.03, u373), (0.1, usiigaci), (0.41, short_simulations(range(900)))])
    # The second learns those states, and to pass over the debris that floats through psc.
    stage(2, 20000, 2e-3, lambda: with_states(2, psc, short_simulations(range(1000, 1900))))
    finish(network, psc, work / "held-out")
    # The third adds the rest of psc, rare fates, empty fields, and labels of the cells that the second was unsure of.
    psc = read_labelled_set(data / "psc", "silver", PSC_ALL)
    stage(3, 14000, 1.5e-3, lambda: with_states(3, psc, short_simulations(range(2000, 2900), rare=True)))
    finish(network, psc, work / "model")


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
