"""Takes one image outside the plan, and puts the microscope back as the plan left it."""

import math
import time
from contextlib import ExitStack
from dataclasses import dataclass
from typing import TYPE_CHECKING

from useq import MDAEvent

from cellvigil.errors import CellvigilError
from cellvigil.sources.assembly import Plane

if TYPE_CHECKING:
    from pymmcore_plus import CMMCorePlus

_OFF_UM = 10.0
Preset = tuple[str, str]  # a configuration group, and a name in it


@dataclass(frozen=True)
class View:
    """Where and how an image is taken."""

    event: MDAEvent
    preset: Preset | None
    exposure_ms: float


def take_extra(core: "CMMCorePlus", view: View, last: Preset | None, upcoming: MDAEvent) -> Plane:
    """On the acquisition's thread, between two events. No signal is sent, so no listener or writer sees the image.

    `last` is the preset of the last regular image. The engine only logs faults of the hardware; this raises.
    """
    engine, at = core.mda.engine, view.event
    assert engine
    # The index brings the position's autofocus correction along.
    event = MDAEvent(index=at.index, pos_name=at.pos_name, x_pos=at.x_pos, y_pos=at.y_pos, z_pos=at.z_pos)
    with ExitStack() as undo:
        if at.x_pos is not None and upcoming.x_pos is None:
            x, y = core.getXYPosition()
            undo.callback(lambda: core.setXYPosition(x, y))
        if at.z_pos is not None and upcoming.z_pos is None:
            undo.callback(core.setZPosition, core.getZPosition())
        undo.callback(core.setExposure, core.getExposure())
        if view.preset:
            state = core.getConfigState(*view.preset)
            for was in map(state.getSetting, range(state.size())):
                undo.callback(core.setProperty, was.getDeviceLabel(), was.getPropertyName(), was.getPropertyValue())
            if last:  # the engine does not set a preset that it believes to be set
                undo.callback(core.setConfig, *last)
            core.setConfig(*view.preset)
        core.setExposure(view.exposure_ms)
        undo.callback(engine.teardown_event, event)
        engine.setup_event(event)
        if (
            at.x_pos is not None
            and at.y_pos is not None
            and (off_um := math.dist(core.getXYPosition(), (at.x_pos, at.y_pos))) > _OFF_UM
        ):
            raise CellvigilError(f"the stage is {off_um:.0f} µm off")
        if not (taken := [payload for payload in engine.exec_event(event) if payload]):
            raise CellvigilError("the camera gave no image")
    image, _, meta = taken[0]
    channel = view.preset and {"group": view.preset[0], "config": view.preset[1]}
    about = {**meta, "runner_time_ms": 1000 * core.mda.seconds_elapsed()}
    return Plane(image, event.replace(channel=channel), about, time.time())
