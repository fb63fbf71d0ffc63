"""`train` and `evaluate`, and the swap of a model in a running experiment."""

import json
import shutil

import numpy as np
import pytest
import tifffile

import cellvigil
from cellvigil.labels import Label
from cellvigil.learning.scoring import Score, points, score
from cellvigil.learning.training import retrain_run
from cellvigil.model import load_model, shipped_model
from cellvigil.runtime import models
from cellvigil.runtime.daemon import Daemon
from cellvigil.settings import make_settings
from cellvigil.simulation.culture import HOUR, CellLine, Culture
from cellvigil.simulation.optics import Optics
from cellvigil.simulation.scenes import Scene
from cellvigil.simulation.specimen import Material
from cellvigil.web.opened import open_run
from cellvigil.web.teaching import take_answer
from helpers import CALIBRATION, PIXEL_UM, parcel, run_cli, stain_image, table

SHIPPED = load_model(shipped_model("adherent"))


def write_labels(path, header, rows):
    path.write_text("\n".join(";".join(map(str, row)).replace(".", ",") for row in [header.split(), *rows]))
    return path


@pytest.fixture(scope="module")
def rings(tmp_path_factory):
    """Cells unlike any that the model knows: dark rings, among bright specks that are none. And their dots."""
    folder, rng, (y, x), dots = tmp_path_factory.mktemp("rings"), np.random.default_rng(0), np.indices((256, 256)), []
    for frame in range(4):
        image, places = (
            np.ones((256, 256)),
            np.mgrid[24:240:34, 24:240:34].reshape(2, -1).T + rng.uniform(-6, 6, (49, 2)),
        )
        for at, is_cell in zip(places, rng.random(49) < 0.6, strict=True):
            distance = np.hypot(x - at[0], y - at[1])
            image += -0.3 * np.exp(-((distance - 8) ** 2) / 4) if is_cell else np.exp(-(distance**2) / 30)
            dots += [(frame, *at.round(1))] * int(is_cell)
        tifffile.imwrite(folder / f"{frame}.tif", rng.poisson(2000 * image).astype(np.uint16))
    return folder, dots


def scores(folder, truth):
    return json.loads(run_cli("evaluate", folder, truth, "--json").stdout)


def test_dots_on_two_frames_teach_new_cells(rings, tmp_path):
    (folder, dots), scale = rings, ("--pixel-size", 1.6)
    taught = write_labels(tmp_path / "taught.csv", "Frame X Y", [dot for dot in dots if dot[0] < 2])
    truth = write_labels(tmp_path / "truth.csv", "frame x y", [dot for dot in dots if dot[0] >= 2])
    result = run_cli("train", folder, "--cells", taught, *scale, "--out", tmp_path / "model")
    assert "is saved" in result.stdout, result.stderr
    run_cli("preview", folder, *scale, "--out", tmp_path / "before")
    run_cli("preview", folder, *scale, "--model", tmp_path / "model", "--out", tmp_path / "after")
    assert scores(tmp_path / "before", truth)["cell"]["f1"] < 0.8
    assert scores(tmp_path / "after", truth)["cell"]["f1"] > 0.96

    for row, complaint in (
        ((9, 5, 5), "line 3: the images have no usable frame 9"),
        ((1, 900, 5), "line 3 lies outside"),
    ):
        bad = write_labels(tmp_path / "bad.csv", "frame x y", [(0, 5, 5), row])
        assert complaint in run_cli("train", folder, "--cells", bad, *scale, "--out", tmp_path / "model").stderr
    assert load_model(tmp_path / "model").id in result.stdout


def test_the_whole_network_can_be_tuned(rings, tmp_path, monkeypatch):
    tuning = pytest.importorskip("cellvigil.learning.tuning", reason="needs the train extra", exc_type=ImportError)
    from cellvigil.learning.training import Course, train_on_images

    monkeypatch.setattr(tuning, "STEPS", 40)
    monkeypatch.setattr(tuning, "_REHEARSALS", 1)
    dots, settings = write_labels(tmp_path / "dots.csv", "frame x y", rings[1]), {"pixel_size": 1.6, "out": tmp_path}
    trial = train_on_images(rings[0], Course(dots, fine_tune=True), make_settings(settings), print).trials["cell"]
    assert trial["after"]["errors"] < trial["before"]["errors"] * 2 / 3


def test_a_list_of_events_is_learned_and_scored(movie_folder, reference, tmp_path):
    rows = [[row[name] for name in ("frame", "x", "y", "kind")] for row in table(reference, "events")]
    events = write_labels(tmp_path / "events.csv", "frame x y kind", rows)
    assert {kind: s["errors"] for kind, s in scores(reference, events).items()} == {"mitosis": 0, "death": 0}
    moved = write_labels(tmp_path / "moved.csv", "frame x y kind", [*rows, (rows[0][0], 1, 1, "Death")])
    assert scores(reference, moved)["death"]["missed"] == 1
    result = run_cli("train", movie_folder, "--events", events, *CALIBRATION, "--out", tmp_path / "model")
    assert [line.partition(":")[0] for line in sorted(result.stdout.splitlines())[:2]] == ["Deaths", "Divisions"]
    assert load_model(tmp_path / "model").id != SHIPPED.id


def test_a_stain_teaches_deaths_that_the_model_misses(tmp_path):
    culture = Culture(CellLine(shrinkage=0.3), (420, 420), 70, seed=1)
    scene, onsets, stack = Scene(culture, Material(blebs=0, corpse_opacity=-0.3), Optics(), 1), {}, []
    culture.death_rate = 0.08 / HOUR
    for frame in range(48):
        culture.advance(600)
        image, dead = scene.snap()[0], [cell for cell in culture.cells if cell.decay]
        nuclei = [(max(onsets.setdefault(c.track, frame), frame - 3), *c.position / PIXEL_UM) for c in dead]
        stack.append([image, stain_image(image.shape, nuclei, frame)])
    metadata = {"axes": "TCYX", "Channel": {"Name": ["Phase", "PI"]}}
    tifffile.imwrite(tmp_path / "movie.ome.tif", np.array(stack), metadata=metadata)
    result = run_cli("train", tmp_path / "movie.ome.tif", "--death-stain", "PI", *CALIBRATION, "--out", tmp_path / "m")
    before, after = (int(part.split()[0]) for part in result.stdout.split("(")[1:3])
    assert after < before


def test_a_swap_takes_effect_in_a_running_experiment_and_can_be_undone(movie, tmp_path):
    messages = []

    def feed(frames):
        for frame in frames:
            daemon.deliver(parcel(movie[frame], frame), live=False).result()
        return {m.model for m in messages if isinstance(m, cellvigil.Candidate) and m.decided_frame in frames}

    settings = make_settings({"out": tmp_path, "workers": 1})
    with Daemon(settings, messages.append) as daemon:
        assert feed(range(18)) == {SHIPPED.id}
        event = next(m for m in messages if isinstance(m, cellvigil.Mitosis))
        with open_run(tmp_path) as run:
            take_answer(run, Label("p0", event.frame, event.x, event.y, "mitosis", True))
        lesson = retrain_run(tmp_path, None, False, print)
        assert feed(range(18, 24)) == {lesson.model} != {SHIPPED.id}
        with pytest.raises(cellvigil.CellvigilError, match="has learned all"):
            retrain_run(tmp_path, None, False, print)
    with Daemon(settings, messages.append) as daemon:
        assert feed(range(24, 30)) == {lesson.model}
        with open_run(tmp_path) as run:
            models.undo_swap(run.journal)
        assert feed(range(30, 36)) == {SHIPPED.id}
    assert [m.text for m in messages if isinstance(m, cellvigil.Mark)] == [
        f"model {name} takes over" for name in (lesson.model, SHIPPED.id)
    ]


def test_a_model_that_tests_worse_is_not_swapped_in(reference, tmp_path):
    """The cells in some squares of a chessboard are called none, which no model can learn."""
    folder = shutil.copytree(reference, tmp_path / "run")
    with open_run(folder) as run:
        for row in table(reference, "cells"):
            if row["frame"] == "9":
                is_right = int(float(row["x"]) // 88 + float(row["y"]) // 88) % 3 > 0
                take_answer(run, Label("p0", 9, float(row["x"]), float(row["y"]), "cell", is_right))
    lesson = retrain_run(folder, None, False, print)
    with open_run(folder) as run:
        assert (lesson.is_no_worse, models.taught(run.journal).ids) == (False, [])


def test_scores_pair_one_to_one_and_take_answers_as_they_are():
    found, true = points([(0, 0, 0), (0, 3, 0), (5, 50, 50), (9, 90, 90)]), points([(0, 2, 0), (0, 7, 0), (6, 50, 50)])
    assert score(found, true, np.ones(3, bool), 5, 0, True) == Score(hits=2, false=2, missed=1)
    assert score(found, true, np.array([True, True, False]), 5, 1) == Score(hits=2, false=1)
