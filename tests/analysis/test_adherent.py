"""The whole profile, with the shipped model, on simulated movies that it was not trained on."""

import subprocess
import sys
from collections import Counter
from pathlib import Path

import cv2
import numpy as np
import pytest
from scipy.spatial.distance import cdist

from cellvigil.alerts.imaging import Imaging
from cellvigil.analysis.imaging.flatfield import MODEL_PIXEL_UM
from cellvigil.codec import pack
from cellvigil.messages import Candidate, Death, FrameReport, Mitosis, Tracks
from cellvigil.runtime.workers import step
from cellvigil.simulation.culture import CellLine, Culture
from cellvigil.simulation.optics import Optics
from cellvigil.simulation.scenes import Scene, plain_scene
from cellvigil.simulation.specimen import Material
from helpers import PIXEL_UM, analyse, exposure

ZOOM = MODEL_PIXEL_UM / PIXEL_UM


@pytest.fixture(scope="module")
def messages(analysis, movie):
    return analyse(analysis, movie)


def of(kind, messages):
    return [message for message in messages if isinstance(message, kind)]


def final_tracks(messages):
    return [message for message in of(Tracks, messages) if message.final]


def matched(events, true):
    """How many of the true (frame, x, y) have an event within 3 frames and 12 px."""
    return sum(any(abs(e.frame - t) <= 3 and np.hypot(e.x - x, e.y - y) < 12 for e in events) for t, x, y in true)


def test_cells_are_found_where_they_are(messages, culture):
    for found, true in zip(final_tracks(messages), culture[1].frames, strict=True):
        distance = cdist((true.centres + 0.5) * ZOOM - 0.5, np.column_stack([found.x, found.y]))
        assert np.median(distance.min(axis=1)) < 1.5
        assert (distance.min(axis=1) < 8).mean() > 0.88
        assert (distance.min(axis=0) < 8).mean() > 0.88


def test_divisions_and_deaths_are_the_true_ones(messages, culture):
    truth = culture[1]
    births = [(truth.spans[m][1] + 1, *truth.centre(m, truth.spans[m][1]) * ZOOM) for m in truth.daughters]
    deaths = {}
    for index, frame in enumerate(truth.frames):
        for track, centre in zip(frame.tracks[frame.dead == 1], frame.centres[frame.dead == 1], strict=True):
            deaths.setdefault(track, (index, *centre * ZOOM))
    for kind, true in ((Mitosis, births), (Death, list(deaths.values()))):
        assert len(true) >= 5
        assert 2 * matched(of(kind, messages), true) / (len(true) + len(of(kind, messages))) >= 0.8


def test_events_agree_with_the_tracks(messages):
    lives = {}
    for cells in final_tracks(messages):
        assert len(set(cells.track)) == len(cells.track)
        for track, state in zip(cells.track, cells.state, strict=True):
            lives.setdefault(track, {})[cells.frame] = state
    for birth in of(Mitosis, messages):
        assert max(lives[birth.track]) == birth.frame - 1
        assert [min(lives[daughter]) for daughter in birth.daughters] == [birth.frame] * 2
        assert birth.decided_frame == min(birth.frame + 6, 35)
    for death in of(Death, messages):
        assert all((state == "dead") == (frame >= death.frame) for frame, state in lives[death.track].items())
        assert death.decided_frame - death.frame <= 18
    assert max(Counter(death.track for death in of(Death, messages)).values()) == 1


def test_each_candidate_is_announced_in_its_own_frame_and_then_judged_once(messages):
    histories = {}
    for candidate in of(Candidate, messages):
        histories.setdefault(candidate.id, []).append(candidate)
    assert {history[0].kind for history in histories.values()} == {"rounding", "birth"}
    for announced, verdict in histories.values():
        assert (announced.status, announced.decided_frame) == ("announced", announced.frame)
        assert verdict.status in ("confirmed", "retracted")
    confirmed = {c.id for c in of(Candidate, messages) if (c.kind, c.status) == ("birth", "confirmed")}
    assert confirmed == {birth.candidate for birth in of(Mitosis, messages)}


def test_most_provisional_ids_become_the_final_ones(messages):
    cells = [
        {(m.frame, *cell) for m in of(Tracks, messages) if m.final == final for cell in zip(m.track, m.x, strict=True)}
        for final in (False, True)
    ]
    assert len(cells[0] & cells[1]) > 0.85 * len(cells[1])


@pytest.mark.parametrize("length", [9, 20, 31])
def test_cutting_the_movie_short_changes_no_event_decided_before_its_end(analysis, movie, messages, length):
    def decided(messages):
        return [m for m in of(Mitosis | Death, messages) if m.decided_frame < length - 1]

    assert decided(analyse(analysis, movie[:length])) == decided(messages)


def test_saving_the_state_between_frames_changes_nothing(analysis, movie, messages):
    saved, again = None, []
    for work in [*(exposure(image, frame) for frame, image in enumerate(movie)), None]:
        outcome = step(analysis, saved, work)
        saved, again = outcome.state, again + outcome.messages
    assert again == messages


def test_corpses_that_were_there_from_the_start_are_no_deaths(analysis, movie):
    messages = analyse(analysis, [movie[-1] + frame for frame in range(8)])
    assert final_tracks(messages)[0].state.count("dead") >= 3
    assert not of(Death, messages)


@pytest.mark.parametrize("cells", [0, 1, 2])
@pytest.mark.parametrize("frames", [1, 2, 9])
def test_few_cells_and_few_frames_are_normal(analysis, cells, frames):
    scene = Scene(Culture(CellLine(), (208, 208), cells, 9), Material(), Optics(debris_per_mm2=0), 9)
    messages = analyse(analysis, [scene.snap()[0] for _ in range(frames)])
    assert [m.track for m in final_tracks(messages)] == [list(range(1, cells + 1))] * frames
    assert not of(Mitosis | Death, messages)


@pytest.mark.parametrize("shape", [(1, 2), (3, 500), (17, 15)])
def test_tiny_images_are_analysed(analysis, shape):
    images = np.random.default_rng(0).integers(1000, 1020, (3, *shape)).astype(np.uint16)
    assert [report.status for report in of(FrameReport, analyse(analysis, images))] == ["analysed"] * 3


def lasting_tracks(messages):
    tracks = final_tracks(messages)
    return len(set(tracks[0].track) & set(tracks[-1].track))


@pytest.mark.parametrize(
    ("spoil", "reason"),
    [
        (np.zeros_like, "blank"),
        (lambda image: image // 20, "dark"),
        (lambda image: image[5:], "damaged"),
        (lambda image: cv2.GaussianBlur(image, (0, 0), 5), "blurred"),
        (lambda image: np.minimum(image * (4200 / np.median(image)), 4095).astype(np.uint16), "saturated"),
        (lambda image: image[::-1].copy(), "wrong place"),
    ],
)
def test_tracks_bridge_a_rejected_frame(analysis, movie, spoil, reason):
    messages = analyse(analysis, [*movie[:5], spoil(movie[5]), *movie[6:10]])
    assert [(r.frame, r.reason.partition(":")[0]) for r in of(FrameReport, messages) if r.reason] == [(5, reason)]
    assert lasting_tracks(messages) >= lasting_tracks(analyse(analysis, movie[:10])) - 1


def test_a_repeated_frame_is_rejected_however_often(analysis, movie):
    reasons = [r.reason.partition(":")[0] for r in of(FrameReport, analyse(analysis, movie[[0, 1, 1, 1, 1, 1, 1, 2]]))]
    assert reasons == ["", "", *["repeated"] * 5, ""]


@pytest.mark.parametrize(
    ("change", "keeps_tracks"),
    [
        (lambda image: image // 8, True),
        (lambda image: cv2.GaussianBlur(image, (0, 0), 3.5), True),
        (lambda image: image[::-1].copy(), False),
    ],
    ids=["a new lamp setting", "a new focus", "a moved plate"],
)
def test_a_lasting_change_is_the_new_normal_and_kills_no_cell(analysis, movie, messages, change, keeps_tracks):
    changed = analyse(analysis, [*movie[:20], *map(change, movie[20:])])
    assert [r.frame for r in of(FrameReport, changed) if r.reason] == [20, 21, 22]
    before, after = (set(m.track) for m in final_tracks(changed)[19:21])
    assert len(before & after) > 0.6 * len(before) if keeps_tracks else not before & after
    assert len(of(Death, changed)) <= len(of(Death, messages)) + 1


def test_a_dead_lamp_is_never_the_new_normal(analysis, movie):
    noise = np.random.default_rng(0).poisson(100, (8, *movie.shape[1:])).astype(np.uint16)
    statuses = [r.status for r in of(FrameReport, analyse(analysis, [*movie[:3], *noise, movie[4]]))]
    assert statuses == ["analysed"] * 3 + ["rejected"] * 8 + ["analysed"]


def test_a_focus_that_drifts_away_raises_one_alert_until_it_is_back(analysis, movie):
    blurs = [*np.linspace(0.1, 6, 20), 0.1, 0.1]
    images = [cv2.GaussianBlur(image, (0, 0), blur) for image, blur in zip(movie, blurs, strict=False)]
    rules = Imaging()
    alerts = [alert for report in of(FrameReport, analyse(analysis, images)) for alert in rules.add(report, 1)]
    assert [(alert.rule, alert.state) for alert in alerts] == [("focus_lost", "firing"), ("focus_lost", "resolved")]


def test_frame_numbers_need_not_start_at_zero_or_be_consecutive(analysis, movie):
    state = analysis.start(600.0)
    steps = [analysis.step(state, exposure(movie[t], 100 + t)) for t in (0, 1, 2, 5, 6, 7)] + [analysis.flush(state)]
    messages = [message for step in steps for message in step]
    assert [m.frame for m in final_tracks(messages)] == [100, 101, 102, 105, 106, 107]
    assert lasting_tracks(messages) > 0.8 * len(final_tracks(messages)[0].track)


def test_track_ids_go_past_65535(analysis, movie):
    state = analysis.start(600.0)
    state.lineage.last_id = 65_530
    analysis.step(state, exposure(movie[0], 0))
    (cells,) = final_tracks(step(analysis, pack(state), None).messages)
    assert cells.track == list(range(65_531, 65_531 + len(cells.x)))


def test_tracks_survive_a_stage_jump_and_positions_stay_as_acquired(analysis, movie):
    messages = analyse(analysis, [image[:, :280] for image in movie[:4]] + [image[:, 40:] for image in movie[4:8]])
    before, after = (dict(zip(m.track, m.x, strict=True)) for m in final_tracks(messages)[3:5])
    staying = [track for track, x in before.items() if x > 55]
    assert np.mean([track in after for track in staying]) > 0.9
    assert np.median([before[track] - after[track] for track in staying if track in after]) == pytest.approx(
        40, abs=1.5
    )


def test_the_state_does_not_grow_with_the_run(analysis, movie):
    state, sizes = analysis.start(600), []
    for frame in range(120):
        analysis.step(state, exposure(movie[abs(frame % 10 - 5)][:160, :160], frame))
        sizes.append(len(pack(state)))
    assert sizes[119] < 1.05 * sizes[39]


def test_nothing_is_compiled_after_the_analysis_is_prepared(analysis, movie, tmp_path):
    np.save(tmp_path / "movie.npy", movie)
    script = """
import gc, sys, numba, numpy as np
from helpers import exposure
from cellvigil.analysis.profiles import prepare
from cellvigil.runtime.daemon import method_of
from cellvigil.runtime.workers import step
from cellvigil.settings import Settings
analysis, saved = prepare(method_of(Settings())), None
kernels = [o for o in gc.get_objects() if type(o) is numba.core.registry.CPUDispatcher]
before = {kernel: set(kernel.signatures) for kernel in kernels}
for frame, image in enumerate(np.load(sys.argv[1])):
    saved = step(analysis, saved, exposure(image, frame)).state
step(analysis, saved, None)
print([(kernel, kernel.signatures) for kernel in kernels if set(kernel.signatures) != before[kernel]])
"""
    arguments = [sys.executable, "-c", script, tmp_path / "movie.npy"]
    assert subprocess.check_output(arguments, cwd=Path(__file__).parents[1], text=True) == "[]\n"


@pytest.mark.parametrize("minutes", [2, 120])
def test_deaths_are_found_at_short_and_long_intervals(analysis, minutes):
    scene, images = plain_scene((224, 224), 25, seed=7), []
    scene.culture.death_rate = (0.25 if minutes == 2 else 0.04) / 3600
    for _ in range(70 if minutes == 2 else 8):
        images.append(scene.snap()[0])
        scene.culture.advance(60 * minutes)
    true = sum(time <= 60 * minutes * (len(images) - 1) for time, _ in scene.culture.deaths)
    assert true >= 5
    assert len(of(Death, analyse(analysis, images, interval_s=60.0 * minutes))) == pytest.approx(true, rel=0.3)


def test_little_of_the_dirt_in_an_empty_field_passes_for_cells(analysis):
    scene = Scene(Culture(CellLine(), (500, 500), 0, 9), Material(), Optics(debris_per_mm2=400), 9)  # about 100 pieces
    messages = analyse(analysis, [scene.snap()[0] for _ in range(9)])
    assert len(final_tracks(messages)[-1].track) <= 15
    assert not of(Mitosis | Death, messages)


@pytest.mark.parametrize(
    ("line", "material"),
    [
        (CellLine(round_radius=13, spread_radius=32, spikes=0.6), Material(vesicles=0.6, clouds=0.3, adhesions=0.5)),
        (CellLine(fibres=3, bending=0.1), Material(spread_phase=1)),
        (CellLine(spread_radius=24, elongation=1.4), Material(spread_phase=1, lamella=0.6, ruffles=1)),
    ],
    ids=["large", "branched", "veiled"],
)
def test_a_cell_of_many_parts_is_counted_once_among_debris(analysis, line, material):
    optics = Optics(clumps_per_mm2=60, flakes_per_mm2=500, floaters_per_mm2=20, mottle=0.01)
    scene = Scene(Culture(line, (520, 520), 30, 4), material, optics, 4)
    messages = analyse(analysis, [scene.snap()[0] for _ in range(4)])
    assert len(final_tracks(messages)[-1].track) == pytest.approx(30, rel=0.15)


def test_cells_that_the_model_does_not_know_are_called_unfamiliar(analysis, messages):
    assert not any(report.is_unfamiliar for report in of(FrameReport, messages))
    blotches = cv2.GaussianBlur(np.random.default_rng(0).normal(size=(300, 300)), (0, 0), 1)
    (report,) = of(FrameReport, analyse(analysis, [(1000 + 60 * blotches / blotches.std()).astype(np.uint16)]))
    assert report.is_unfamiliar
