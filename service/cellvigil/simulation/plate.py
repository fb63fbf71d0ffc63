"""The demo's experiments: four wells, one of which gets a drug."""

from collections.abc import Callable
from dataclasses import dataclass

from useq import MDAEvent, MDASequence

from cellvigil.arrays import Image
from cellvigil.simulation.culture import HOUR, MINUTE
from cellvigil.simulation.fluorescence import FluorescentScene
from cellvigil.simulation.monolayers import MyotubeScene, WoundScene
from cellvigil.simulation.scenes import Scene, plain_scene
from cellvigil.simulation.suspension import suspension_scene

WELLS = ("A1", "A2", "B1", "B2")
TREATED = "B2"
FRAMES, DRUG_FRAME = 72, 30
SHAPE = (448, 512)
_WELL_PITCH_UM = 9000


def scene_of(profile: str, shape: tuple[int, int], cells: int, seed: int) -> Scene:
    """A typical one for the profile. Monolayers have as many cells as fit."""

    def size_um(pixel_um: float) -> tuple[float, float]:
        return shape[1] * pixel_um, shape[0] * pixel_um

    if profile == "suspension":
        return suspension_scene(size_um(0.65), seed, cells)
    if profile == "fluorescence":
        return FluorescentScene(size_um(0.65), seed, cells=cells)
    if profile in ("wound", "myotube"):
        return (WoundScene if profile == "wound" else MyotubeScene)(size_um(1.3), seed, 1.3)
    return plain_scene(shape, cells, seed)


def _kill(scene: Scene) -> None:
    scene.culture.death_rate = 0.2 / HOUR


def _arrest(scene: Scene) -> None:
    for cell in scene.culture.cells:
        cell.remaining += 1000 * HOUR * (not cell.roundness)


def _hasten(scene: Scene) -> None:
    if isinstance(scene, WoundScene):
        scene.closure_um_per_h = 70
    elif isinstance(scene, MyotubeScene):
        scene.maturing_per_h = 0.04


@dataclass(frozen=True)
class _Experiment:
    interval_s: float
    cells: int
    drug: Callable[[Scene], None]
    effect: str


_USUAL = _Experiment(10 * MINUTE, 110, _kill, "kills")
_EXPERIMENTS = {
    "suspension": _Experiment(5 * MINUTE, 80, _kill, "kills"),
    "fluorescence": _Experiment(30 * MINUTE, 70, _arrest, "stops division"),
    "wound": _Experiment(10 * MINUTE, 0, _hasten, "speeds up healing"),
    "myotube": _Experiment(HOUR, 0, _hasten, "makes myoblasts fuse"),
}


class DemoPlate:
    def __init__(self, seed: int = 0, profile: str = "adherent") -> None:
        self._experiment = experiment = _EXPERIMENTS.get(profile, _USUAL)
        self._scenes = [scene_of(profile, SHAPE, experiment.cells, len(WELLS) * seed + n) for n in range(len(WELLS))]
        for scene in self._scenes:
            if isinstance(scene, MyotubeScene):
                scene.maturity = 0.1
            elif isinstance(scene, WoundScene):
                scene.width_um, scene.closure_um_per_h = 260, 8
        self.pixel_size_um, self.interval_s = self._scenes[0].optics.pixel_size_um, experiment.interval_s
        self.story = (
            f"Simulating {FRAMES * self.interval_s / HOUR:g} hours of {', '.join(WELLS)}. "
            f"At frame {DRUG_FRAME}, {TREATED} gets a drug that {experiment.effect}."
        )

    def sequence(self, seconds_per_frame: float) -> MDASequence:
        """An interval of the cells' time passes in `seconds_per_frame`."""
        positions = [
            {"name": well, "x": _WELL_PITCH_UM * (int(well[1]) - 1), "y": _WELL_PITCH_UM * "AB".index(well[0])}
            for well in WELLS
        ]
        return MDASequence.model_validate(
            {"stage_positions": positions, "time_plan": {"interval": seconds_per_frame, "loops": FRAMES}}
        )

    def picture(self, event: MDAEvent) -> Image:
        scene, frame = self._scenes[event.index["p"]], event.index["t"]
        if event.pos_name == TREATED and frame > DRUG_FRAME:
            self._experiment.drug(scene)
        scene.advance(self.interval_s * (frame > 0))
        return scene.snap()[0]
