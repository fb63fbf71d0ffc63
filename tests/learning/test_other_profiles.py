import cv2
import numpy as np
import pytest
import tifffile

from cellvigil import CellvigilError
from cellvigil.learning.masks import masked_images
from cellvigil.learning.perceptrons import fit_perceptron
from cellvigil.learning.training import Course, train_on_images
from cellvigil.model import load_model
from cellvigil.runtime.series import open_series
from cellvigil.settings import make_settings
from cellvigil.simulation.culture import HOUR
from cellvigil.simulation.fluorescence import FluorescentScene
from cellvigil.simulation.monolayers import MyotubeScene
from cellvigil.simulation.plate import scene_of


def train(folder, profile, pixel_size, **course):
    settings = make_settings(
        {"out": folder / "model", "profile": profile, "pixel_size": pixel_size, "interval": "10min"}
    )
    images = next(folder.glob("*.ome.tif"), folder / "images")
    return train_on_images(images, Course(**course), settings, print)


def film(scene, frames, folder, is_wanted=lambda cell: True):
    """Writes the images, the dots with their tracks, and the events."""
    (folder / "images").mkdir()
    dots, events, known = ["frame,track,x,y"], ["frame,kind,x,y"], {cell.track: False for cell in scene.culture.cells}
    for frame in range(frames):
        scene.advance(600)
        tifffile.imwrite(folder / f"images/{frame}.tif", scene.snap()[0])
        for cell in filter(is_wanted, scene.culture.cells):
            x, y = cell.position / scene.optics.pixel_size_um - 0.5
            dots.append(f"{frame},{cell.track},{x},{y}")
            events += [f"{frame},mitosis,{x},{y}"] * (cell.track not in known and cell.track % 2)
            events += [f"{frame},death,{x},{y}"] * (cell.decay > 0 and not known.get(cell.track))
            known[cell.track] = cell.decay > 0
    for name, lines in (("dots", dots), ("events", events)):
        (folder / f"{name}.csv").write_text("\n".join(lines))
    return folder / "dots.csv", folder / "events.csv"


def test_fluorescence_learns_which_cells_are_meant_and_how_they_move(tmp_path):
    scene = FluorescentScene((220, 220), 5, cells=30)
    for cell in scene.culture.cells:
        cell.build, cell.remaining = 0.55 if cell.track % 2 else 1.1, 100 * HOUR
    dots, _ = film(scene, 6, tmp_path, lambda cell: cell.build > 1)
    lesson = train(tmp_path, "fluorescence", 0.65, cells=dots, tracks=True)
    assert lesson.trials["cell"]["before"]["f1"] < 0.85 < lesson.trials["cell"]["after"]["f1"]
    assert lesson.trials["link"]["after"]["f1"] > 0.95
    assert load_model(tmp_path / "model").id == lesson.model


def test_suspension_learns_from_events(tmp_path):
    scene = scene_of("suspension", (240, 240), 30, 3)
    scene.culture.death_rate = 0.08 / HOUR
    lesson = train(tmp_path, "suspension", 0.65, events=film(scene, 30, tmp_path)[1])
    assert {kind: trial["after"]["f1"] > 0.6 for kind, trial in lesson.trials.items()} == {
        "mitosis": True,
        "death": True,
    }


def test_classic_can_decide_divisions_by_edcrf(tmp_path):
    scene = scene_of("classic", (300, 300), 60, 3)
    scene.culture.death_rate = 0
    for number, cell in enumerate(scene.culture.cells):
        cell.remaining = number / 60 * 5 * HOUR
    lesson = train(tmp_path, "classic", 1.3, events=film(scene, 40, tmp_path)[1], edcrf=True)
    assert load_model(tmp_path / "model").weights.births.kind == "edcrf"
    assert lesson.trials["mitosis"]["after"]["f1"] > 0.6


@pytest.mark.parametrize("by_stain", [False, True])
def test_myotubes_are_learned_from_masks_or_a_stain(tmp_path, by_stain):
    """Here the lawn is what counts, which the shipped model gets all wrong."""
    scene = MyotubeScene((500, 500), 7, 1.3)
    image, mask = scene.snap()[0], ~scene.area
    planes = [image, (100 + 900 * mask).astype(np.uint16)][: 1 + by_stain]
    metadata = {"axes": "CYX", "Channel": {"Name": ["Phase", "MHC"][: 1 + by_stain]}}
    tifffile.imwrite(tmp_path / "a.ome.tif", np.array(planes), metadata=metadata)
    cv2.imwrite(str(tmp_path / "mask.png"), 255 * mask.astype(np.uint8))
    course = {"mask_channel": "mhc"} if by_stain else {"masks": tmp_path / "mask.png"}
    trial = train(tmp_path, "myotube", 1.3, **course).trials["area"]
    assert trial["before"]["f1"] < 0.2 < 0.85 < trial["after"]["f1"]


def test_an_option_of_another_profile_is_refused(tmp_path):
    with pytest.raises(CellvigilError, match="--masks is for --profile wound or myotube"):
        train(tmp_path, "classic", 1.3, masks=tmp_path)


def test_a_perceptron_learns_what_no_line_can_and_stays_near_what_it_knew():
    features = np.random.default_rng(0).normal(size=(600, 2))
    targets = 1.0 * (features.prod(axis=1, keepdims=True) > 0)
    known = fit_perceptron(features, targets, None, (8,), 10)
    assert ((known(features) > 0) == targets).mean() > 0.95
    nudged = fit_perceptron(features[:3], 1 - targets[:3], known, variance=1e-4)
    assert ((nudged(features) > 0) == targets).mean() > 0.9


def test_unstained_frames_have_no_myotubes_and_every_colour_of_a_mask_counts(tmp_path):
    stack = np.random.default_rng(0).poisson(100, (2, 2, 64, 64)).astype(np.uint16)
    stack[1, 1, :16] += 400
    tifffile.imwrite(tmp_path / "a.ome.tif", stack, metadata={"axes": "TCYX", "Channel": {"Name": ["Phase", "MHC"]}})
    (tmp_path / "masks").mkdir()
    for frame, ids in enumerate(([0, 0, 0, 0], [1, 200, 0, 0])):
        cv2.imwrite(str(tmp_path / f"masks/{frame}.png"), np.repeat(ids, 16 * 64).reshape(64, 64).astype(np.uint8))
    settings = make_settings({"profile": "myotube", "pixel_size": 1.6})
    for source, share in (((None, "MHC"), 0.25), ((tmp_path / "masks", None), 0.5)):
        with open_series([tmp_path / "a.ome.tif"], settings, is_movie=False) as series:
            assert [m.mask.mean() for m in masked_images(series, settings, *source)] == pytest.approx(
                [0, share], abs=0.02
            )
