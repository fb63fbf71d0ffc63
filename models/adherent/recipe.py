"""Rebuilds this model from the data that README.md lists.

    python models/adherent/recipe.py DATA WORK

Needs the `train` extra. It runs on one core. Each stage of the network is kept in WORK and not trained again;
WORK/held-out gets the model that is scored, and WORK/model the one that is shipped.
"""

import argparse
import logging
from pathlib import Path

import cv2
import numpy as np
import torch

from cellvigil.analysis.detection.network import Detector
from cellvigil.learning.examples import Viewing, disguise, view_movie
from cellvigil.learning.fitting import fit_model
from cellvigil.learning.movies import (
    LabelledMovie,
    film,
    read_labelled_set,
    read_marked_cells,
    read_nuclei,
    read_rows,
    with_balls_as_debris,
)
from cellvigil.learning.network import Mixture, UNet, export, train
from cellvigil.simulation.culture import HOUR
from cellvigil.simulation.scenes import random_scene, wild_scene, with_every_fate

# Frames 195-270 of psc are kept back from all but the shipped model's last stage: 200-250 are the test.
# The right quarter of each HeLa image is kept back throughout.
PSC_TRAINING, PSC_ALL = (range(195), range(271, 300)), (range(300),)
PSC_DIVIDING, PSC_KEPT_BACK = (range(100, 195), range(271, 300)), (range(195, 271),)
MARKED = {
    "hela-confluent": (0.68, 768),
    "hela-die-off": (0.68, 768),
    "hela-stressed": (0.68, 768),
    "t98g": (0.87, 1024),
}  # µm per pixel, columns
STAGES, STEPS, RATE = 5, 18_000, 6e-3
SIMULATED_SHARE = 0.44


def real_movies(data: Path, psc_parts: tuple[range, ...]) -> dict[str, tuple[float, list[LabelledMovie]]]:
    """Of each microscope: its share of the crops, and its movies. Large cells also stand in for smaller ones."""
    psc = read_labelled_set(data / "psc", "silver", psc_parts)
    stills = [range(i, i + 1) for i in range(45)]
    u373 = [m for zoom in (1, 0.75) for m in read_labelled_set(data / "u373", "silver", [range(115)], zoom)]
    usiigaci = [m for zoom in (1, 0.62) for m in read_labelled_set(data / "usiigaci", "masks", stills, zoom)]
    phase, nuclei = (sorted((data / "incucyte").glob(pattern)) for pattern in ("*_P_*", "*_R_*"))
    labels = list(read_rows(Path(__file__).with_name("labels.csv")))
    marked = {
        name: read_marked_cells([row for row in labels if row["movie"] == name], data / name, *calibration)
        for name, calibration in MARKED.items()
    }
    return {
        "psc": (0.28, [with_balls_as_debris(movie, border_px=25) for movie in psc]),
        "u373": (0.025, [with_balls_as_debris(movie, border_px=20) for movie in u373]),
        "usiigaci": (0.13, usiigaci + marked.pop("t98g")),
        "incucyte": (0.025, [read_nuclei(*pair, 1.24) for pair in zip(phase, nuclei, strict=True)]),
        "hela": (0.1, [movie for movies in marked.values() for movie in movies]),
    }


def simulated_movies(seeds: range) -> list[LabelledMovie]:
    intervals, movies = (120, 300, 600, 600, 600, 900, 1500), []
    for seed in seeds:
        scene = (
            wild_scene(320, 8 * HOUR, seed) if seed % 3 else with_every_fate(random_scene(280, 8 * HOUR, seed), seed)
        )
        if seed % 25 == 0:  # with no cell to compare them with, specks of dirt pass for cells
            del scene.culture.cells[seed % 4 :]
        movies.append(film(scene, 8, intervals[seed % 7]))
    return movies


def stage(network: UNet, number: int, real: Mixture, kept: Path) -> None:
    """The rate falls to nothing over all the stages. Each has new simulations."""
    if not kept.exists():
        rates = np.interp(np.arange(STEPS) + number * STEPS, [0, 200, STAGES * STEPS], [0, RATE, 0])
        simulated = simulated_movies(range(1000 * number, 1000 * number + 900))
        train(network, [*real, (SIMULATED_SHARE, simulated)], rates, seed=number, in_bfloat16=True)
        torch.save(network.state_dict(), kept)
    network.load_state_dict(torch.load(kept))


def long_simulation(seed: int) -> LabelledMovie:
    interval = (180, 300, 600, 600, 900, 1800, 3600, 7200)[seed % 8]
    cycle = (12 if interval < 2000 else 24) * HOUR
    scene = wild_scene(360, cycle, seed) if seed % 5 < 2 else with_every_fate(random_scene(320, cycle, seed), seed)
    return film(scene, 36 if interval < 1000 else 12, interval)


def exported(network: UNet, folder: Path) -> bytes:
    folder.mkdir(exist_ok=True)
    export(network, folder / "network.onnx")
    return (folder / "network.onnx").read_bytes()


def psc_viewings(network: bytes, data: Path, parts: tuple[range, ...]) -> list[Viewing]:
    detector, rng = Detector(network), np.random.default_rng(0)
    movies = read_labelled_set(data / "psc", "silver", parts)
    return [view_movie(detector, disguise(movie, stride, rng)) for stride in (1, 2) for movie in movies]


def finish(network: bytes, real: list[Viewing], folder: Path) -> None:
    """Fit the links, the cascade and the CRFs to what the network sees, and save the whole model."""
    detector = Detector(network)
    fit_model(network, real + [view_movie(detector, long_simulation(10_000 + n)) for n in range(96)]).save(folder)


def main(data: Path, work: Path) -> None:
    torch.manual_seed(0)
    network, real, last = UNet(), list(real_movies(data, PSC_TRAINING).values()), STAGES - 1
    for number in range(STAGES):
        stage(network, number, real, work / f"stage{number}.pt")
    held_out = exported(network, work / "held-out")
    finish(held_out, psc_viewings(held_out, data, PSC_DIVIDING), work / "held-out")
    network.load_state_dict(torch.load(work / f"stage{last - 1}.pt"))
    stage(network, last, list(real_movies(data, PSC_ALL).values()), work / "whole.pt")
    shipped = exported(network, work / "model")
    # The held-out network errs on the frames that it has not seen as the shipped one will on new movies.
    real = psc_viewings(shipped, data, PSC_DIVIDING) + psc_viewings(held_out, data, PSC_KEPT_BACK)
    finish(shipped, real, work / "model")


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
