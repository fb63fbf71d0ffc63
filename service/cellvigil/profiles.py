"""The kinds of experiment, and the scale at which each is analysed."""

from typing import Literal

ProfileName = Literal["adherent", "classic", "suspension", "wound", "myotube", "fluorescence"]
HIDE_DEATH = ("fluorescence", "wound")  # nuclei, and cells in a sheet, show it only by a stain
CELL_PX = 16.25  # the diameter of a typical cell, once its image is resampled
_PIXEL_UM = {"suspension": 0.75, "fluorescence": 1.0}


def model_pixel_um(profile: str | None) -> float:
    return _PIXEL_UM.get(profile or "", 1.6)
