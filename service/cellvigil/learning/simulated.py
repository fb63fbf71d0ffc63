"""Labels from the simulator, in the form that users' labels take."""

import cv2
import numpy as np

from cellvigil.analysis.parts import prepare_image
from cellvigil.learning.areas import Masked
from cellvigil.learning.clips import Clip
from cellvigil.learning.material import Material
from cellvigil.learning.scoring import points
from cellvigil.learning.stills import Still
from cellvigil.simulation.culture import Phase
from cellvigil.simulation.monolayers import MyotubeScene, WoundScene
from cellvigil.simulation.scenes import Scene


def shoot(profile: str, scene: Scene, frames: int, interval_s: float, name: str = "") -> Material:
    """Every frame as a still with tracks, and a complete clip for divisions and one for deaths."""
    material, footage, culture = Material([], [], []), [], scene.culture
    events: dict[str, list[tuple[float, ...]]] = {"mitosis": [], "death": []}
    known, dead = set(culture.parents), {track for _, track in culture.deaths}
    for frame in range(frames):
        scene.advance(interval_s)
        image = prepare_image(profile, scene.snap()[0], scene.optics.pixel_size_um)[0]
        scale = image.shape[1] / culture.size[0]
        places = {cell.track: cell.position * scale - 0.5 for cell in culture.cells}
        for mother in {culture.parents[track] for track in places.keys() - known} if frame else ():
            events["mitosis"].append(
                (frame, *np.mean([at for t, at in places.items() if culture.parents[t] == mother], 0))
            )
        corpses = {cell.track for cell in culture.cells if cell.phase is Phase.DEAD}
        events["death"] += [(frame, *places[track]) for track in corpses - dead if frame]
        known, dead, yes = set(culture.parents), corpses, np.ones(len(places), bool)
        footage.append((frame, image))
        images, dots = [footage[max(frame - back, 0)][1] for back in range(3)], np.reshape([*places.values()], (-1, 2))
        material.stills.append(
            Still(images, dots, yes, yes, True, (name, frame), [*map(str, places)], scene.radii() * scale)
        )
    for kind, rows in events.items():
        yes = np.ones(len(rows), bool)
        material.clips.append(Clip(footage, interval_s, kind, points(rows), yes, range(frames), True, True, 0))
    return material


def shoot_area(profile: str, scene: WoundScene | MyotubeScene) -> Masked:
    image = prepare_image(profile, scene.snap()[0], scene.optics.pixel_size_um)[0]
    return Masked(
        image, cv2.resize(scene.area.astype(np.float32), image.shape[::-1], interpolation=cv2.INTER_AREA) > 0.5
    )
