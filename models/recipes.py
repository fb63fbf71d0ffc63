"""Rebuilds the model of a profile other than `adherent`, from the simulator and the data that README.md lists.

    python models/recipes.py PROFILE DATA OUT

Each takes a few minutes on one core, and uses the same learners as `cellvigil train`.
"""

import argparse
from dataclasses import replace
from pathlib import Path

import numpy as np
from msgspec import structs

from cellvigil.analysis.imaging.flatfield import quantise
from cellvigil.learning.clips import Clip
from cellvigil.learning.links import LinkLearner
from cellvigil.learning.material import Material
from cellvigil.learning.movies import LabelledMovie, read_labelled_set
from cellvigil.learning.scoring import points
from cellvigil.learning.simulated import shoot, shoot_area
from cellvigil.learning.stills import Still
from cellvigil.learning.teaching import learn
from cellvigil.model import Method, Model, blank_weights, load_model, shipped_model
from cellvigil.simulation.culture import HOUR
from cellvigil.simulation.fluorescence import FluorescentScene
from cellvigil.simulation.monolayers import MyotubeScene, WoundScene
from cellvigil.simulation.scenes import random_scene
from cellvigil.simulation.suspension import suspension_scene


def taught(model: Model, stills: list = (), clips: list = (), masks: list = ()) -> Model:
    return learn(Method(model, 3600, 3 * 3600), Material(stills, clips, masks), None, print)[0]


def untracked(stills: list[Still]) -> list[Still]:
    return [replace(still, tracks=None) for still in stills]


def real(movie: LabelledMovie) -> Material:
    """A healthy one: it has no deaths."""
    footage, stills = [(n, quantise(frame.contrast.astype(np.float32))) for n, frame in enumerate(movie.frames)], []
    for (_, image), frame in zip(footage, movie.frames, strict=True):
        yes = np.ones(len(frame.centres), bool)
        stills.append(Still([image] * 3, frame.centres, yes, yes, True))
    firsts = [[(movie.spans[d][0], *movie.centre(d, movie.spans[d][0])) for d in ds] for ds in movie.daughters.values()]
    events = {"mitosis": points([(min(ds)[0], *np.mean(ds, axis=0)[1:]) for ds in firsts]), "death": points([])}
    whole = range(len(footage))
    clips = [
        Clip(footage, movie.interval_s, k, e, np.ones(len(e), bool), whole, True, True, 0) for k, e in events.items()
    ]
    return Material(stills, clips, [])


def classic(data: Path) -> Model:
    movies = []
    for seed in range(36):
        scene = random_scene(300, 12 * HOUR, 20_000 + seed)
        scene.culture.cells, scene.culture.death_rate = (
            [cell for cell in scene.culture.cells if not cell.decay],
            0.03 / HOUR,
        )
        movies.append(shoot("classic", scene, 30, (300, 600, 600, 900)[seed % 4]))
    (psc,) = map(real, read_labelled_set(data / "psc", "silver", [range(100, 195)]))
    others = map(real, read_labelled_set(data / "usiigaci", "masks", [range(i, i + 1) for i in range(1, 45, 2)]))
    stills = [movie.stills[15] for movie in movies] + psc.stills[::8] + [other.stills[0] for other in others]
    stills = [replace(still, tracks=None, radii=None) for still in stills]
    return taught(Model(b"", blank_weights("classic")), stills, [clip for m in (*movies, psc) for clip in m.clips])


def suspension(_: Path) -> Model:
    movies = []
    for seed in range(90):
        scene, interval_s = suspension_scene((150, 150), seed), (60, 120, 300, 300, 600)[seed % 5]
        scene.culture.death_rate = 0.08 / HOUR
        for cell in scene.culture.cells:
            cell.remaining /= 2  # for more divisions
        movies.append(shoot("suspension", scene, min(90, 18_000 // interval_s), interval_s))
    stills = untracked([movie.stills[frame] for movie in movies for frame in (10, 20, -1)])
    return taught(Model(b"", blank_weights("suspension", "four-hcrfs")), stills, [c for m in movies for c in m.clips])


def fluorescence(_: Path) -> Model:
    stills, tracked, clips = [], [], []
    for seed in range(72):
        is_intravital = seed % 4 == 0
        scene = FluorescentScene((260, 260), seed, is_intravital)
        interval_s = 30 if is_intravital else (300, 600, 900, 1800, 1800)[seed % 5]
        movie = shoot("fluorescence", scene, 20, interval_s, name=str(seed))
        stills += movie.stills[6::12]
        tracked += movie.stills[:8]
        clips.append(movie.clips[0])
    for seed in range(100, 400):
        stills += shoot("fluorescence", FluorescentScene((260, 260), seed, seed % 2 == 0), 1, 3600).stills
    model = taught(Model(b"", blank_weights("fluorescence")), untracked(stills))
    return taught(LinkLearner(model, tracked).fit(model, None), clips=clips)


def wound(_: Path) -> Model:
    adherent, masks = load_model(shipped_model("adherent")), []
    for seed in range(90):
        scene = WoundScene((700, 600), seed)
        scene.width_um *= (1, 1, 0.5, 0.25, -1)[seed % 5]
        masks.append(shoot_area("wound", scene))
    return taught(Model(adherent.network, structs.replace(adherent.weights, profile="wound")), masks=masks)


def myotube(_: Path) -> Model:
    scenes = [MyotubeScene((600, 600), seed) for seed in range(120)]
    for scene in scenes[::8]:
        scene.maturity = 0
    return taught(Model(b"", blank_weights("myotube")), masks=[shoot_area("myotube", scene) for scene in scenes])


if __name__ == "__main__":
    recipes = {recipe.__name__: recipe for recipe in (classic, suspension, fluorescence, wound, myotube)}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("profile", choices=recipes)
    parser.add_argument("data", type=Path)
    parser.add_argument("out", type=Path)
    options = parser.parse_args()
    model = recipes[options.profile](options.data)
    Model(b"", model.weights).save(options.out)  # the model for wounds shares the network for adherent cells
