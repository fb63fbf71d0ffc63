"""Teaches a network new cells by training all of it further. Needs the `train` extra."""

from collections.abc import Sequence

import cv2
import numpy as np
import torch
from onnx import numpy_helper
from torch import nn

from cellvigil.analysis.imaging.flatfield import contrast_of
from cellvigil.errors import CellvigilError
from cellvigil.learning.centres import best_zoomed
from cellvigil.learning.grafting import Graph
from cellvigil.learning.movies import UNKNOWN, LabelledFrame, LabelledMovie, film
from cellvigil.learning.network import UNet, train
from cellvigil.learning.stills import Still, fold_of, match_radius
from cellvigil.model import Model
from cellvigil.simulation.culture import HOUR
from cellvigil.simulation.scenes import random_scene

STEPS, _RATE, _REHEARSALS = 600, 1.5e-3, 24


class Tuner:
    """Simulated movies are rehearsed alongside, so that the network keeps what dots say nothing of."""

    def __init__(self, model: Model, stills: Sequence[Still]) -> None:
        if Graph(model.network).is_grafted:
            raise CellvigilError("A model from quick training cannot be fine-tuned. Leave out --model, or --fine-tune.")
        if len(Graph(model.network).convolutions()) != len(list(_without_batch_norm(UNet()).parameters())):
            raise CellvigilError(
                "A network of an earlier release cannot be fine-tuned. Leave out --model, or --fine-tune."
            )
        self._model, self._stills = best_zoomed(model, stills), stills
        self._simulated = [film(random_scene(256, 8 * HOUR, seed), 12, 600) for seed in range(_REHEARSALS)]

    def fit(self, model: Model, kept_back: int | None) -> Model:
        graph, network = Graph(self._model.network), _without_batch_norm(UNet())
        pairs = list(zip(graph.convolutions(), network.parameters(), strict=True))
        for constant, parameter in pairs:
            parameter.data = torch.from_numpy(numpy_helper.to_array(constant).copy())
        movies = [self._movie(still, kept_back) for still in self._stills]
        rates = np.interp(np.arange(STEPS), [0, STEPS / 20, STEPS], [0, _RATE, 0])
        train(network, [(0.7, movies), (0.3, self._simulated)], rates, seed=0)
        for constant, parameter in pairs:
            constant.CopyFrom(numpy_helper.from_array(parameter.detach().contiguous().numpy(), constant.name))
        return self._model.with_network(graph.serialised())

    def _movie(self, still: Still, kept_back: int | None) -> LabelledMovie:
        zoom, radius = self._model.weights.zoom, match_radius(self._stills)
        contrast = cv2.resize(contrast_of(still.images[0]), None, fx=zoom, fy=zoom)
        labelled, dots = np.full(contrast.shape, still.is_complete, np.uint8), (still.dots + 0.5) * zoom - 0.5
        for x, y in np.rint(dots).astype(int).tolist():
            cv2.circle(labelled, (x, y), round(radius * zoom), (1,), -1)
        is_taught = fold_of(np.indices(contrast.shape)[::-1].transpose(1, 2, 0) / zoom) != kept_back
        dots = dots[still.answers & (fold_of(still.dots) != kept_back)]
        radii, unknown = np.full(len(dots), radius * zoom), np.full(len(dots), UNKNOWN)
        frame = LabelledFrame(
            contrast, None, (labelled > 0) & is_taught, np.arange(len(dots)) + 1, dots, radii, unknown, unknown
        )
        return LabelledMovie([frame], 600.0)


def _without_batch_norm(network: UNet) -> UNet:
    """As it was exported: each normalisation is folded into the bias and the weights before it."""
    for layer in [module for module in network.modules() if isinstance(module, nn.Sequential)]:
        if isinstance(convolution := layer[0], nn.Conv2d) and isinstance(layer[1], nn.BatchNorm2d):
            convolution.bias, layer[1] = nn.Parameter(torch.zeros(convolution.out_channels)), nn.Identity()
    return network
