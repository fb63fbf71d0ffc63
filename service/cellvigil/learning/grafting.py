"""Reads a network's inner features, and grafts small heads that correct its outputs onto it."""

from collections.abc import Sequence

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

from cellvigil.arrays import Floats

# The U-Net's activations that heads may read, by their order in it, and the pixels between their samples.
FOR_CENTRES = {1: 2, -2: 2, 3: 4, -3: 4, -4: 8}
FOR_TRAITS = {3: 4, -3: 4, -1: 4}


class Graph:
    def __init__(self, network: bytes) -> None:
        self._model = onnx.load_from_string(network)
        self._graph = self._model.graph
        own = [node for node in self._graph.node if not node.output[0].startswith("graft")]
        self._activations = [node.output[0] for node in own if node.op_type == "Relu"]
        self.is_grafted = len(own) < len(self._graph.node)

    def serialised(self) -> bytes:
        network: bytes = self._model.SerializeToString()
        return network

    def convolutions(self) -> list[TensorProto]:
        """The weights and the bias of each, in the order in which they run."""
        constants = {tensor.name: tensor for tensor in self._graph.initializer}
        return [constants[name] for node in self._graph.node if node.op_type == "Conv" for name in node.input[1:]]

    def activation(self, number: int) -> str:
        return str(self._activations[number])

    def add(self, operator: str, *inputs: str | Floats, **attributes: object) -> str:
        """Append a node, and return the name of its output. Arrays become constants."""
        name, names = f"graft{len(self._graph.node)}", []
        for place, value in enumerate(inputs):
            names.append(value if isinstance(value, str) else f"{name}_{place}")
            if not isinstance(value, str):
                self._graph.initializer.append(numpy_helper.from_array(value.astype(np.float32), names[-1]))
        self._graph.node.append(helper.make_node(operator, names, [name], **attributes))  # type: ignore[arg-type]
        return name

    def dense(self, features: str, weights: Floats, bias: Floats | None = None) -> str:
        """The same linear map (inputs, outputs) at every pixel."""
        return self.add("Conv", features, weights.T[:, :, None, None], *([] if bias is None else [bias]))

    def enlarged(self, features: str, factor: float) -> str:
        return (
            features
            if factor == 1
            else self.add("Resize", features, "", np.array([1, 1, factor, factor]), mode="linear")
        )

    def output(self, place: int) -> str:
        return str(self._graph.output[place].name)

    def set_output(self, place: int, name: str) -> None:
        """`place` may be one past the last."""
        if place < len(self._graph.output):
            del self._graph.output[place]
        self._graph.output.insert(place, helper.make_tensor_value_info(name, TensorProto.FLOAT, [None] * 4))


def with_centre_features(network: bytes) -> bytes:
    """The maps of `FOR_CENTRES` follow the usual four outputs."""
    graph = Graph(network)
    for place, number in enumerate(FOR_CENTRES, start=4):
        graph.set_output(place, graph.activation(number))
    return graph.serialised()


def with_centre_head(network: bytes, widths: Sequence[int], layers: Sequence[tuple[Floats, Floats]]) -> bytes:
    """A perceptron on the maps of `FOR_CENTRES`, which have these widths, takes over the output for centres."""
    graph, (first, bias) = Graph(network), layers[0]
    # Enlarging is linear, so the first layer can run on each map at its own resolution.
    parts = [
        graph.enlarged(graph.dense(graph.activation(number), weights, bias / len(widths)), stride / 2)
        for (number, stride), weights in zip(FOR_CENTRES.items(), np.split(first, np.cumsum(widths)[:-1]), strict=True)
    ]
    hidden = graph.add("Sum", *parts)
    for weights, bias in layers[1:]:
        hidden = graph.dense(graph.add("Relu", hidden), weights, bias)
    smooth = graph.add("AveragePool", graph.enlarged(hidden, 2), kernel_shape=[3, 3], pads=[1] * 4)
    graph.set_output(0, smooth)
    return graph.serialised()


def with_trait_features(network: bytes) -> bytes:
    """The maps of `FOR_TRAITS` follow the traits, as if they were more of them."""
    graph = Graph(network)
    graph.set_output(3, graph.add("Concat", graph.output(3), *map(graph.activation, FOR_TRAITS), axis=1))
    return graph.serialised()


def with_trait_head(network: bytes, weights: Floats, bias: Floats) -> bytes:
    """Adds a linear map (features of `FOR_TRAITS`, traits) to the traits."""
    graph = Graph(network)
    features = graph.add("Concat", *map(graph.activation, FOR_TRAITS), axis=1)
    graph.set_output(3, graph.add("Add", graph.output(3), graph.dense(features, weights, bias)))
    return graph.serialised()
