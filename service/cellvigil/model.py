"""A model on disk: `network.onnx`, and `model.json` with everything else that was learned."""

import hashlib
from pathlib import Path
from typing import Literal

import msgspec
import numpy as np
from msgspec import Struct, structs

from cellvigil.arrays import Floats
from cellvigil.errors import CellvigilError
from cellvigil.profiles import ProfileName

BirthModel = Literal["tl-hcrf", "hcrf", "edcrf", "four-hcrfs"]


class Filter(Struct, frozen=True):
    """One linear stage of the cascade: it passes features x with x · weights + bias ≥ threshold."""

    weights: Floats
    bias: float
    threshold: float


class BirthCrf(Struct, frozen=True):
    """The parameters of a hidden CRF, for H hidden states and F features."""

    state: Floats  # θs (H, F)
    transition: Floats  # θt (4, H, H): no event, before, during and after the birth
    sublabel: Floats  # θl (3, H): no event, before, after
    kind: BirthModel = "tl-hcrf"


class Perceptron(Struct, frozen=True):
    """Linear maps with rectifiers between them. With one layer it is a linear classifier, such as an SVM."""

    mean: Floats
    spread: Floats
    layers: list[Floats]  # each (inputs + 1, outputs): the last row is the bias

    def __call__(self, features: Floats) -> Floats:
        """(n, outputs) logits"""
        values: Floats = (features - self.mean) / self.spread
        for depth, layer in enumerate(self.layers):
            values = (np.maximum(values, 0) if depth else values) @ layer[:-1] + layer[-1]
        return values


class StateCrf(Struct, frozen=True):
    """The parameters of the CRF along tracks, for the states spread, rounded and dead."""

    emission: Floats  # (3, F)
    initial: Floats  # (3,)
    transition: Floats  # (2, 3, 3): of changes, at ten minutes between frames, and per unit of log(interval) above that
    onset: Floats | None = None  # (2, G): of the step at which a death begins, likewise


class Weights(Struct, frozen=True):
    format: Literal[1]
    network_sha256: str  # empty for a profile without a network
    basic_filter: Filter
    patch_filter: Filter
    births: BirthCrf
    states: StateCrf
    profile: ProfileName = "adherent"
    zoom: float = 1.0  # of the images, before the network sees them
    learned: dict[str, Perceptron] | None = None  # migration; in the other profiles cells, traits, dead, links, area

    def knows(self, name: str) -> Perceptron | None:
        return (self.learned or {}).get(name)


class Model(Struct, frozen=True):
    network: bytes
    weights: Weights

    @property
    def id(self) -> str:
        return hashlib.sha256(self._text()).hexdigest()[:8]

    def save(self, folder: Path) -> None:
        folder.mkdir(parents=True, exist_ok=True)
        if self.network:
            (folder / "network.onnx").write_bytes(self.network)
        (folder / "model.json").write_bytes(self._text())

    def with_network(self, network: bytes) -> "Model":
        return Model(network, structs.replace(self.weights, network_sha256=hashlib.sha256(network).hexdigest()))

    def with_learned(self, name: str, perceptron: Perceptron) -> "Model":
        learned = (self.weights.learned or {}) | {name: perceptron}
        return Model(self.network, structs.replace(self.weights, learned=learned))

    def _text(self) -> bytes:
        return msgspec.json.encode(_plain(self.weights)) + b"\n"


def _plain(value: object) -> object:
    """Defaults are left out, so that a model keeps its id when later releases add more."""
    if isinstance(value, Struct):
        own = ((field, getattr(value, field.name)) for field in structs.fields(value))
        return {
            field.name: _plain(part) for field, part in own if isinstance(part, np.ndarray) or part != field.default
        }
    if isinstance(value, dict):
        return {name: _plain(part) for name, part in value.items()}
    if isinstance(value, list):
        return [_plain(part) for part in value]
    return value.astype(float).round(6).tolist() if isinstance(value, np.ndarray) else value


class Method(Struct, frozen=True):
    """All that analysis depends on, apart from the frames."""

    model: Model
    division_lag_s: float
    death_lag_s: float
    outlines: bool = False
    death_stain: bool = False


def blank_weights(profile: ProfileName, kind: BirthModel = "tl-hcrf") -> Weights:
    """Of a model that has learned nothing yet. Its CRF along tracks follows the trait `rounded`."""
    nothing, stage = np.empty(0), Filter(np.empty(0), 0.0, 0.0)
    states = StateCrf(np.array([[1.0, 0, 0], [0, 1, 0], [-1, 0, 0]]), np.zeros(3), np.zeros((2, 3, 3)))
    return Weights(1, "", stage, stage, BirthCrf(nothing, nothing, nothing, kind), states, profile)


def shipped_model(profile: str) -> Path:
    """A wheel carries the models inside the package; a checkout has them at its root."""
    package = Path(__file__).parent
    return (package if (package / "models").is_dir() else package.parents[1]) / "models" / profile


def load_model(folder: Path) -> Model:
    remedy = "Give --model a folder with an intact network.onnx and model.json, or reinstall cellvigil."
    try:
        text = (folder / "model.json").read_bytes()
        weights = msgspec.json.decode(text, type=Weights, dec_hook=lambda _, rows: np.array(rows, float))
        # The shipped model for wounds shares the network for adherent cells.
        home = shipped_model("adherent") if folder == shipped_model("wound") else folder
        network = (home / "network.onnx").read_bytes() if weights.network_sha256 else b""
    except (OSError, msgspec.DecodeError) as error:
        raise CellvigilError(f"The model in {folder} is missing or damaged ({error}). {remedy}") from error
    if weights.network_sha256 and hashlib.sha256(network).hexdigest() != weights.network_sha256:
        raise CellvigilError(f"The model in {folder} is damaged (network.onnx fails its checksum). {remedy}")
    return Model(network, weights)
