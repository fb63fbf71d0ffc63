"""A camera and a stage written in Python, on the real pymmcore-plus engine."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
from numpy.typing import DTypeLike
from pymmcore_plus.experimental.unicore import SimpleCameraDevice, UniMMCore, XYStageDevice
from useq import MDAEvent

from cellvigil.arrays import Image


class _Camera(SimpleCameraDevice):
    def __init__(self, picture: Callable[[MDAEvent], Image], shape: tuple[int, ...], dtype: DTypeLike) -> None:
        super().__init__()
        self._picture, self._shape, self._dtype, self._event = picture, shape, np.dtype(dtype), MDAEvent()

    def aim(self, event: MDAEvent) -> None:
        self._event = event

    def get_exposure(self) -> float:
        return 1.0

    def set_exposure(self, exposure: float) -> None:
        """Pictures are as bright as their source makes them."""

    def sensor_shape(self) -> tuple[int, int]:
        return self._shape[0], self._shape[1]

    def dtype(self) -> DTypeLike:
        return self._dtype

    def snap(self, buffer: Image) -> Mapping[str, Any]:
        buffer[:] = self._picture(self._event)
        return {}


class _Stage(XYStageDevice):
    _position = (0.0, 0.0)

    def set_position_um(self, x: float, y: float) -> None:
        self._position = x, y

    def get_position_um(self) -> tuple[float, float]:
        return self._position

    def home(self) -> None:
        self._position = 0.0, 0.0

    def stop(self) -> None:
        """It arrives at once."""

    def set_origin_x(self) -> None:
        self._position = 0.0, self._position[1]

    def set_origin_y(self) -> None:
        self._position = self._position[0], 0.0


def virtual_microscope(
    picture: Callable[[MDAEvent], Image], shape: tuple[int, ...], dtype: DTypeLike, pixel_size_um: float
) -> UniMMCore:
    """A core whose camera shows `picture(event)` for each event: a simulated culture, or a recorded movie."""
    core, camera = UniMMCore(), _Camera(picture, shape, dtype)
    core.loadPyDevice("Camera", camera)
    core.loadPyDevice("Stage", _Stage())
    core.initializeAllDevices()
    core.setCameraDevice("Camera")
    core.setXYStageDevice("Stage")
    core.setAutoShutter(False)
    core.definePixelSizeConfig("Objective")
    core.setPixelSizeUm("Objective", pixel_size_um)
    core.setPixelSizeConfig("Objective")
    assert core.mda.engine is not None
    core.mda.engine.use_hardware_sequencing = False  # a burst would show the first event's picture throughout
    core.mda.events.eventStarted.connect(camera.aim)
    return core
