"""The profiles other than `adherent`, on simulated cultures that their recipes never drew."""

import itertools

import cv2
import numpy as np
import pytest
import tifffile
from hypothesis import given
from hypothesis import strategies as st

import cellvigil
from cellvigil.analysis.detection.extremal import ExtremalRegions, _best_antichain
from cellvigil.analysis.detection.rings import Rings
from cellvigil.analysis.detection.textures import lbp_histograms
from cellvigil.analysis.imaging.fluorescence import levelled
from cellvigil.analysis.imaging.motion import Tissue, warp
from cellvigil.analysis.imaging.phase import restore
from cellvigil.analysis.pipeline import Pipeline
from cellvigil.analysis.profiles import prepare
from cellvigil.codec import pack
from cellvigil.learning.clips import score_clip
from cellvigil.learning.simulated import shoot
from cellvigil.runtime.daemon import method_of
from cellvigil.runtime.workers import step
from cellvigil.settings import Settings
from cellvigil.simulation.culture import HOUR
from cellvigil.simulation.fluorescence import FluorescentScene, breathing
from cellvigil.simulation.monolayers import MyotubeScene, WoundScene
from cellvigil.simulation.plate import scene_of
from helpers import analyse, exposure, run_cli, table

PROFILES = ("classic", "suspension", "wound", "myotube", "fluorescence")
SEED = 80_001


def method(profile):
    return method_of(Settings(profile=profile))


def record(scene, frames, interval_s, folder):
    folder.mkdir()
    for frame in range(frames):
        scene.advance(interval_s)
        tifffile.imwrite(folder / f"{frame}.tif", scene.snap()[0])
    return folder


@pytest.mark.parametrize("profile", PROFILES)
def test_a_saved_state_gives_the_results_of_one_kept_in_memory(profile):
    scene, analysis = scene_of(profile, (160, 200), 12, SEED), prepare(method(profile))
    images, size = [scene.advance(1200) or scene.snap()[0] for _ in range(9)], scene.optics.pixel_size_um
    saved, messages = None, []
    for frame in [*(exposure(image, n, pixel_size_um=size, interval_s=1200.0) for n, image in enumerate(images)), None]:
        outcome = step(analysis, saved, frame)
        saved, messages = outcome.state, messages + outcome.messages
    assert pack(messages) == pack(analyse(analysis, images, pixel_size_um=size, interval_s=1200.0))
    assert sum(isinstance(m, cellvigil.FrameReport) and m.status == "analysed" for m in messages) == 9


@pytest.mark.parametrize("profile", PROFILES)
@pytest.mark.parametrize("shape", [(2, 3), (9, 200), (70, 90)])
def test_an_empty_or_tiny_field_has_no_events(profile, shape):
    images = np.random.default_rng(0).poisson(1000, (6, *shape)).astype(np.uint16)
    messages = analyse(Pipeline(method(profile)), images, interval_s=3600.0)
    assert sum(isinstance(m, cellvigil.FrameReport) for m in messages) == 6
    assert not any(isinstance(m, cellvigil.Mitosis | cellvigil.Death) for m in messages)


@pytest.mark.parametrize(
    ("profile", "cells", "interval_s", "kinds"),
    [("classic", 45, 600, 2), ("suspension", 45, 300, 2), ("fluorescence", 22, 900, 1)],
)
def test_divisions_and_deaths_are_found(profile, cells, interval_s, kinds):
    scene = scene_of(profile, (300, 340), cells, SEED)
    scene.culture.death_rate = 0.06 / HOUR * (kinds > 1)
    for clip in shoot(profile, scene, 48, interval_s).clips[:kinds]:
        assert len(clip.events) >= 5
        assert score_clip(Pipeline(method(profile)), clip).figures()["f1"] >= 0.7


def test_restoration_gives_back_the_cell_without_its_halo():
    y, x = np.indices((96, 96)) - 48
    cell = 0.6 * (np.hypot(x / 1.5, y) < 7).astype(np.float32)
    for sign, (own, other) in ((-1, (0, 1)), (1, (1, 0))):
        restored = restore(sign * (cell - cv2.GaussianBlur(cell, (0, 0), 4)))
        assert ((restored[own] > 0.1) != (cell > 0)).sum() < 0.25 * (cell > 0).sum()
        assert restored[other].max() < 0.05


def test_rings_have_sub_pixel_centres_and_radii():
    y, x = np.indices((64, 96))
    discs = [(24.3, 30.6, 6.4), (66.8, 33.2, 9.7)]
    image = 128 - 60 * sum(np.clip(r + 0.5 - np.hypot(x - u, y - v), 0, 1) for u, v, r in discs)
    rings = Rings([image.astype(np.uint8)] * 2)
    for u, v, radius in discs:
        row = np.linalg.norm(rings.centres - [u, v], axis=1).argmin()
        assert rings.centres[row] == pytest.approx([u, v], abs=0.2)
        assert rings.radii[row] == pytest.approx(radius, rel=0.1)


def test_local_binary_patterns_do_not_turn_with_the_image():
    image, regions = np.random.default_rng(0).random((20, 20), np.float32), np.ones((20, 20), np.int32)
    turned = np.ascontiguousarray(np.rot90(image))
    assert lbp_histograms(image, regions, 1, 1) == pytest.approx(lbp_histograms(turned, regions, 1, 1))


@given(st.lists(st.tuples(st.integers(0, 7), st.floats(-1, 1)), min_size=1, max_size=8))
def test_the_tree_gives_the_best_set_of_regions_that_do_not_overlap(nodes):
    parents = np.array([above if n < above < len(nodes) else -1 for n, (above, _) in enumerate(nodes)])
    gains = np.array([gain for _, gain in nodes])

    def is_nested(chosen):
        return any(chosen[n] and lies_in_chosen(parents[n], chosen) for n in range(len(nodes)))

    def lies_in_chosen(node, chosen):
        return node >= 0 and (chosen[node] or lies_in_chosen(parents[node], chosen))

    sets = (np.array(chosen) for chosen in itertools.product([False, True], repeat=len(nodes)))
    best = _best_antichain(parents, gains)
    assert not is_nested(best)
    assert gains[best].sum() == pytest.approx(max(gains[chosen].sum() for chosen in sets if not is_nested(chosen)))


def test_extremal_regions_cover_the_pixels_that_they_count():
    regions = ExtremalRegions([levelled(FluorescentScene((150, 150), SEED).snap()[0].astype(np.float32))])
    rows = regions.choose(np.random.default_rng(0).random(len(regions.radii)))
    assert np.bincount(regions.regions(rows).ravel())[1:] == pytest.approx(np.pi * regions.radii[rows] ** 2)


def test_a_sudden_change_of_gain_and_offset_breaks_no_track():
    scene = FluorescentScene((200, 200), SEED, cells=20)
    images = [scene.advance(300) or scene.snap()[0].astype(np.float32) for _ in range(8)]
    changed = images[:4] + [(image - image.min()) / 9 + 500 for image in images[4:]]
    runs = (analyse(Pipeline(method("fluorescence")), movie, pixel_size_um=0.65) for movie in (images, changed))
    tracks, others = ([m.track for m in run if isinstance(m, cellvigil.Tracks) and m.final] for run in runs)
    assert (len(tracks[0]) >= 18, others) == (True, tracks)


def test_the_reference_is_renewed_when_the_tissue_changes():
    first, second = (100 * FluorescentScene((160, 160), seed, True, 5).tissue for seed in (1, 2))
    tissue, rng = Tissue(), np.random.default_rng(0)
    for share in np.linspace(0, 1.5, 31, dtype=np.float32).clip(0, 1):
        true = breathing(first.shape, 4, rng) * (share > 0)
        shift, flow = tissue.register(warp((1 - share) * first + share * second, true))
    assert np.linalg.norm(flow + warp(true, flow) + shift, axis=2)[10:-10, 10:-10].mean() < 2


def test_breathing_is_taken_out_of_the_tracks_and_stays_in_the_positions_as_acquired(tmp_path):
    scene, rng, stack, moves = FluorescentScene((200, 200), SEED, True, 8), np.random.default_rng(0), [], []
    cells = scene.snap()[0].astype(np.float32)
    for frame in range(6):
        moves.append(breathing(scene.shape, 9, rng) * (frame > 0))
        stack.append(
            [warp(plane, moves[-1]) for plane in (cells + frame, scene.expose(40 * scene.tissue).astype("f4"))]
        )
    tifffile.imwrite(
        tmp_path / "a.ome.tif", np.array(stack), metadata={"axes": "TCYX", "Channel": {"Name": ["GFP", "SHG"]}}
    )
    settings = {"profile": "fluorescence", "pixel_size": 0.65, "interval": "30s", "background_channel": "shg"}
    cellvigil.analyze(tmp_path / "a.ome.tif", tmp_path / "out", **settings)
    rows, travel = table(tmp_path / "out", "cells"), []
    for track in {row["track"] for row in rows}:
        names = ("x", "y", "x_compensated", "y_compensated")
        path = np.array([[float(row[name]) for name in names] for row in rows if row["track"] == track])
        travel.append([np.linalg.norm(part - part[0], axis=1).mean() for part in np.hsplit(path, 2)])
    acquired, compensated = np.median(travel, axis=0)
    assert (acquired > 2, compensated < 0.7) == (True, True)


def test_a_wound_is_measured_forecast_and_announced_when_it_closes(tmp_path):
    scene = WoundScene((560, 480), SEED, 1.3)
    scene.width_um, scene.closure_um_per_h = 260, 30
    movie = record(scene, 24, 1800, tmp_path / "movie")
    cellvigil.analyze(movie, tmp_path, profile="wound", pixel_size=1.3, interval="30min")
    rows, (alert,) = table(tmp_path, "wound"), table(tmp_path, "alerts")
    assert float(rows[8]["closure_um_per_h"]) == pytest.approx(30, rel=0.2)
    assert (alert["rule"], rows[-1]["open_fraction"]) == ("wound_closed", "0.0")
    assert float(rows[8]["closes_at_s"]) == pytest.approx(float(alert["time_s"]), abs=5400)
    steps = [row for row in table(tmp_path, "migration") if row["frame"] == "3"]
    near = [row for row in steps if float(row["front_um"]) < 25]
    assert np.median([float(r["density_slope"]) * np.sign(float(r["across_um"])) for r in near]) > 0
    assert np.median([abs(float(row["across_um"])) for row in near]) == pytest.approx(115, abs=30)


def test_one_image_of_a_wound_gives_its_mask(tmp_path):
    scene = WoundScene((700, 560), SEED + 1, 1.3)
    tifffile.imwrite(tmp_path / "a.tif", scene.snap()[0])
    run_cli("preview", tmp_path / "a.tif", "--profile", "wound", "--pixel-size", 1.3, "--out", tmp_path / "out")
    mask = cv2.imread(str(tmp_path / "out/masks/p0-0000.png"), 0) > 0
    assert (mask & scene.area).sum() / (mask | scene.area).sum() > 0.9
    assert float(table(tmp_path / "out", "wound")[0]["open_fraction"]) == pytest.approx(mask.mean(), abs=0.01)


def test_myotubes_are_measured_and_announced(tmp_path):
    scene = MyotubeScene((560, 560), SEED, 1.3)
    scene.maturity, scene.maturing_per_h = 0, 0.1
    movie = record(scene, 6, 7200, tmp_path / "movie")
    cellvigil.analyze(movie, tmp_path, profile="myotube", pixel_size=1.3, interval="2h", differentiated=0.1)
    assert float(table(tmp_path, "myotube")[-1]["differentiated_fraction"]) == pytest.approx(
        scene.area.mean(), abs=0.05
    )
    assert [row["rule"] for row in table(tmp_path, "alerts")] == ["differentiation_reached"]
