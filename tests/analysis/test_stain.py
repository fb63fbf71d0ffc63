"""A simulated stain that bleaches, on a background that rises."""

import numpy as np
import pytest
from msgspec import structs

from cellvigil import Death, Tracks
from cellvigil.analysis.pipeline import Pipeline
from cellvigil.runtime.daemon import method_of
from cellvigil.settings import Settings
from helpers import PIXEL_UM, exposure, stain_image


@pytest.fixture(scope="module")
def stained():
    return Pipeline(method_of(Settings(death_stain="Sytox")))


def run(analysis, images, stains):
    state = analysis.start(600)
    frames = [
        structs.replace(exposure(image, t), stain=stain)
        for t, (image, stain) in enumerate(zip(images, stains, strict=True))
    ]
    messages = [message for frame in frames for message in analysis.step(state, frame)] + analysis.flush(state)
    return [m for m in messages if isinstance(m, Death)], [m for m in messages if isinstance(m, Tracks) and m.final]


def test_the_stain_alone_gives_each_onset_once_across_a_stage_jump(stained):
    nuclei = [(0, 100, 40), (0, 200, 150), (0, 150, 90), (5, 120, 120), (5, 135, 120), (12, 250, 200), (29, 180, 30)]
    stains = [stain_image((240, 320), [(t, x - 50 * (f >= 15), y) for t, x, y in nuclei], f) for f in range(30)]
    stains[8][50:58, 50:58] += 300  # a speck drifts through
    for stain in stains[10:]:
        stain[200, 20] = 4095  # a hot pixel
    deaths, _ = run(stained, [None] * 30, stains)
    np.testing.assert_allclose([(d.frame, d.x, d.y) for d in deaths], [*nuclei[3:6], (29, 130, 30)], atol=1.5)


def test_corpses_that_a_move_of_the_stage_brings_into_view_are_no_deaths(stained):
    nuclei = [(0, 100, 40), (0, 200, 150), (0, 150, 90), (0, 120, 200), (0, 345, 120), (6, 340, 60)]
    stains = [stain_image((240, 320), [(t, x - 50 * (f >= 3), y) for t, x, y in nuclei], f) for f in range(9)]
    assert [death.frame for death in run(stained, [None] * 9, stains)[0]] == [6]


@pytest.mark.parametrize("every", [1, 6])
def test_the_stain_decides_death_and_is_tied_to_tracks(stained, culture, every):
    images, truth = culture
    onsets, stains = {}, []
    for index, frame in enumerate(truth.frames):
        # Every other corpse takes up the dye; the rest, though they look dead, must not be reported.
        rows = np.flatnonzero((frame.dead == 1) & (frame.tracks % 2 == 0))
        nuclei = [(onsets.setdefault(frame.tracks[r], index), *frame.centres[r] * 1.6 / PIXEL_UM) for r in rows]
        stains.append(stain_image(images.shape[1:], nuclei, index) if index % every == 0 else None)
    deaths, tracks = run(stained, images, stains)
    first_imaged = [-(-onset // every) * every for onset in onsets.values()]
    assert sorted(death.frame for death in deaths) == sorted(f for f in first_imaged if 0 < f < len(images)) != []
    for death in deaths:
        cells = tracks[death.frame]
        row = cells.track.index(death.track)
        assert cells.state[row] == "dead"
        assert np.hypot(cells.x[row] - death.x, cells.y[row] - death.y) < 6
    assert tracks[-1].state.count("dead") <= len(onsets)


def test_what_shows_when_the_lamp_comes_on_was_dead_before(stained):
    stains = [stain_image((120, 160), [(0, 40, 40), (0, 100, 80), (3, 70, 60)], frame) for frame in range(6)]
    stains[0] = np.random.default_rng(0).poisson(20, (120, 160)).astype(np.uint16)
    assert [death.frame for death in run(stained, [None] * 6, stains)[0]] == [3]


def test_hours_at_risk_wait_for_a_stain_that_is_seldom_imaged(stained, movie):
    state, decided = stained.start(600), []
    for frame, image in enumerate(movie):
        stain = stain_image(image.shape, [], frame) if frame % 12 == 0 else None
        decided.append(stained.step(state, structs.replace(exposure(image, frame), stain=stain))[0].decided_through)
    assert decided == [-1] * 6 + [0] * 12 + [12] * 12 + [24] * 6
