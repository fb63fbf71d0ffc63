"""Results steer the real engine."""

import threading
from types import SimpleNamespace

import numpy as np
import pytest
import tifffile
import useq
from pymmcore_plus import CMMCorePlus

import cellvigil
from cellvigil.client import control
from cellvigil.runtime.acquisition import load_reactions, run_acquisition
from cellvigil.runtime.daemon import Daemon
from cellvigil.settings import make_settings
from cellvigil.simulation.culture import MINUTE
from cellvigil.simulation.microscope import virtual_microscope
from cellvigil.simulation.scenes import plain_scene
from cellvigil.sources.closed_loop import ClosedLoop
from helpers import PIXEL_UM, eventually, free_addresses, table, tables


def loop_file(folder, text):
    (folder / "loop.toml").write_text(text)
    return folder / "loop.toml"


def extras(folder):
    paths = sorted(folder.rglob("*ms.tif"))
    with_metadata = [tifffile.TiffFile(path) for path in paths]
    read = [SimpleNamespace(image=file.asarray(), **file.shaped_metadata[0]) for file in with_metadata]
    for file in with_metadata:
        file.close()
    return read


def one_division():
    """Images at 10 minutes, each with whether a cell is pinching in. Every third makes the regular movie."""
    scene = plain_scene((192, 192), cells=10, seed=3)
    for cell in scene.culture.cells:
        cell.remaining = float("inf")
    mother = min(scene.culture.cells, key=lambda cell: np.hypot(*(cell.position - scene.culture.size / 2)))
    mother.remaining, steps = 35 * MINUTE, []
    for step in range(12):
        if step == 5:
            mother.remaining = 24 * MINUTE  # rounded at step 6, pinched at step 7 and divided at step 8
        steps.append((scene.snap()[0], any(cell.pinch > 0 for cell in scene.culture.cells)))
        scene.culture.advance(10 * MINUTE)
    return steps


def test_extra_images_catch_a_division_that_the_plan_misses_and_change_no_table(analysis, tmp_path):
    steps, shown, regular = one_division(), [-1], []
    assert [step for step, (_, is_pinched) in enumerate(steps) if is_pinched] == [7]

    def picture(event):
        planned = 3 * event.index["t"]
        shown.append(planned if planned > shown[-1] else min(shown[-1] + 1, planned + 2))
        return steps[shown[-1]][0]

    core = virtual_microscope(picture, (192, 192), "uint16", PIXEL_UM)
    core.mda.events.frameReady.connect(lambda image: regular.append(image))
    loop = loop_file(tmp_path, "[[react]]\non = 'rounding'\nimages = 2\nevery = '0.1s'")
    (tmp_path / "run.toml").write_text("pixel-size = 1.25")
    addresses = free_addresses("replay", "intake")
    with (
        Daemon(make_settings({"out": tmp_path / "out", "interval": "30min"} | addresses)),
        cellvigil.attach(
            core, addresses["intake"], closed_loop=loop, extra=tmp_path / "extra", run_config=tmp_path / "run.toml"
        ) as handle,
    ):

        def events():
            yield from (useq.MDAEvent(index={"t": t}) for t in range(3))
            handle.flush()  # however slow this computer is, the candidate is known when the wait begins
            yield useq.MDAEvent(index={"t": 3}, min_start_time=core.mda.event_seconds_elapsed() + 2.5)

        core.mda.run(events())
    run = tmp_path / "out" / handle.runs[0]
    np.testing.assert_array_equal([e.image for e in extras(tmp_path / "extra" / run.name)], [steps[7][0], steps[8][0]])
    np.testing.assert_array_equal(regular, [image for image, _ in steps[::3]])
    assert table(run, "marks")[-1]["text"] == "closed loop: 2 of 2 extra images saved for rounding in p0 at frame 2."
    tifffile.imwrite(tmp_path / "regular.tif", regular, photometric="minisblack")
    cellvigil.analyze(tmp_path / "regular.tif", tmp_path / "plain", pixel_size=1.25, interval="30min")
    assert tables(run) == tables(tmp_path / "plain")


def test_an_alert_pauses_acquire_until_it_is_resumed(analysis, tmp_path):
    core = virtual_microscope(lambda _: np.zeros((64, 64)), (64, 64), "uint16", PIXEL_UM)
    reactions = load_reactions(loop_file(tmp_path, "[[react]]\non = 'frames_rejected'\npause = true"), core)
    # The alert comes with the fourth frame, within the half second in which the engine overlooks a pause.
    sequence, heard = useq.MDASequence(time_plan={"interval": 0.25, "loops": 8}), []
    replay = free_addresses("replay")["replay"]
    with Daemon(make_settings({"out": tmp_path, "interval": "10min", "replay": replay}), heard.append) as daemon:
        with pytest.raises(cellvigil.CellvigilError, match="no paused acquisition"):
            control.resume(replay)
        arguments = daemon, core, sequence, threading.Event(), True, None, reactions
        (thread := threading.Thread(target=run_acquisition, args=arguments)).start()
        eventually(lambda: any(isinstance(m, cellvigil.Mark) for m in heard))
        assert core.mda.is_paused()
        assert sum(isinstance(m, cellvigil.FrameReport) for m in heard) <= 5
        control.resume(replay)
        thread.join()
    assert [row["text"] for row in table(tmp_path, "marks")] == [
        "closed loop: the run is paused for frames_rejected in p0 at frame 3.",
        "closed loop: the run is resumed.",
    ]
    assert len(table(tmp_path, "frames")) == 8


def steer(core, folder, text, interval_s, loops=2):
    """Two fields, the first of which has an alert at once. Gives the marks, and each regular image's circumstances."""
    marks, regular = [], []

    def deliver(parcel):
        if parcel.mark:
            marks.append(parcel.mark)
        elif parcel.frame and (parcel.frame.stamp.field, parcel.frame.stamp.frame) == ("p0", 0):
            about = {"rule": "death_surge", "scope": "p0", "state": "firing", "frame": 0, "time_s": 0, "message": ""}
            loop.hear(cellvigil.Alert(run=parcel.run, **about))

    def note(_, event):
        late_s = core.mda.event_seconds_elapsed() - event.min_start_time
        regular.append((core.getCurrentConfig("Channel"), core.getExposure(), late_s))

    core.mda.events.frameReady.connect(note)
    loop = ClosedLoop(core, deliver, None, load_reactions(loop_file(folder, text), core), lambda _: folder)
    plan = {"channels": ["DAPI"], "stage_positions": [(0, 0, 5), (40, 0, 9)]}
    core.mda.run(useq.MDASequence(time_plan={"interval": interval_s, "loops": loops}, **plan))
    loop.close()
    assert core.mda.status.finish_reason == "completed"
    return marks, regular


SURGE = "[[react]]\non = 'death_surge'\nimages = 5\nevery = '0.1s'\n"


def test_another_channel_within_the_budget_leaves_the_plan_as_it_was(core, tmp_path):
    seen, snap = [], core.snapImage
    core.snapImage = lambda: (seen.append(core.getCurrentConfig("Channel")), snap())
    marks, regular = steer(core, tmp_path, f"light-budget-ms = 50\n{SURGE}channel = 'FITC'\nexposure-ms = 20", 3)
    assert seen == ["DAPI", "DAPI", "FITC", "FITC", "DAPI", "DAPI"]
    assert [(e.exposure_ms, round(e.position["x"]), e.position["z"]) for e in extras(tmp_path / "FITC" / "p0")] == [
        (20, 0, 5)
    ] * 2
    assert marks == [
        "closed loop: 2 of 5 extra images saved for death_surge in p0 at frame 0: its light budget is spent."
    ]
    assert [(channel, exposure) for channel, exposure, _ in regular] == [("DAPI", 10)] * 4
    assert regular[2][2] < 0.5


def test_a_plan_without_free_time_gets_no_extra_images(core, tmp_path):
    marks, _ = steer(core, tmp_path, SURGE, 0.2, loops=4)
    assert marks == [
        "closed loop: 0 of 5 extra images saved for death_surge in p0 at frame 0: the plan leaves no time for them."
    ]


@pytest.mark.parametrize(
    ("broken", "told"), [("setXYPosition", "the stage is 40 µm off"), ("snapImage", "the camera gave no image")]
)
def test_a_fault_that_the_engine_only_logs_is_journalled(core, tmp_path, broken, told):
    def break_it():
        setattr(core, broken, lambda *_: 1 / 0)

    core.mda.events.awaitingEvent.connect(break_it)
    marks, _ = steer(core, tmp_path, SURGE, 1.7)
    assert marks == [f"closed loop: 0 of 5 extra images saved for death_surge in p0 at frame 0: {told}."]
    assert not extras(tmp_path)


@pytest.mark.parametrize(
    ("text", "complaint"),
    [
        ("", "missing required field `react`"),
        ("[[react]]\non = 'death'", "either images or pause"),
        ("[[react]]\non = 'deaths'\npause = true", "cannot react on 'deaths'"),
        (SURGE.replace("'0.1s'", "10"), "with its unit"),
        (f"{SURGE}exposure = 5", "unknown field `exposure`"),
        (f"{SURGE}channel = 'GFP'", "no preset 'GFP'"),
    ],
)
def test_a_faulty_file_is_refused_before_the_first_exposure(tmp_path, text, complaint):
    with pytest.raises(cellvigil.CellvigilError, match=complaint):
        load_reactions(loop_file(tmp_path, text), CMMCorePlus())
