"""The demo's experiment: four wells, one of which gets a drug."""

from useq import MDAEvent, MDASequence

from cellvigil.arrays import Image
from cellvigil.simulation.culture import HOUR, MINUTE
from cellvigil.simulation.scenes import plain_scene

WELLS = ("A1", "A2", "B1", "B2")
TREATED = "B2"
INTERVAL_S, FRAMES = 10 * MINUTE, 72
DRUG_AT_S, DRUG_DEATH_RATE = 5 * HOUR, 0.2 / HOUR
SHAPE = (448, 512)
_WELL_PITCH_UM = 9000


class DemoPlate:
    def __init__(self, seed: int = 0, profile: str = "adherent") -> None:
        self.interval_s, self.story = INTERVAL_S, profile
        self._scenes = [plain_scene(SHAPE, cells=110, seed=len(WELLS) * seed + number) for number in range(len(WELLS))]
        self.pixel_size_um = self._scenes[0].optics.pixel_size_um

    def sequence(self, seconds_per_frame: float) -> MDASequence:
        """Ten minutes of the cells' time pass in `seconds_per_frame`."""
        positions = [
            {"name": well, "x": _WELL_PITCH_UM * (int(well[1]) - 1), "y": _WELL_PITCH_UM * "AB".index(well[0])}
            for well in WELLS
        ]
        return MDASequence.model_validate(
            {"stage_positions": positions, "time_plan": {"interval": seconds_per_frame, "loops": FRAMES}}
        )

    def picture(self, event: MDAEvent) -> Image:
        scene = self._scenes[event.index["p"]]
        if event.pos_name == TREATED and scene.culture.time >= DRUG_AT_S:
            scene.culture.death_rate = DRUG_DEATH_RATE
        scene.culture.advance(event.index["t"] * INTERVAL_S - scene.culture.time)
        return scene.snap()[0]
