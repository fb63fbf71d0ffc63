import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from cellvigil.analysis.detection.regions import find_peaks, grow_regions, measure_regions, trace_outlines
from cellvigil.analysis.events.patches import SIDE, describe_patches, hog
from cellvigil.analysis.imaging.drift import measure_drift
from cellvigil.analysis.imaging.flatfield import flatten, quantise


def test_flat_field_removes_shading_and_gain(movie):
    image = movie[0].astype(np.float32)
    shaded = image * np.linspace(10, 16, image.shape[1], dtype=np.float32)
    assert np.percentile(np.abs(flatten(shaded) - flatten(image)), 95) < 0.04
    assert abs(np.median(flatten(shaded))) < 0.02


@given(st.integers(-40, 40), st.integers(-40, 40))
def test_drift_is_found_between_frames_whose_cells_have_moved(movie, x, y):
    before, after = (quantise(flatten(image.astype(np.float32))) for image in movie[:2])
    drift = measure_drift(before[40:240, 40:280], after[40 - y : 240 - y, 40 - x : 280 - x]).shift
    assert np.abs(drift - [x, y]).max() <= 1


def test_noise_has_no_drift():
    before, after = np.random.default_rng(0).integers(120, 136, (2, 200, 200), dtype=np.uint8)
    assert not measure_drift(before, after).shift.any()


def test_touching_cells_are_parted_midway_and_a_plateau_is_one_peak():
    logits = np.full((20, 40), -9, np.float32)
    logits[10, 9:11] = logits[10, 29] = 2
    centres = find_peaks(logits, 0.0)[:, :2].copy()
    np.testing.assert_allclose(centres, [[9.5, 10], [29, 10]])
    foreground = np.zeros((20, 40), bool)
    foreground[5:15] = True
    regions = grow_regions(foreground, centres)
    areas, elongations = measure_regions(regions, 2)
    assert areas.tolist() == [200, 200]
    assert elongations == pytest.approx(2, abs=0.02)
    assert sorted(map(tuple, trace_outlines(regions, 2)[1])) == [(20, 5), (20, 14), (39, 5), (39, 14)]


def test_hog_holds_the_direction_of_edges_whatever_their_sign():
    ramp = np.tile(np.arange(SIDE, dtype=float), (SIDE, 1))
    assert (hog(ramp).reshape(9, 6).argmax(axis=1) == 0).all()
    assert (hog(ramp.T.copy()).reshape(9, 6).argmax(axis=1) == 3).all()
    np.testing.assert_allclose(hog(-ramp), hog(ramp), atol=1e-6)


def test_a_patch_turns_with_the_daughters():
    image = np.random.default_rng(0).integers(0, 255, (41, 41), dtype=np.uint8)
    turned = np.rot90(image).copy()
    level = describe_patches(image, image, np.array([[14.0, 20]]), np.array([[26.0, 20]]))
    upright = describe_patches(turned, turned, np.array([[20.0, 26]]), np.array([[20.0, 14]]))
    np.testing.assert_allclose(level, upright, atol=1e-6)
