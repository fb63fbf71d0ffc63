"""The listener on the real pymmcore-plus engine."""

import threading

import numpy as np
import pytest
import useq

from cellvigil.simulation.microscope import virtual_microscope
from cellvigil.sources.engine import EngineListener
from helpers import replay_core

TIMES = {"interval": 0.01, "loops": 3}


def acquire(core, events):
    """The frames, each with the number of planes that had been taken when it was delivered, and the planes."""
    parcels, planes = [], []
    listener = EngineListener(core, lambda parcel: parcels.append((parcel.frame, len(planes))), planes.append)
    core.mda.run(events)
    listener.close()
    assert parcels.pop()[0] is None
    return [frame for frame, _ in parcels], [taken for _, taken in parcels], planes


@pytest.mark.parametrize("order", ["tpcz", "tpzc", "ptcz", "tcpz", "ctpz"])
def test_positions_channels_and_z_make_frames_as_soon_as_they_are_whole(core, order):
    core.setProperty("Camera", "Mode", "Noise")
    positions = [{"x": 0, "y": 0, "name": "A1/µ x"}, {"x": 9, "y": 9, "name": "A1/µ x"}]
    plan = {"stage_positions": positions, "channels": ["DAPI", "FITC"], "z_plan": {"range": 2, "step": 1}}
    frames, taken, planes = acquire(core, useq.MDASequence(axis_order=order, time_plan=TIMES, **plan))
    assert sorted((f.stamp.field, f.stamp.frame) for f in frames) == [(p, t) for p in ("p0", "p1") for t in range(3)]
    for frame, count in zip(frames, taken, strict=True):
        own = [p for p in planes if (p.field, p.event.index["t"]) == (frame.stamp.field, frame.stamp.frame)]
        assert planes[count - 1] is own[-1]
        assert (frame.stamp.label, frame.pixel_size_um, frame.interval_s) == ("A1/µ x", 1.0, 0.01)
        for plane in own:
            assert np.array_equal(frame.channels[plane.channel], plane.image) == (plane.event.index["z"] == 1)


def test_a_channel_taken_less_often_delays_nothing(core):
    channels = ["DAPI", {"config": "FITC", "acquire_every": 2}]
    frames, taken, _ = acquire(core, useq.MDASequence(time_plan=TIMES, channels=channels))
    assert [list(frame.channels) for frame in frames] == [["DAPI", "FITC"], ["DAPI"], ["DAPI", "FITC"]]
    assert taken == [2, 3, 5]


def test_tiles_are_fields(core):
    frames, *_ = acquire(core, useq.MDASequence(stage_positions=[(0, 0)], grid_plan={"rows": 1, "columns": 2}))
    assert [frame.stamp.field for frame in frames] == ["p0g0", "p0g1"]


@pytest.mark.parametrize("pixel_type", ["8bit", "16bit", "32bit", "32bitRGB"])
def test_every_pixel_type_becomes_grey(core, pixel_type):
    core.setProperty("Camera", "PixelType", pixel_type)
    frames, *_ = acquire(core, useq.MDASequence(time_plan={"interval": 0, "loops": 2}))  # hardware-sequenced
    assert [frame.channels["0"].shape for frame in frames] == [(48, 64)] * 2
    assert 0 < frames[0].channels["0"].max() < 2**16


def test_events_from_a_queue_are_numbered_as_they_come(core):
    frames, *_ = acquire(core, iter([useq.MDAEvent()] * 3))
    assert [frame.stamp.frame for frame in frames] == [0, 1, 2]


def test_a_failed_snap_costs_only_its_own_plane():
    def picture(event):
        if (event.index["t"], event.index["c"]) == (1, 1):
            raise RuntimeError("the camera did not answer")
        return np.ones((8, 8))

    core = virtual_microscope(picture, (8, 8), "uint16", 1.0)
    for name in ("Phase", "GFP"):
        core.defineConfig("Channel", name)
    frames, *_ = acquire(core, useq.MDASequence(time_plan=TIMES, channels=["Phase", "GFP"]))
    assert [len(frame.channels) for frame in frames] == [2, 1, 2]


def test_stage_coordinates_need_the_cameras_orientation(core):
    sequence = useq.MDASequence(stage_positions=[(300, 600)])
    assert acquire(core, sequence)[0][0].stamp.to_stage is None
    core.setPixelSizeAffine("Res10x", [0, -1, 0, 1, 0, 0])
    affine = np.reshape(acquire(core, sequence)[0][0].stamp.to_stage, (2, 3))
    assert affine @ [31.5 + 10, 23.5, 1] == pytest.approx([300, 610], abs=0.1)


def test_neither_a_stuck_nor_a_failing_receiver_reaches_the_acquisition(movie):
    core, sequence = replay_core(movie[:4])
    release, delivered = threading.Event(), []

    def deliver(parcel):
        release.wait()
        delivered.append(parcel.frame)
        raise RuntimeError("a fault in the receiver")

    listener = EngineListener(core, deliver)
    core.mda.events.frameReady.connect(lambda image: image.fill(0))
    core.mda.run(sequence)
    assert core.mda.status.finish_reason == "completed"
    release.set()
    listener.close()
    np.testing.assert_array_equal([frame.channels["0"] for frame in delivered[:4]], movie[:4])


def test_queued_events_of_several_channels_make_one_frame_for_each_round(core):
    events = [useq.MDAEvent(channel={"config": name}) for _ in range(3) for name in ("DAPI", "FITC")]
    frames, taken, _ = acquire(core, iter(events))
    assert [(frame.stamp.frame, list(frame.channels)) for frame in frames] == [(t, ["DAPI", "FITC"]) for t in range(3)]
    assert taken == [3, 4, 6]


def test_a_failed_stage_move_is_not_analysed_under_the_next_fields_name(movie, monkeypatch):
    core = virtual_microscope(lambda _: movie[0], movie.shape[1:], movie.dtype, 1.3)
    move = core.setXYPosition
    monkeypatch.setattr(core, "setXYPosition", lambda x, y: 1 / 0 if x == 900 else move(x, y))
    frames, _, _ = acquire(core, useq.MDASequence(stage_positions=[(0, 0), (900, 0), (0, 500), (0, 500)]))
    assert [frame.missing and frame.missing[1][:11] for frame in frames] == [None, "wrong place", None, None]
