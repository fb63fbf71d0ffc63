"""The stages that follow the network, fitted from nothing as the recipe does it."""

from cellvigil.analysis.detection.network import Detector
from cellvigil.analysis.pipeline import Pipeline
from cellvigil.learning.examples import view_movie
from cellvigil.learning.fitting import fit_model
from cellvigil.learning.movies import film
from cellvigil.messages import Death, Mitosis
from cellvigil.model import Method, load_model, shipped_model
from cellvigil.simulation.culture import HOUR
from cellvigil.simulation.scenes import random_scene, wild_scene
from helpers import analyse


def test_a_model_fitted_to_a_few_simulations_finds_the_events_of_another(culture, tmp_path):
    network, (movie, truth) = load_model(shipped_model("adherent")).network, culture
    scenes = [make(220, 8 * HOUR, seed) for make in (random_scene, wild_scene) for seed in (70_001, 70_002)]
    for scene in scenes:
        scene.culture.death_rate = 0.08 / HOUR
    fit_model(network, [view_movie(Detector(network), film(scene, 24, 600)) for scene in scenes]).save(tmp_path)
    messages = analyse(Pipeline(Method(load_model(tmp_path), HOUR, 3 * HOUR)), movie)
    for kind, true in ((Mitosis, len(truth.daughters)), (Death, truth.frames[-1].dead.sum())):
        assert 0.7 * true <= sum(isinstance(message, kind) for message in messages) <= 1.3 * true
