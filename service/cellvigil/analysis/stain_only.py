"""The analysis of a run whose only channel is a death stain. It knows the dead cells, and nothing of the living."""

import numpy as np
from msgspec import structs

from cellvigil.analysis import reports
from cellvigil.analysis.crf.states import DEAD
from cellvigil.analysis.events.stain import Onset, Stain, measure_glow
from cellvigil.analysis.imaging.drift import measure_drift
from cellvigil.analysis.imaging.quality import brightness_of
from cellvigil.analysis.observation import View
from cellvigil.frames import Exposure
from cellvigil.messages import Death, FrameReport, Message


def step(stain: Stain, exposure: Exposure) -> list[Message]:
    assert exposure.stain is not None
    stamp = exposure.stamp
    glow = measure_glow(exposure.stain, exposure.pixel_size_um)
    picture = glow.picture()
    if stain.image.size:
        stain.origin = stain.origin - measure_drift(stain.image, picture).shift
    stain.image = picture
    view = structs.replace(View.of(stamp, picture, exposure.stain), origin=stain.origin)
    onsets = stain.update(glow, view)
    seen = [spot for spot in stain.spots if spot.last_seen_s == stamp.time_s and not spot.unconfirmed]
    ids, centres = np.array([s.number for s in seen], int), np.array([s.point for s in seen]).reshape(-1, 2)
    return [
        FrameReport(
            **stamp.header(),
            status="analysed",
            dead=len(seen),
            brightness=brightness_of(exposure.stain),
            decided_through=stain.decided_through(stamp.frame),
        ),
        *deaths(onsets, stamp.frame),
        reports.tracks(view, ids, centres, np.zeros(len(ids)), np.full(len(ids), DEAD), final=True),
    ]


def deaths(onsets: list[Onset], newest_frame: int) -> list[Message]:
    return [Death(**o.view.locate(o.point, 1.0, newest_frame), track=o.spot) for o in onsets if o.is_death]
