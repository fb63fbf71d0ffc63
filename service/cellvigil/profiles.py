"""The kinds of experiment, and what sets each apart. `analysis.parts` has the methods that make them up."""

from typing import Literal, NamedTuple

ProfileName = Literal["adherent", "classic", "suspension", "wound", "myotube", "fluorescence"]
CELL_PX = 16.25  # the diameter of a typical cell, once its image is resampled


class Profile(NamedTuple):
    pixel_um: float = 1.6  # at which it is analysed
    has_cells: bool = True
    is_fluorescent: bool = False
    shows_death: bool = True  # without a stain; nuclei, and cells in a sheet, do not
    moves_as_one: bool = False  # so that positions are also given with the tissue's motion taken out
    is_always_round: bool = False
    daughter_reach_px: float = 18.0  # from her mother, however small that is


PROFILES: dict[str, Profile] = {
    "adherent": Profile(),
    "classic": Profile(),
    "suspension": Profile(pixel_um=0.75, is_always_round=True),
    "wound": Profile(shows_death=False, moves_as_one=True),
    "myotube": Profile(has_cells=False),
    # Chromosomes are small for how far they part.
    "fluorescence": Profile(1.0, is_fluorescent=True, shows_death=False, moves_as_one=True, daughter_reach_px=27.0),
}


def model_pixel_um(profile: str | None) -> float:
    return PROFILES[profile or "adherent"].pixel_um
